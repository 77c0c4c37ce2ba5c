//! The records that a plan was made from. Saved plans store them as a list.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::observed::Observed;
use crate::api::record::{JobRecord, Record};
use crate::model::{JobKey, SharedMap, Variable};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeenRecord {
    pub namespace: String,
    pub path: String,
    pub index: u64,
    pub is_own: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<SeenRecord>", into = "Vec<SeenRecord>")]
pub struct SeenRecords {
    owner: String,
    /// There may be many thousands, and most passes need only their indexes.
    of_jobs: SharedMap<JobKey, Arc<JobRecord>>,
    others: Vec<SeenRecord>,
}

impl SeenRecord {
    fn at(Variable { namespace, path, .. }: Variable, index: u64, is_own: bool) -> Self {
        Self { namespace, path, index, is_own }
    }
}

impl SeenRecords {
    pub(super) fn of(owner: &str, observed: &Observed) -> Self {
        let resources = observed.resource_records();
        let resources =
            resources.map(|it| SeenRecord::at(it.location(), it.stamp.index, it.owner == owner));
        let unreadable = observed.unreadable.iter().map(|it| &it.location);
        let unreadable = unreadable.map(|it| SeenRecord::at(it.clone(), it.modify_index, false));
        Self {
            owner: owner.to_owned(),
            of_jobs: observed.listings().records,
            others: resources.chain(unreadable).collect(),
        }
    }

    /// The modify indexes of the records whose paths start with the prefix of one kind of record.
    pub fn indexes_under(&self, prefix: &str) -> Vec<u64> {
        let jobs = self.of_jobs.values().take_while(|_| prefix == JobRecord::PATH_PREFIX);
        let others = self.others.iter().filter(|it| it.path.starts_with(prefix));
        jobs.map(|it| it.stamp.index).chain(others.map(|it| it.index)).collect()
    }
}

impl From<Vec<SeenRecord>> for SeenRecords {
    fn from(others: Vec<SeenRecord>) -> Self {
        Self { others, ..Self::default() }
    }
}

impl From<SeenRecords> for Vec<SeenRecord> {
    fn from(SeenRecords { owner, of_jobs, others }: SeenRecords) -> Self {
        let seen = |it: &Arc<JobRecord>| {
            SeenRecord::at(it.location(), it.stamp.index, it.policy.owner == owner)
        };
        of_jobs.values().map(seen).chain(others).collect()
    }
}
