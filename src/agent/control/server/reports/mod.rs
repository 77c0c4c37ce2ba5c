//! Cuts a node's reports down to its own allocations, to what their jobs declare, and to a bounded
//! size. Nothing is refused, because a node sends a refused batch again for ever.

mod declared_text;
mod services;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use crate::agent::control::state::State;
use crate::api::{AllocReport, VolumeReport};
use crate::model::{DynamicVolume, NodeId, TaskEvent, TaskEventKind, Variable, limits};

/// A node keeps fewer events and shorter texts than these by itself.
const EVENTS_KEPT: usize = 32;
const TEXT_BYTES: usize = 8 << 10;
const DETAILS_KEPT: usize = 8;
const LABEL_BYTES: usize = 256;
/// A change to a further variable still reaches the task, but no pass waits for that.
const VARIABLES_KEPT: usize = 256;

pub fn admit(state: &State, node: &NodeId, reports: Vec<AllocReport>) -> Vec<AllocReport> {
    let newest = BTreeMap::from_iter(reports.into_iter().map(|it| (it.id.clone(), it)));
    newest.into_values().filter_map(|report| admit_one(state, node, report)).collect()
}

fn admit_one(state: &State, node: &NodeId, mut report: AllocReport) -> Option<AllocReport> {
    let alloc = state.alloc(&report.id).filter(|alloc| alloc.node_id == *node)?;
    let version = state.entry(&alloc.job_key()).and_then(|it| it.version_at(alloc.spec_index));
    let declared = version.and_then(|it| Some((&*it.job, it.job.group(&alloc.task_group)?)));
    report.tasks.retain(|name, _| declared.is_some_and(|(_, group)| group.task(name).is_some()));
    report.services = match declared {
        Some((job, group)) => services::admit(job, group, alloc, report.services),
        None => Vec::new(),
    };
    report.health.take_if(|health| health.deployment.len() > LABEL_BYTES);
    if let Some(inputs) = &mut report.inputs {
        let read = std::mem::take(&mut inputs.variables).into_iter();
        inputs.variables.extend(
            read.filter(|(path, _)| path.len() <= Variable::MAX_PATH_BYTES).take(VARIABLES_KEPT),
        );
    }
    cut(&mut report.description, TEXT_BYTES);
    for task in report.tasks.values_mut() {
        task.events.drain(..task.events.len().saturating_sub(EVENTS_KEPT));
        task.events.iter_mut().for_each(cut_event);
    }
    Some(report)
}

pub fn admit_volumes(mut reports: Vec<VolumeReport>) -> Vec<VolumeReport> {
    reports.retain(|it| {
        check_volume(&it.volume).is_ok()
            && uuid::Uuid::try_parse(&it.volume.id).is_ok()
            && limits::NAME_BYTES.check(it.volume.namespace.len()).is_ok()
    });
    reports.iter_mut().flat_map(|it| &mut it.problem).for_each(|it| cut(it, TEXT_BYTES));
    reports
}

pub fn check_volume(volume: &DynamicVolume) -> Result<(), String> {
    limits::VOLUME_BYTES.check(serde_json::to_vec(volume).map_or(0, |it| it.len()))?;
    volume.check_for_agent()
}

fn cut(text: &mut String, bytes: usize) {
    text.truncate(text.floor_char_boundary(bytes));
}

fn cut_event(event: &mut TaskEvent) {
    cut(&mut event.display_message, TEXT_BYTES);
    if let TaskEventKind::Other(kind) = &mut event.kind {
        cut(kind, LABEL_BYTES);
    }
    let details = std::mem::take(&mut event.details).into_iter();
    event.details.extend(details.filter(|(name, _)| name.len() <= LABEL_BYTES).take(DETAILS_KEPT));
    event.details.values_mut().for_each(|value| cut(value, TEXT_BYTES));
}
