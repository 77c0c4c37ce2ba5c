//! The state of the cluster that a plan is made against.

use std::collections::BTreeMap;

use super::intent::Items;
use super::variable_record::VariableRecord;
use crate::api::JobStub;
use crate::api::record::JobRecord;
use crate::model::{Deployment, Job, JobKey};

/// What a cluster has.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub jobs: BTreeMap<JobKey, JobStub>,
    pub records: BTreeMap<JobKey, JobRecord>,
    /// Filled in only for the jobs that [`super::needs_detail`] names.
    pub details: BTreeMap<JobKey, JobDetail>,
    pub variables: SeenVariables,
}

/// A job in full, as the cluster stores it, and its deployments.
#[derive(Clone, Debug, Default)]
pub struct JobDetail {
    pub job: Job,
    pub deployments: Vec<Deployment>,
}

/// What a cluster has at one variable's path.
#[derive(Clone, Default)]
pub struct SeenVariable {
    pub record: Option<VariableRecord>,
    /// The variable's modify index, or zero if it does not exist.
    pub index: u64,
    /// The variable's items, or `None` if they were not needed or the token may not read them.
    pub items: Option<Items>,
}

impl std::fmt::Debug for SeenVariable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} at index {}", self.record, self.index)
    }
}

/// Keyed by namespace and path.
pub type SeenVariables = BTreeMap<(String, String), SeenVariable>;
