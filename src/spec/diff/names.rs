//! Translates the field names of Nomad's API to those of a job file, and says which fields need
//! special handling in a diff.

use serde_json::{Map, Value};

pub fn in_job_file(block: &str, key: &str) -> String {
    let name = match (block, key) {
        ("ReservedPorts" | "DynamicPorts", "Value") => "static",
        ("Services" | "Checks", "TaskName") => "task",
        (_, "Affinities") => "affinity",
        (
            _,
            "Actions" | "Artifacts" | "Checks" | "Constraints" | "Devices" | "Links" | "Networks",
        )
        | (_, "Secrets" | "Services" | "Spreads" | "Templates" | "VolumeMounts" | "Volumes") => {
            return snake_case(&key[..key.len() - 1]);
        }
        (_, "Audience") => "aud",
        (_, "CSIPluginConfig") => "csi_plugin",
        (_, "DestPath" | "RelativeDest") => "destination",
        (_, "DiskMB") => "disk",
        (_, "DynamicPorts" | "ReservedPorts" | "PortLabel") => "port",
        (_, "EmbeddedTmpl") => "data",
        (_, "Envvars") => "env",
        (_, "ErrMissingKey") => "error_on_missing_key",
        (_, "Identities") => "identity",
        (_, "LTarget") => "attribute",
        (_, "LeftDelim") => "left_delimiter",
        (_, "LogConfig") => "logs",
        (_, "MBits") => "mbits",
        (_, "MaxFileSizeMB") => "max_file_size",
        (_, "MemoryMB") => "memory",
        (_, "MemoryMaxMB") => "memory_max",
        (_, "Operand") => "operator",
        (_, "ParameterizedJob") => "parameterized",
        (_, "RTarget") => "value",
        (_, "ReschedulePolicy") => "reschedule",
        (_, "RestartPolicy") => "restart",
        (_, "RightDelim") => "right_delimiter",
        (_, "SELinuxLabel") => "selinux_label",
        (_, "ScalingPolicies") => "scaling",
        (_, "SecretsMB") => "secrets",
        (_, "SizeMB") => "size",
        (_, "SourcePath") => "source",
        (_, "Spec") => "cron",
        (_, "Specs") => "crons",
        (_, "SpreadTarget") => "target",
        _ => return snake_case(key.strip_prefix("Getter").unwrap_or(key)),
    };
    name.to_owned()
}

/// Converts a name such as `TLSSkipVerify` to `tls_skip_verify`.
fn snake_case(key: &str) -> String {
    let letters: Vec<char> = key.chars().collect();
    let mut name = String::new();
    for (at, letter) in letters.iter().enumerate() {
        let is_lower = |at: usize| letters.get(at).is_some_and(char::is_ascii_lowercase);
        if at > 0 && letter.is_ascii_uppercase() && (is_lower(at - 1) || is_lower(at + 1)) {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

/// The field that tells one of these repeated blocks from another.
pub fn label_of(blocks: &str) -> Option<&'static str> {
    match blocks {
        "TaskGroups" | "Tasks" | "Services" | "Checks" | "Volumes" | "Identities" | "Actions"
        | "Secrets" | "Devices" => Some("Name"),
        "ReservedPorts" | "DynamicPorts" => Some("Label"),
        "Templates" => Some("DestPath"),
        _ => None,
    }
}

/// Whether the field is a map whose keys the job's author chooses.
pub fn is_free_form_map(key: &str) -> bool {
    let maps = [
        "Env",
        "Config",
        "Policy",
        "Header",
        "GetterOptions",
        "GetterHeaders",
        "TaggedAddresses",
        "Args",
    ];
    key.ends_with("Meta") || maps.contains(&key)
}

pub fn is_duration(key: &str) -> bool {
    let endings = [
        "Delay",
        "Timeout",
        "Deadline",
        "Interval",
        "Time",
        "Duration",
        "Grace",
        "After",
        "Disconnect",
    ];
    endings.iter().any(|ending| key.ends_with(ending)) || matches!(key, "Stagger" | "Splay" | "TTL")
}

/// Whether a zero in this field was written on purpose. These fields are `null` when they are not
/// written, and their default is not zero.
pub fn has_nonzero_default(key: &str) -> bool {
    matches!(
        key,
        "Count" | "MaxParallel" | "MinHealthyTime" | "ProgressDeadline" | "Attempts" | "Delay"
    )
}

/// Whether this is one of the constraints that Nomad's server adds, so that a job runs only on
/// nodes with the features that it uses.
pub fn is_added_by_nomad(constraint: &Map<String, Value>) -> bool {
    let attribute = constraint.get("LTarget").and_then(Value::as_str).unwrap_or_default();
    let operator = constraint.get("Operand").and_then(Value::as_str).unwrap_or_default();
    matches!(
        (attribute, operator),
        ("${attr.os.signals}", "set_contains")
            | ("${attr.nomad.service_discovery}", "=")
            | (
                "${attr.nomad.version}" | "${attr.consul.version}" | "${attr.vault.version}",
                "semver"
            )
    ) || (attribute.starts_with("${attr.plugins.cni.version.") && operator == "semver")
}
