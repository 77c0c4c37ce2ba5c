//! Fetch first, stop afterwards. A replacement is placed twice: first without resources, only to fetch
//! its images and artifacts, and then in its slot, which is when the old allocation is stopped.

use std::sync::Arc;

use super::job_pass::JobPass;
use super::pass_mode::PassMode;
use super::placement::PlacementRequest;
use crate::agent::control::state::{Decision, Slot};
use crate::model::{Allocation, ClientStatus, Node};

impl<'a> JobPass<'a, '_> {
    /// Replaces a live allocation. Returns whether that is under way, which includes the wait for
    /// another attempt after a fetch has failed.
    pub fn replace(&mut self, request: PlacementRequest<'a, '_>) -> bool {
        let failed = self.entry.failed_prefetch(&request.group.name, request.slot);
        let Some(failure) = failed.filter(|it| it.spec_index == request.version.index) else {
            return self.place(request);
        };
        self.reschedule(request, failure);
        true
    }

    /// Whether the slot's replacement has begun, though its old allocation still runs.
    pub fn has_begun_prefetch(&self, group: &'a str, slot: &Slot) -> bool {
        self.prefetching.contains_key(&(group, slot.clone()))
            || self.entry.failed_prefetch(group, slot).is_some()
    }

    /// Finds the allocation that prefetches for this request, and keeps it from being stopped.
    pub fn keep_prefetching(
        &mut self,
        request: &PlacementRequest<'a, '_>,
    ) -> Option<&'a Arc<Allocation>> {
        let alloc = *self.prefetching.get(&(&*request.group.name, request.slot.clone()))?;
        // One that has run comes from an older copy of the state.
        let is_of_use = alloc.spec_index == request.version.index
            && !alloc.has_run()
            && self.draining_node(alloc).is_none();
        is_of_use.then(|| {
            self.kept_prefetching.insert(&alloc.id);
            alloc
        })
    }

    /// An allocation that does not serve is replaced at once, because nothing is lost by that.
    pub fn needs_prefetch(&self, request: &PlacementRequest, node: &Node) -> bool {
        let serves = |old: &Arc<Allocation>| {
            old.client_status == ClientStatus::Running
                && (!self.is_current(old) || request.is_migration)
        };
        request.replaces.is_some_and(serves)
            && request.group.tasks_to_prefetch().next().is_some()
            && !self.job.kind().is_batch()
            && !matches!(request.slot, Slot::Canary(_))
            && !node.drain
            && self.mode == PassMode::Normal
            && self.state.is_past_first_level()
    }

    pub fn start_prefetch(&mut self, request: &PlacementRequest<'a, '_>, node: &Node) {
        let mut alloc = Allocation { is_prefetching: true, ..self.new_alloc(request, node) };
        alloc.deployment_status.canary = false;
        self.decide(Decision::Place(Box::new(alloc)));
    }

    /// It comes last in a pass, when every request has been made.
    pub fn stop_unused_prefetches(&mut self) {
        for alloc in self.state.allocs_of(self.entry).filter(|it| it.is_prefetching && it.is_live())
        {
            if !self.kept_prefetching.contains(&alloc.id) {
                let reason = "it is no longer needed".to_owned();
                self.decide(Decision::Stop { alloc: alloc.id.clone(), reason });
            }
        }
    }
}
