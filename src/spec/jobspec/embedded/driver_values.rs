//! Finds the values of a driver's settings with which no node could start the task.

use serde_json::Value;

use crate::model::{CAPABILITIES, ImageRef, Task, bytes_in, capability_name, ulimit_in};

/// A setting, the drivers that it is checked for, what it must be, and the test for that.
type Rule = (&'static str, &'static [&'static str], &'static str, fn(&str) -> bool);

const PROCESSES: &[&str] = &["exec", "raw_exec"];
const CONTAINERS: &[&str] = &["docker", "podman"];
const ISOLATED: &[&str] = &["exec", "docker", "podman"];
const SIZE: &str = "a size such as \"64m\"";

const RULES: &[Rule] = &[
    ("work_dir", &["exec", "raw_exec", "docker"], "absolute", |it| it.starts_with('/')),
    ("denied_envvars", PROCESSES, "globs", |it| globset::Glob::new(it).is_ok()),
    ("cap_add", ISOLATED, "names of capabilities", is_capability),
    ("cap_drop", ISOLATED, "names of capabilities", is_capability),
    ("oom_score_adj", &["raw_exec", "docker"], "between -1000 and 1000", |it| {
        matches!(it.parse(), Ok(-1000..=1000))
    }),
    ("image", CONTAINERS, "the name of an image, such as \"shop/web:1.4\"", is_image),
    ("volumes", CONTAINERS, "a list of \"source:/target\"", |it| it.contains(":/")),
    ("volumes", &["docker"], "given options that Docker has, such as \"ro\"", has_volume_options),
    ("ulimit", CONTAINERS, "numbers, or \"soft:hard\" with the lower one first", |it| {
        // -1 is no limit.
        ulimit_in(it).is_some_and(|(soft, hard)| soft as u64 <= hard as u64)
    }),
    ("port_map", CONTAINERS, "port numbers", |it| it.parse::<u16>().is_ok()),
    ("extra_hosts", CONTAINERS, "a list of \"name:address\"", |it| it.contains([':', '='])),
    ("cgroupns", &["docker"], "\"host\" or \"private\"", |it| matches!(it, "host" | "private")),
    (
        "ipc_mode",
        &["docker"],
        "\"none\", \"private\", \"shareable\", \"host\" or \"container:NAME\"",
        |it| {
            matches!(it, "none" | "private" | "shareable" | "host") || it.starts_with("container:")
        },
    ),
    ("security_opt", &["docker"], "a list of \"name=value\"", |it| {
        it.contains(['=', ':'])
            || matches!(it, "no-new-privileges" | "disable" | "writable-cgroups")
    }),
    ("cpuset_cpus", &["docker"], "numbers of cores, such as \"0-2,5\"", |it| {
        it.split([',', '-']).all(|it| it.trim().parse::<u16>().is_ok())
    }),
    ("shm_size", &["docker"], "a number of bytes", |it| it.parse::<u64>().is_ok()),
    ("shm_size", &["podman"], SIZE, |it| bytes_in(it).is_some()),
    ("memory_swap", &["podman"], SIZE, |it| it == "-1" || bytes_in(it).is_some()),
];

/// Only the part after the last slash is checked, since the engines differ in what they take before it.
fn is_image(written: &str) -> bool {
    let ImageRef { name, tag, digest, .. } = ImageRef::parse(written);
    let last = name.split('@').next().and_then(|it| it.rsplit('/').next()?.split(':').next());
    let is_word = |it: &str| {
        !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let is_digest = |it: &str| {
        it.split_once(':').is_some_and(|it| it.1.len() >= 64 && hex::decode(it.1).is_ok())
    };
    !name.contains(char::is_whitespace)
        && last.is_some_and(|it| is_word(it) && it == it.to_lowercase())
        && tag.is_none_or(is_word)
        && digest.is_none_or(is_digest)
}

fn has_volume_options(volume: &str) -> bool {
    const KNOWN: &str =
        "ro rw z Z nocopy shared rshared slave rslave private rprivate consistent cached delegated";
    let mut options = volume.splitn(3, ':').nth(2).into_iter().flat_map(|it| it.split(','));
    options.all(|option| KNOWN.split(' ').any(|it| it == option))
}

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
    for key in ["mount", "mounts"] {
        for mount in task.config.get(key).and_then(Value::as_array).into_iter().flatten() {
            if mount["type"] == "bind" && mount["source"].is_null() {
                faults.push((key, "given a `source`"));
            }
            if mount["target"].is_null()
                || has_wrong_text(&mount["target"], |it| it.starts_with('/'))
            {
                faults.push((key, "given an absolute `target`"));
            }
        }
    }
    faults.dedup();
    faults
}

/// Empty text is not set, and text with a `${…}` is known only on the node.
fn has_wrong_text(value: &Value, is_right: fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => !text.is_empty() && !text.contains("${") && !is_right(text),
        Value::Number(number) => !is_right(&number.to_string()),
        Value::Array(items) => items.iter().any(|it| has_wrong_text(it, is_right)),
        Value::Object(fields) => fields.values().any(|it| has_wrong_text(it, is_right)),
        _ => false,
    }
}
