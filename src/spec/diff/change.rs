//! One changed field of a job, and the path that names it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The path of a field in a job. Paths sort with the job's own fields first, then group by group.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FieldPath {
    pub group: Option<String>,
    pub task: Option<String>,
    /// The name within the job, group or task, such as `resources.memory` or
    /// `network.port["http"].static`.
    pub field: String,
}

impl FieldPath {
    /// Adds to `paths` the fields that have one of their names in any other group or task. Somebody
    /// else's version of a job may have renamed those.
    pub fn wherever_in(fields: &[FieldChange], paths: &[Self]) -> Vec<Self> {
        let names = BTreeSet::from_iter(paths.iter().map(|path| &path.field));
        let moved = fields.iter().map(|it| &it.path).filter(|it| names.contains(&it.field));
        moved.chain(paths).cloned().collect()
    }
}

impl std::fmt::Display for FieldPath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.group.iter().chain(&self.task).try_for_each(|name| write!(f, "{name}."))?;
        f.write_str(&self.field)
    }
}

/// A field whose value differs. A side is `None` where that job does not set the field.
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
