//! `trueup images`, against a real registry, and against stand-ins for a registry's faults.

mod docker;
mod faults;

use serde_json::Value;
use trueup::testing::CommandOutput;

/// Each image as `NAME CURRENT NEWEST STATE`, without its registry.
fn rows(output: &CommandOutput) -> Vec<String> {
    let row = |it: &Value| {
        let [name, current, newest, state] =
            ["image", "current", "newest", "state"].map(|key| it[key].as_str().unwrap_or("?"));
        format!("{} {current} {newest} {state}", name.rsplit('/').next().unwrap())
    };
    let mut rows = Vec::from_iter(output.json()["images"].as_array().unwrap().iter().map(row));
    rows.sort();
    rows
}

const JSON: &[&str] = &["images", "--format", "json"];
