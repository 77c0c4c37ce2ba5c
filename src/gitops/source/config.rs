//! A source as the user describes it: where it is, and the options to read it with.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::error::LoadError;
use super::read_cache::ReadCache;
use super::url;
use crate::model::JobPatterns;
use crate::model::Nanos;
use crate::spec::jobspec::SourceFile;

/// Where jobs come from, and the values to read them with. The location may hold credentials, so
/// this type has no `Debug`. Its `Display` leaves them out.
#[derive(Clone)]
pub struct Source {
    /// A job file, a folder or a git URL.
    pub location: String,
    /// A branch, tag, commit or range of versions to read instead of the working tree.
    pub reference: Option<String>,
    /// A folder inside the location.
    pub path: Option<String>,
    pub environment: Option<String>,
    /// Values from `NOMAD_VAR_*`. Var files override them, and `vars` override both.
    pub env_vars: Vec<(String, String)>,
    pub var_files: Vec<PathBuf>,
    pub vars: Vec<(String, String)>,
    /// The namespace for jobs that do not name one.
    pub namespace: Option<String>,
    /// Whether jobs may read files outside the repository.
    pub allow_outside: bool,
    pub fetch_timeout: Duration,
    /// A file of SSH public keys. If it is set, only a commit signed by one of them is read.
    pub allowed_signers: Option<PathBuf>,
    pub only_jobs: JobPatterns,
    /// It is set if the source is read as the base that a change is compared with.
    pub base: Option<Arc<BaseOf>>,
    /// Whoever reads the source again and again may keep one. It changes no result.
    pub cache: Option<Arc<ReadCache>>,
}

/// What a base needs to know of the change.
pub struct BaseOf {
    pub(super) commit: Option<String>,
    /// Each `trueup.hcl`, by its folder in the tree. It stands in for one that is broken in the base.
    pub(super) settings: BTreeMap<String, Arc<SourceFile>>,
}

impl Source {
    pub const DEFAULT_FETCH_TIMEOUT: Nanos = Nanos::from_mins(2);

    pub fn at(location: impl Into<String>) -> Self {
        Self {
            location: location.into(),
            reference: None,
            path: None,
            environment: None,
            env_vars: Vec::new(),
            var_files: Vec::new(),
            vars: Vec::new(),
            namespace: None,
            allow_outside: false,
            fetch_timeout: Self::DEFAULT_FETCH_TIMEOUT.to_std(),
            allowed_signers: None,
            only_jobs: JobPatterns::default(),
            base: None,
            cache: None,
        }
    }

    pub(super) fn unreadable(&self, error: &git2::Error) -> LoadError {
        let reason = super::unreadable::explain(error);
        LoadError::Unreachable(format!("cannot read the git repository at {self}: {reason}"))
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&url::without_credentials(&self.location))
    }
}
