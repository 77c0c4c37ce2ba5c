//! The result of loading a source: its jobs, secrets and settings, all validated.

use std::collections::BTreeMap;

use super::discover::PassedOver;
use super::revision::Revision;
use super::secret_files::SecretFile;
use super::settings::Settings;
use crate::model::{Job, JobKey, Secrets};
use crate::spec::jobspec::{Diagnostic, Places};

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
    pub secrets: Secrets,
    pub places: Places,
    /// The jobs that it waits for. For a single file they are not among `Desired::jobs`.
    pub after: Vec<JobKey>,
    pub prune: bool,
    pub self_heal: bool,
    /// The groups whose count is left to an autoscaler.
    pub autoscaled: Vec<String>,
}
