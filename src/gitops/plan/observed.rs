//! The state of the cluster that a plan is made against.

use std::collections::BTreeMap;

use super::intent::Items;
use super::variable_record::VariableRecord;
use crate::api::JobStub;
use crate::api::record::Record;
use crate::model::{Deployment, Job, JobKey};

/// What a cluster has.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub jobs: BTreeMap<JobKey, JobStub>,
    pub records: BTreeMap<JobKey, Record>,
    /// For the jobs that [`needs_detail`] names.
    pub details: BTreeMap<JobKey, Detail>,
    pub variables: SeenVariables,
}

#[derive(Clone, Debug, Default)]
pub struct Detail {
    pub job: Job,
    pub deployments: Vec<Deployment>,
}

/// What a cluster has at one path.
#[derive(Clone, Default)]
pub struct SeenVariable {
    pub record: Option<VariableRecord>,
    /// Zero if there is no such variable.
    pub index: u64,
    /// `None` if they were not needed, or may not be read.
    pub items: Option<Items>,
}

impl std::fmt::Debug for SeenVariable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} at index {}", self.record, self.index)
    }
}

/// By namespace and path.
pub type SeenVariables = BTreeMap<(String, String), SeenVariable>;
