//! The result of loading a source: its jobs, secrets and settings, all validated.

use std::collections::BTreeMap;

use super::discover::SkipReason;
use super::revision::Revision;
use super::secret_files::SecretFile;
use super::settings::Settings;
use crate::model::{Job, JobKey, Secrets};
use crate::spec::jobspec::{Diagnostic, SourceMap};

/// Everything that a source asks for. A source with any error does not produce one.
#[derive(Clone, Debug)]
pub struct LoadedSource {
    pub owner: String,
    pub revision: Revision,
    /// False if the source is a single file, which says nothing about the other jobs in its folder.
    pub is_whole_source: bool,
    /// Sorted by path.
    pub jobs: Vec<LoadedJob>,
    /// Empty if the source is a single file.
    pub secret_files: Vec<SecretFile>,
    /// The files and folders that gave no job, by path. A skipped folder's contents are not listed.
    pub skipped: BTreeMap<String, SkipReason>,
    pub settings: Settings,
    pub warnings: Vec<Diagnostic>,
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
    /// The jobs that this one waits for. If the source is a single file, they are not among
    /// `LoadedSource::jobs`.
    pub after: Vec<JobKey>,
    pub prune: bool,
    pub self_heal: bool,
    /// The groups whose count is left to an autoscaler.
    pub autoscaled: Vec<String>,
}
