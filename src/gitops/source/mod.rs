//! From a file, a folder or a git repository to the jobs that it asks for.
//!
//! Everything here blocks. A load keeps no state, so it can be repeated for each pass.

mod checkout;
mod commit;
mod discover;
mod files;
mod libgit2;
mod load;
mod open;
mod order;
mod remote;
mod revision;
mod secret_files;
mod settings;
mod signers;
mod submodule;
mod tree;
mod url;
mod values;
mod versions;
mod watch;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub use discover::PassedOver;
pub use libgit2::start_libgit2_without_https;
pub use remote::fetch_if_asked;
pub use revision::Revision;
pub use secret_files::SecretFile;
pub use settings::Settings;
pub use watch::Watch;

use crate::model::{Job, JobKey, Nanos};
use crate::spec::jobspec::{Diagnostic, Places};

/// Where jobs come from, and the values to read them with. It may hold credentials, so it has no
/// `Debug`; `Display` is safe to print.
#[derive(Clone)]
pub struct Source {
    /// A job file, a folder or a git URL.
    pub location: String,
    /// A branch, tag, commit or range of versions to read instead of the working tree.
    pub reference: Option<String>,
    /// A folder inside the location.
    pub path: Option<String>,
    pub environment: Option<String>,
    /// From `NOMAD_VAR_*`, which var files and then `vars` override.
    pub env_vars: Vec<(String, String)>,
    pub var_files: Vec<PathBuf>,
    pub vars: Vec<(String, String)>,
    /// For jobs that name none.
    pub namespace: Option<String>,
    pub allow_outside: bool,
    pub fetch_timeout: Duration,
    /// A file of the SSH keys whose commits alone are read.
    pub allowed_signers: Option<PathBuf>,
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
        }
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&url::without_credentials(&self.location))
    }
}

/// What a source asks for. It exists only if the source has no error at all.
#[derive(Clone, Debug)]
pub struct Desired {
    pub owner: String,
    pub revision: Revision,
    /// False for a single file, which says nothing about its folder's other jobs.
    pub whole: bool,
    /// In the order of their paths.
    pub jobs: Vec<DesiredJob>,
    /// None for a single file.
    pub secret_files: Vec<SecretFile>,
    /// By path. Everything in a folder that is listed here was passed over with it.
    pub passed_over: BTreeMap<String, PassedOver>,
    pub settings: Settings,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Clone, Debug)]
pub struct DesiredJob {
    /// As written: not canonicalized.
    pub job: Job,
    /// The file, relative to the source's root.
    pub path: String,
    pub spec_hash: String,
    pub secrets: crate::model::Secrets,
    pub places: Places,
    /// The jobs that it waits for. For a single file they are not among `Desired::jobs`.
    pub after: Vec<JobKey>,
    pub prune: bool,
    pub self_heal: bool,
    /// The groups whose count is left to an autoscaler.
    pub autoscaled: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// Every error of the source, and its warnings.
    #[error("{}", .0.iter().find(|it| it.is_error()).map(ToString::to_string).unwrap_or_default())]
    Invalid(Vec<Diagnostic>),
    /// The git source cannot be reached or read, or refused access.
    #[error("{0}")]
    Unreachable(String),
    /// The commit is not signed by an allowed signer.
    #[error("{0}")]
    Refused(String),
}

impl From<Diagnostic> for LoadError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Invalid(vec![diagnostic])
    }
}
