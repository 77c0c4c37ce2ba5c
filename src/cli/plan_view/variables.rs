//! The words for a variable that comes from an encrypted file: its keys, and never a value.

use serde_json::{Value, json};

use super::lines::{Line, Mark};
use crate::gitops::plan::{Action, Plan, VariableChange};

/// Removals first.
pub fn changes(plan: &Plan) -> Vec<&VariableChange> {
    let mut changes = Vec::from_iter(plan.variables.iter().filter(|it| it.is_change()));
    changes.sort_by_key(|change| change.action != Action::Remove);
    changes
}

pub fn verb(change: &VariableChange) -> &'static str {
    match change.action {
        Action::Create => "create",
        Action::Remove => "remove",
        Action::Adopt => "adopt",
        _ => "update",
    }
}

pub fn keys(change: &VariableChange) -> Vec<Line> {
    let line = |mark, text| Line { mark, depth: 0, text };
    let Some(keys) = &change.keys else {
        let why = "cannot tell which keys change: there is no key for the file here, or no right \
                   to read the variable";
        return vec![line(Mark::None, why.to_owned())];
    };
    let kinds = [
        (Mark::Removed, &keys.removed),
        (Mark::Changed, &keys.changed),
        (Mark::Added, &keys.added),
    ];
    kinds
        .into_iter()
        .flat_map(|(mark, keys)| keys.iter().map(move |key| line(mark, key.clone())))
        .collect()
}

pub fn json(change: &VariableChange) -> Value {
    json!({
        "path": change.record.path,
        "namespace": change.record.namespace,
        "action": verb(change),
        "file": change.record.file,
        "keys": change.keys,
        "held_back": change.hindrance.as_ref().map(super::json::held_back),
    })
}
