//! How an allocation stands to what its templates read. A change that restarts or reloads a task
//! goes through a group's allocations in turns, as a rollout does.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Readiness {
    /// A task does not run, or a check does not pass.
    #[default]
    Down,
    Up,
    /// It has been up for `min_healthy_time`.
    Healthy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct InputStatus {
    /// It rises with each change, so that a report which arrives late is known for one.
    pub sequence: u64,
    /// The modify index of each variable that its templates read, as its tasks have it.
    pub variables: BTreeMap<String, u64>,
    /// Those of them whose new value is in an `env` file with `noop`. A task gets that only at its next start.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unread: BTreeSet<String>,
    pub readiness: Readiness,
    /// The number of the turn that it asks for, or is using.
    pub turn: Option<u64>,
    /// It has taken a change, and has not been healthy since.
    pub is_changing: bool,
    /// It has not been healthy for as long as `healthy_deadline`.
    pub is_overdue: bool,
    /// A template cannot be rendered from the variables, so the task has the old file.
    pub keeps_old_file: bool,
    /// One of the variables has been written since. The server sets this.
    pub is_outdated: bool,
}

impl InputStatus {
    /// Whether it has yet to take a change, or to prove it.
    pub fn is_in_flux(&self) -> bool {
        self.is_outdated || self.turn.is_some() || self.is_changing || self.keeps_old_file
    }
}
