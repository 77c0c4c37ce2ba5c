//! Flattens a job into a list of fields. The code walks the job's JSON, so a field that is added to
//! the model cannot be forgotten here.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::change::FieldPath;
use super::names;
use crate::model::{Job, Nanos};

pub type Fields = BTreeMap<FieldPath, Field>;

pub struct Field {
    pub value: Value,
    /// Nomad's JSON has `0`, `false` or `""` for a setting that nobody wrote.
    pub means_unset: bool,
}

type Block = Map<String, Value>;

pub fn flatten(job: &Job) -> Fields {
    fields_of(as_block(job))
}

/// Flattens two jobs, but first drops most of what they have in common, because naming fields is
/// the slow part.
pub fn flatten_both(old: &Job, new: &Job) -> (Fields, Fields) {
    let (mut old, mut new) = (as_block(old), as_block(new));
    drop_equal(&mut old, &mut new);
    (fields_of(old), fields_of(new))
}

fn drop_equal(old: &mut Block, new: &mut Block) {
    old.retain(|key, value| {
        let is_equal = key != "Name" && new.get(key) == Some(value);
        if is_equal {
            new.remove(key);
        }
        !is_equal
    });
    for key in ["TaskGroups", "Tasks"] {
        let lists = (old.get_mut(key), new.get_mut(key));
        let (Some(Value::Array(old_items)), Some(Value::Array(new_items))) = lists else {
            continue;
        };
        for pair in old_items.iter_mut().zip(new_items) {
            if let (Value::Object(old), Value::Object(new)) = pair
                && old.get("Name") == new.get("Name")
            {
                drop_equal(old, new);
            }
        }
    }
}

fn as_block(job: &Job) -> Block {
    let mut job = job.clone();
    job.clear_server_fields();
    // Once these policies are merged into the groups and tasks, only the merged copies take effect.
    if job
        .task_groups
        .iter()
        .flat_map(|group| &group.tasks)
        .all(|task| task.restart_policy.is_some())
    {
        (job.update, job.reschedule, job.migrate) = (None, None, None);
        job.task_groups.iter_mut().for_each(|group| group.restart_policy = None);
    }
    let Ok(Value::Object(mut block)) = serde_json::to_value(&job) else { return Block::new() };
    block.retain(|key, value| {
        // Nomad stores its own region where a file names none.
        !["ID", "Namespace", "Region"].contains(&key.as_str())
            && (key != "Name" || *value != job.id)
    });
    block
}

fn fields_of(job: Block) -> Fields {
    let mut fields = Fields::new();
    walk_block(&mut fields, &FieldPath::default(), "Job", job);
    fields
}

fn walk_block(fields: &mut Fields, at: &FieldPath, block_name: &str, block: Block) {
    for (key, value) in block {
        let path = child(at, &names::in_job_file(block_name, &key));
        match value {
            Value::Null => {}
            Value::Object(map) if names::is_free_form_map(&key) => {
                walk_free_form_map(fields, &path, map)
            }
            Value::Object(map) if key == "Volumes" => {
                walk_blocks(fields, at, &path, &key, map.into_values().collect());
            }
            Value::Object(inner) => walk_block(fields, &path, &key, inner),
            Value::Array(items) if items.iter().all(Value::is_object) => {
                walk_blocks(fields, at, &path, &key, items);
            }
            value => {
                let means_unset = value == 0 || value == false || value == "";
                let means_unset = means_unset && !names::has_nonzero_default(&key);
                let value = match value.as_i64() {
                    Some(nanos) if names::is_duration(&key) => Nanos(nanos).to_string().into(),
                    _ => value,
                };
                fields.insert(path, Field { value, means_unset });
            }
        }
    }
}

/// Names repeated blocks by their label where they have one, so that reordering them is no change.
fn walk_blocks(
    fields: &mut Fields,
    parent: &FieldPath,
    at: &FieldPath,
    key: &str,
    blocks: Vec<Value>,
) {
    let mut seen = BTreeMap::<String, usize>::new();
    for (nth, block) in blocks.into_iter().enumerate() {
        let Value::Object(mut block) = block else { continue };
        if key == "Constraints" && names::is_added_by_nomad(&block) {
            continue;
        }
        let label = names::label_of(key).and_then(|label| block.remove(label));
        let mut path = at.clone();
        match (key, label.as_ref().and_then(Value::as_str)) {
            ("TaskGroups", Some(name)) => {
                path = FieldPath { group: Some(name.into()), ..parent.clone() }
            }
            ("Tasks", Some(name)) => path = FieldPath { task: Some(name.into()), ..parent.clone() },
            (_, Some(label)) => {
                let repeats =
                    *seen.entry(label.into()).and_modify(|count| *count += 1).or_default();
                path.field += &format!("[{label:?}]");
                if repeats > 0 {
                    path.field += &format!("[{repeats}]");
                }
                // A block with only a label, such as a dynamic port, must still show in a diff.
                if matches!(key, "DynamicPorts" | "ReservedPorts" | "Services") {
                    fields.insert(
                        path.clone(),
                        Field { value: Map::new().into(), means_unset: false },
                    );
                }
            }
            ("Networks", None) if nth == 0 => {}
            (_, None) => {
                let count = seen.entry(String::new()).or_default();
                path.field += &format!("[{count}]");
                *count += 1;
            }
        }
        walk_block(fields, &path, key, block);
    }
}

fn walk_free_form_map(fields: &mut Fields, at: &FieldPath, map: Map<String, Value>) {
    for (key, value) in map {
        let is_word = key.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-');
        let path = match is_word {
            true => child(at, &key),
            false => FieldPath { field: format!("{}[{key:?}]", at.field), ..at.clone() },
        };
        walk_free_form_value(fields, path, value);
    }
}

fn walk_free_form_value(fields: &mut Fields, path: FieldPath, value: Value) {
    let is_block = |value: &Value| value.as_object().is_some_and(|map| !map.is_empty());
    match value {
        Value::Null => {}
        Value::Object(map) if !map.is_empty() => walk_free_form_map(fields, &path, map),
        Value::Array(blocks) if !blocks.is_empty() && blocks.iter().all(is_block) => {
            let several = blocks.len() > 1;
            for (nth, block) in blocks.into_iter().enumerate() {
                let field =
                    if several { format!("{}[{nth}]", path.field) } else { path.field.clone() };
                walk_free_form_value(fields, FieldPath { field, ..path.clone() }, block);
            }
        }
        value => {
            fields.insert(path, Field { value, means_unset: false });
        }
    }
}

fn child(at: &FieldPath, name: &str) -> FieldPath {
    let field = if at.field.is_empty() { name.to_owned() } else { format!("{}.{name}", at.field) };
    FieldPath { field, ..at.clone() }
}
