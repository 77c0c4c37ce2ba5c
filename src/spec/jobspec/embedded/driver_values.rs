//! Finds the values of a driver's settings with which no node could start the task.

use serde_json::Value;

use crate::model::{CAPABILITIES, Task, bytes_in, capability_name, ulimit_in};

/// A setting, the drivers that it is checked for, what it must be, and the test for that.
type Rule = (&'static str, &'static [&'static str], &'static str, fn(&str) -> bool);

const PROCESSES: &[&str] = &["exec", "raw_exec"];
const CONTAINERS: &[&str] = &["docker", "podman"];
const SIZE: &str = "a size such as \"64m\"";

const RULES: [Rule; 11] = [
    ("work_dir", PROCESSES, "absolute", |it| it.starts_with('/')),
    ("denied_envvars", PROCESSES, "globs", |it| globset::Glob::new(it).is_ok()),
    ("cap_add", &["exec"], "names of capabilities", is_capability),
    ("cap_drop", &["exec"], "names of capabilities", is_capability),
    ("image", CONTAINERS, "the name of an image", |it| !it.contains(char::is_whitespace)),
    ("volumes", CONTAINERS, "a list of \"source:target\"", |it| it.contains(':')),
    ("ulimit", CONTAINERS, "numbers, or \"soft:hard\"", |it| ulimit_in(it).is_some()),
    ("port_map", CONTAINERS, "port numbers", |it| it.parse::<u16>().is_ok()),
    ("cgroupns", &["docker"], "\"host\" or \"private\"", |it| matches!(it, "host" | "private")),
    ("shm_size", &["podman"], SIZE, |it| bytes_in(it).is_some()),
    ("memory_swap", &["podman"], SIZE, |it| bytes_in(it).is_some()),
];

fn is_capability(written: &str) -> bool {
    let name = capability_name(written);
    name == "all" || CAPABILITIES.contains(&&*name)
}

/// Returns each such setting, and what it must be.
pub fn faults(task: &Task) -> Vec<(&'static str, &'static str)> {
    let broken = RULES.iter().filter(|(key, drivers, _, is_right)| {
        drivers.contains(&&*task.driver)
            && task.config.get(*key).is_some_and(|it| has_wrong_text(it, *is_right))
    });
    let mut faults = Vec::from_iter(broken.map(|it| (it.0, it.2)));
    let lacks_source = |key: &&str| {
        let mut mounts = task.config.get(*key).and_then(Value::as_array).into_iter().flatten();
        mounts.any(|it| it["type"] == "bind" && it["source"].is_null())
    };
    faults.extend(
        ["mount", "mounts"].into_iter().filter(lacks_source).map(|it| (it, "given a `source`")),
    );
    faults
}

/// Empty text is not set, and text with a `${…}` is known only on the node.
fn has_wrong_text(value: &Value, is_right: fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => !text.is_empty() && !text.contains("${") && !is_right(text),
        Value::Array(items) => items.iter().any(|it| has_wrong_text(it, is_right)),
        Value::Object(fields) => fields.values().any(|it| has_wrong_text(it, is_right)),
        _ => false,
    }
}
