//! The settings that come with a block although nobody wrote them.

use std::collections::BTreeSet;

use serde_json::json;

use super::change::{FieldChange, FieldPath};
use super::fields::flatten;
use crate::model::Job;

/// A block that is added or removed whole brings its defaults along. They tell a reader nothing.
pub fn drop_defaults(changes: &mut Vec<FieldChange>, written: &Job) {
    if changes.iter().all(|change| change.old.is_some() && change.new.is_some()) {
        return;
    }
    let unlabelled = |path: &FieldPath| {
        let mut parts = path.field.split("[\"");
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |name, part| name + part.split_once("\"]").map_or("", |it| it.1))
    };
    let defaults: BTreeSet<_> = flatten(&bare_job(written))
        .into_iter()
        .filter(|(path, field)| path.field != "count" && !field.value.is_object())
        .map(|(path, field)| (unlabelled(&path), field.value.to_string()))
        .collect();
    let written = flatten(written);
    let is_default = |change: &FieldChange| match (&change.old, &change.new) {
        (Some(value), None) | (None, Some(value)) => {
            written.get(&change.path).is_none_or(|field| field.means_unset)
                && defaults.contains(&(unlabelled(&change.path), value.to_string()))
        }
        _ => false,
    };
    if !changes.iter().all(is_default) {
        changes.retain(|change| !is_default(change));
    }
}

/// One of each common block, with only its defaults.
fn bare_job(like: &Job) -> Job {
    let services = json!([{"Name": "s", "Checks": [{"Name": "c"}]}]);
    let task = json!({"Name": "t", "Services": services, "Templates": [{"DestPath": "d"}]});
    let network = json!({"DynamicPorts": [{"Label": "p"}]});
    let group = json!({"Name": "g", "Networks": [network], "Services": services, "Tasks": [task]});
    let job = json!({"ID": "j", "Type": like.job_type, "TaskGroups": [group]});
    let mut job: Job = serde_json::from_value(job).unwrap_or_default();
    job.canonicalize();
    job
}
