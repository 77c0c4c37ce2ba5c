//! Decides whose count a group has that an autoscaler may scale. It is the source's until something
//! else has changed it.

use std::collections::BTreeMap;

use super::intent::WantedJob;
use crate::api::record::{JobPhase, JobRecord};
use crate::model::{Job, TaskGroup};

/// It keeps a record within a variable's size.
const MAX_RECORDED_GROUPS: usize = 50;

/// The counts that something other than the source has set, by group.
pub fn scaled_counts(
    wanted: &WantedJob,
    live: &Job,
    record: Option<&JobRecord>,
) -> BTreeMap<String, i64> {
    let is_scaled = |group: &TaskGroup| {
        let Some(attempt) = record.map(|it| &it.attempt) else { return true };
        match attempt.written_counts.get(&group.name) {
            Some(counts) if attempt.phase == JobPhase::Succeeded => {
                counts.first() != Some(&group.count())
            }
            Some(counts) => !counts.contains(&group.count()),
            None if attempt.autoscaled.contains(&group.name) => live.version() > 0,
            // Any change to a count that was no autoscaler's has left the baseline behind.
            None => attempt.baseline.job_index != live.job_modify_index(),
        }
    };
    let groups = wanted.autoscaled_groups().into_iter().filter_map(|name| live.group(&name));
    groups.filter(|it| is_scaled(it)).filter_map(|it| Some((it.name.clone(), it.count?))).collect()
}

/// What a new attempt records. If its rollout is reverted, the live count is still the source's.
pub fn written_counts(
    wanted: &WantedJob,
    live: Option<&Job>,
    record: Option<&JobRecord>,
) -> BTreeMap<String, Vec<u32>> {
    let scaled = live.map(|live| scaled_counts(wanted, live, record)).unwrap_or_default();
    let counts = |name: String| {
        let written = wanted.job.group(&name)?.count();
        let live = live.and_then(|it| it.group(&name)).filter(|_| !scaled.contains_key(&name));
        let earlier = live.map(TaskGroup::count).filter(|it| *it != written);
        Some((name, [written].into_iter().chain(earlier).collect()))
    };
    wanted.autoscaled_groups().into_iter().take(MAX_RECORDED_GROUPS).filter_map(counts).collect()
}

pub fn keep_scaled_counts(spec: &mut Job, scaled: &BTreeMap<String, i64>) {
    for group in &mut spec.task_groups {
        let Some(&count) = scaled.get(&group.name) else { continue };
        let written = group.count();
        group.count = Some(match group.scaling.as_mut().filter(|it| it.enabled != Some(false)) {
            Some(scaling) => {
                // An unset minimum defaults to the count. It is pinned to the written count, so that it
                // does not rise with the live one.
                let min = *scaling.min.get_or_insert(written.into());
                count.min(scaling.max.unwrap_or(count)).max(min)
            }
            None => count,
        });
    }
}
