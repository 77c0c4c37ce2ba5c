//! Lets a group's allocations take a change to their templates `max_parallel` at a time. One that
//! does not get healthy keeps its place, so a bad value goes no further.

use super::job_pass::JobPass;
use crate::agent::control::state::{Decision, Slot};
use crate::model::{ClientStatus, TaskGroup};

impl JobPass<'_, '_> {
    /// It comes after the group's placements, which count as unavailable.
    pub fn grant_turns(&mut self, group: &TaskGroup, slots: &[Slot]) {
        let mut live = self.live_in(&group.name);
        live.retain(|it| it.client_status != ClientStatus::Unknown);
        let mut waiting =
            Vec::from_iter(live.iter().filter_map(|it| Some((*it, it.awaited_turn()?))));
        if waiting.is_empty() {
            return;
        }
        let is_placement = |decision: &&Decision| matches!(decision, Decision::Place(it) if it.task_group == group.name && !it.deployment_status.canary && !it.is_prefetching);
        let failed = slots.iter().filter_map(|slot| self.entry.termination(&group.name, slot));
        let failed = failed.filter(|it| it.status != ClientStatus::Lost);
        let mut unavailable = self.result.decisions.iter().filter(is_placement).count()
            + failed.count()
            + live.iter().filter(|it| !it.deployment_status.canary && !it.is_available()).count();
        let limit = group.update().map_or(usize::MAX, |it| it.max_parallel as usize);
        waiting.sort_by_key(|(alloc, _)| (alloc.is_available(), alloc.slot()));
        for (alloc, turn) in waiting {
            // A canary runs beside the group's count, so its restart takes nothing away.
            let is_canary = alloc.deployment_status.canary;
            let costs = usize::from(alloc.is_available() && !is_canary);
            if is_canary || unavailable + costs <= limit {
                unavailable += costs;
                self.decide(Decision::GrantTurn { alloc: alloc.id.clone(), turn });
            }
        }
    }
}
