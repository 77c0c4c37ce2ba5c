//! The result of loading a source: its jobs, secrets and settings, all validated.

use std::collections::BTreeMap;

use super::discover::SkipReason;
use super::enclosing::EnclosingSource;
use super::revision::Revision;
use super::secret_files::SecretFile;
use super::settings::Settings;
use super::volume_files::VolumeFile;
use crate::model::{Job, JobKey, Secrets, SourceOrigin};
use crate::spec::jobspec::{Diagnostic, SourceMap};

/// Everything that a source asks for.
#[derive(Clone, Debug)]
pub struct LoadedSource {
    pub owner: String,
    /// Where the source is, if its owner does not say so.
    pub origin: Option<SourceOrigin>,
    /// Those who can decrypt every encrypted var file, if there is one.
    pub recipients: Option<Vec<String>>,
    pub revision: Revision,
    /// The job file that the user named, relative to the source's root. The other jobs and the
    /// secrets are then here only as what its job may depend on. Those with errors are `skipped`.
    pub only_file: Option<String>,
    /// The sources that `only_file` may be part of, nearest first. Empty if a `trueup.hcl` says.
    pub enclosing: Vec<EnclosingSource>,
    /// The namespace for jobs that do not name one.
    pub namespace: Option<String>,
    /// Sorted by path.
    pub jobs: Vec<LoadedJob>,
    pub secret_files: Vec<SecretFile>,
    pub volumes: Vec<VolumeFile>,
    /// The files and folders that gave no job, by path. A skipped folder's contents are not listed.
    pub skipped: BTreeMap<String, SkipReason>,
    pub settings: Settings,
    pub warnings: Vec<Diagnostic>,
}

impl LoadedSource {
    /// The jobs that the user asked for: the named file's, or else all.
    pub fn selected_jobs(&self) -> impl Iterator<Item = &LoadedJob> {
        self.jobs.iter().filter(|job| self.only_file.as_ref().is_none_or(|file| *file == job.path))
    }
}

#[derive(Clone, Debug)]
pub struct LoadedJob {
    /// The job as it is written, without defaults filled in.
    pub job: Job,
    /// The file, relative to the source's root.
    pub path: String,
    pub spec_hash: String,
    pub secrets: Secrets,
    pub places: SourceMap,
    /// The jobs that this one waits for. With `only_file`, some may have been left out of `jobs`.
    pub after: Vec<JobKey>,
    pub prune: bool,
    pub self_heal: bool,
    /// The groups whose count is left to an autoscaler.
    pub autoscaled: Vec<String>,
    pub moved_from: Option<MovedFrom>,
}

/// The job that another one replaces under a new ID or in a new namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MovedFrom {
    pub job: JobKey,
    /// The hash that the new job would have in the old one's place.
    pub spec_hash: String,
}
