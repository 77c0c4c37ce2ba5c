//! The result of loading a source: its jobs, secrets and settings, all validated.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use super::discover::SkipReason;
use super::enclosing::EnclosingSource;
use super::object_files::ObjectFile;
use super::revision::Revision;
use super::settings::Settings;
use super::variable_files::VariableFile;
use crate::model::{
    ClusterObject, DynamicVolume, Job, JobKey, JobPatterns, JobSource, ResourceKey, Secrets,
    Siblings, SourceList, SourceOrigin,
};
use crate::spec::jobspec::{Diagnostic, JobVariable, SourceMap};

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
    pub only_jobs: JobPatterns,
    /// Its folder, relative to the source that lists it.
    pub folder: String,
    /// Its folder in the tree.
    pub(super) root: String,
    /// It is set if its `trueup.hcl` lists other sources.
    pub list: Option<SourceList>,
    pub siblings: Arc<Siblings>,
    /// The labels of the instances whose file the environment excludes.
    pub excluded_instances: BTreeSet<String>,
    /// An error for each value that a flag gives and none of its jobs declares. Another source of the run may.
    pub(super) unused_values: Vec<Diagnostic>,
    /// Sorted by path.
    pub jobs: Arc<[Arc<LoadedJob>]>,
    pub variables: Vec<VariableFile>,
    pub volumes: Vec<ObjectFile<DynamicVolume>>,
    pub objects: Vec<ObjectFile<ClusterObject>>,
    /// The files and folders that gave no job, by path. A skipped folder's contents are not listed.
    pub skipped: BTreeMap<String, SkipReason>,
    pub settings: Settings,
    pub warnings: Vec<Diagnostic>,
    /// The files that a warning is about.
    pub(super) files_with_warnings: BTreeSet<String>,
}

impl LoadedSource {
    /// The jobs that the user asked for: those of the named file and of `--job`, or else all.
    pub fn selected_jobs(&self) -> impl Iterator<Item = &LoadedJob> {
        let of_file = self
            .jobs
            .iter()
            .filter(|job| self.only_file.as_ref().is_none_or(|file| *file == job.path));
        of_file
            .map(|it| &**it)
            .filter(|it| self.only_jobs.is_empty() || self.only_jobs.selects(&it.job.key()))
    }

    /// The owner without the environment.
    pub fn name(&self) -> &str {
        let suffix = self.settings.environment.as_ref().map(|it| format!("@{it}"));
        suffix.and_then(|it| self.owner.strip_suffix(&it)).unwrap_or(&self.owner)
    }

    pub fn is_whole(&self) -> bool {
        self.only_file.is_none() && self.only_jobs.is_empty()
    }

    /// All that it asks for.
    pub fn resources(&self) -> impl Iterator<Item = ResourceKey> {
        let jobs = self.jobs.iter().map(|it| (&it.job.key()).into());
        let variables =
            self.variables.iter().map(|it| ResourceKey::variable(&it.namespace, &it.path));
        let others = self
            .volumes
            .iter()
            .map(|it| it.spec.key())
            .chain(self.objects.iter().map(|it| it.spec.key.clone()));
        jobs.chain(variables).chain(others)
    }
}

#[derive(Clone, Debug)]
pub struct LoadedJob {
    /// The job as it is written, without defaults filled in.
    pub job: Arc<Job>,
    /// The file, relative to the source's root.
    pub path: String,
    /// A block of `trueup.hcl` makes it, so its file may have other jobs too.
    pub is_instance: bool,
    pub source: Arc<JobSource>,
    pub variables: Vec<JobVariable>,
    pub spec_hash: String,
    pub secrets: Secrets,
    pub places: SourceMap,
    /// It is set once the embedded agent's checks have found nothing, which a watcher then need not repeat.
    pub is_fit_for_agent: Arc<OnceLock<()>>,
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
