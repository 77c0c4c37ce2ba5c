//! One changed field of a job, and the path that names it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Where a field is. Ordered so that a job's own fields come first, then group by group.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FieldPath {
    pub group: Option<String>,
    pub task: Option<String>,
    /// Such as `resources.memory` or `network.port["http"].static`.
    pub field: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldChange {
    #[serde(flatten)]
    pub path: FieldPath,
    pub old: Option<Value>,
    pub new: Option<Value>,
    pub forces_replacement: bool,
}

impl FieldChange {
    pub fn replaces_allocs_of(&self, group: &str) -> bool {
        self.forces_replacement && self.path.group.as_deref().is_none_or(|own| own == group)
    }
}
