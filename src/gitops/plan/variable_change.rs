//! What a plan says about one variable. A change names keys, and never shows their values. Saved
//! plans store these types.

use serde::{Deserialize, Serialize};

use super::block_reason::BlockReason;
use super::intent::Items;
use super::step::Action;
use super::variable_record::VariableRecord;
use crate::model::JobKey;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyChanges {
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub removed: Vec<String>,
}

impl KeyChanges {
    pub(super) fn between(old: &Items, new: &Items) -> Self {
        let only_in =
            |a: &Items, b: &Items| a.keys().filter(|key| !b.contains_key(*key)).cloned().collect();
        let changed =
            new.iter().filter(|(key, value)| old.get(*key).is_some_and(|it| it != *value));
        Self {
            added: only_in(new, old),
            changed: changed.map(|(key, _)| key.clone()).collect(),
            removed: only_in(old, new),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VariableChange {
    /// One of `Create`, `Update`, `Remove` and `Adopt`, or else `UpdateRecord` or `DeleteRecord`,
    /// which change only the record.
    pub action: Action,
    /// The keys that change. It is `None` if they are unknown, because this machine has no age key
    /// or the token may not read the variable.
    pub keys: Option<KeyChanges>,
    #[serde(rename = "hindrance")]
    pub blocked_by: Option<BlockReason>,
    /// The variable's index when the plan was made; zero if it did not exist.
    pub seen_index: u64,
    pub seen_record: Option<VariableRecord>,
    /// The record to write. It names the variable and its file.
    pub record: VariableRecord,
    pub encrypted: String,
}

impl VariableChange {
    pub fn is_change(&self) -> bool {
        !matches!(self.action, Action::UpdateRecord | Action::DeleteRecord)
    }

    pub fn is_refused(&self) -> bool {
        self.blocked_by.as_ref().is_some_and(BlockReason::is_guard)
    }

    /// The name under which the variable is listed beside jobs, in progress lines and in the
    /// summary.
    pub fn name(&self) -> JobKey {
        JobKey::new(&self.record.namespace, format!("variable {}", self.record.path))
    }
}
