//! The difference between two jobs as the tree that Nomad's CLI prints. Fields have the names that
//! job files give them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::model::{Job, TaskGroup};
use crate::spec::diff::{self, FieldChange};

/// For each group, how many allocations get each kind of update. The inner keys are the words that
/// Nomad's CLI prints.
pub type Updates = BTreeMap<String, BTreeMap<&'static str, u32>>;

pub fn tree(old: Option<&Job>, new: &Job, updates: &Updates) -> Value {
    let changes = old.map_or_else(|| diff::of_new(new), |old| diff::between(old, new));
    let groups = old.into_iter().chain([new]).flat_map(|job| &job.task_groups);
    let names = BTreeSet::from_iter(groups.map(|it| &it.name));
    let group = |name: &String| {
        let own: Vec<_> =
            changes.iter().filter(|it| it.path.group.as_ref() == Some(name)).collect();
        let mut tree = of_group(name, old.and_then(|old| old.group(name)), new.group(name), &own);
        tree["Updates"] = json!(updates.get(name));
        tree
    };
    json!({
        "Type": kind(old.is_some(), true, !changes.is_empty()),
        "ID": new.id,
        "Fields": fields(changes.iter().filter(|it| it.path.group.is_none())),
        "TaskGroups": Vec::from_iter(names.into_iter().map(group)),
    })
}

fn of_group(
    name: &str,
    old: Option<&TaskGroup>,
    new: Option<&TaskGroup>,
    changes: &[&FieldChange],
) -> Value {
    let tasks = old.into_iter().chain(new).flat_map(|group| &group.tasks);
    let names = BTreeSet::from_iter(tasks.map(|it| &it.name));
    let task = |name: &String| {
        let own = || changes.iter().copied().filter(|it| it.path.task.as_ref() == Some(name));
        let has = |group: Option<&TaskGroup>| group.is_some_and(|group| group.task(name).is_some());
        let effect = match (old, new) {
            (None, _) => Some("forces create"),
            (_, None) => Some("forces destroy"),
            _ if own().any(|it| it.forces_replacement) => Some("forces create/destroy update"),
            _ => own().next().and(Some("forces in-place update")),
        };
        json!({
            "Type": kind(has(old), has(new), own().next().is_some()),
            "Name": name,
            "Fields": fields(own()),
            "Annotations": effect.as_slice(),
        })
    };
    json!({
        "Type": kind(old.is_some(), new.is_some(), !changes.is_empty()),
        "Name": name,
        "Fields": fields(changes.iter().copied().filter(|it| it.path.task.is_none())),
        "Tasks": Vec::from_iter(names.into_iter().map(task)),
    })
}

fn fields<'a>(changes: impl Iterator<Item = &'a FieldChange>) -> Vec<Value> {
    let text = |value: &Option<Value>| match value {
        Some(Value::String(text)) => text.clone(),
        other => other.as_ref().map(Value::to_string).unwrap_or_default(),
    };
    let field = |FieldChange { path, old, new, .. }: &FieldChange| {
        json!({
            "Type": kind(old.is_some(), new.is_some(), true),
            "Name": path.field,
            "Old": text(old),
            "New": text(new),
        })
    };
    changes.map(field).collect()
}

fn kind(was_there: bool, is_there: bool, has_changed: bool) -> &'static str {
    match (was_there, is_there, has_changed) {
        (false, ..) => "Added",
        (_, false, _) => "Deleted",
        (.., true) => "Edited",
        _ => "None",
    }
}
