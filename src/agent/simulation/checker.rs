//! The invariants that must hold after every step. The checker adds up resources itself, and does
//! not trust the state's derived tables.

use std::collections::BTreeSet;

use super::world::World;
use crate::agent::control::state::{Command, Decision, JobEntry};
use crate::model::{Allocation, ClientStatus, DeploymentStatus, JobKind, Node, TaskGroup};

impl World {
    pub fn note_replacements(&mut self, command: &Command) {
        let Command::Decide { jobs, .. } = command else { return };
        for decision in jobs.iter().flat_map(|(_, decisions)| decisions) {
            // A rollout continues without an allocation that is set aside, so that allocation's
            // return does not count against `max_parallel`.
            if let Decision::UpdateInPlace { alloc, .. }
            | Decision::Disconnect { alloc, set_aside: true } = decision
            {
                self.replacements.remove(alloc);
            }
            let Decision::Place(new) = decision else { continue };
            let old = self.state.alloc(&new.previous_allocation);
            let serves = |it: &Allocation| {
                it.is_live() && it.client_status == ClientStatus::Running && !it.set_aside
            };
            if let Some(old) = old.filter(|it| serves(it) && it.spec_index != new.spec_index) {
                let job = &self
                    .state
                    .entry(&new.job_key())
                    .unwrap()
                    .version_at(new.spec_index)
                    .unwrap()
                    .job;
                let tasks = &job.task_groups[0].tasks;
                // A task that comes first may be what makes the fetch possible.
                let has_prestart =
                    tasks.iter().flat_map(|it| &it.lifecycle).any(|it| it.hook == "prestart");
                let fetches =
                    !job.kind().is_batch() && !tasks[0].artifacts.is_empty() && !has_prestart;
                // An earlier version's canary is stopped for its own sake.
                let is_exempt = old.deployment_status.canary && !job.kind().is_system()
                    || !self.state.is_past_first_level()
                    || self.state.node(&new.node_id).unwrap().drain;
                assert!(
                    !fetches || is_exempt || new.has_prefetched,
                    "{} on {} is stopped before its replacement has fetched",
                    old.name,
                    old.node_name
                );
            }
            if old.is_some_and(|old| {
                // All canaries start at once, also in the place of an earlier version's.
                let are_canaries = old.awaits_promotion() && new.deployment_status.canary;
                old.is_live() && !old.set_aside && old.spec_index != new.spec_index && !are_canaries
            }) {
                self.replacements.insert(new.id.clone());
            }
        }
    }

    pub fn check_safety(&self) {
        let open: Vec<&Allocation> =
            self.state.allocs().filter(|it| !it.has_ended()).map(|it| &**it).collect();
        let is_open = |id| self.state.alloc(id).is_some_and(|alloc| !alloc.has_ended());
        for node in self.state.nodes() {
            let here = || open.iter().copied().filter(|alloc| alloc.node_id == node.id);
            check_capacity(node, "wanted", here().filter(|alloc| alloc.is_wanted()));
            check_capacity(
                node,
                "free to start",
                here().filter(|it| !it.starts_after.iter().any(is_open)),
            );
            let sim_allocs = &self.sim_nodes[&node.id].sim_allocs;
            let runs = |it: &&Allocation| {
                sim_allocs.get(&it.id).is_some_and(|it| !it.processes.is_empty())
            };
            check_capacity(node, "running", here().filter(runs));
        }
        for (key, job) in &self.declared {
            let rollout =
                self.state.job(key).and_then(JobEntry::deployment).filter(|it| it.is_active());
            let (Some(rollout), Some(update)) = (rollout, job.task_groups[0].update()) else {
                continue;
            };
            // After an automatic revert, the rollout follows another version's `update` block.
            if self
                .state
                .job(key)
                .is_some_and(|entry| entry.current.job.priority() != job.priority())
            {
                continue;
            }
            let unproven = open.iter().filter(|it| {
                self.replacements.contains(&it.id)
                    && it.deployment_id == rollout.id
                    && it.is_wanted()
                    && !it.set_aside
                    && it.deployment_status.healthy != Some(true)
            });
            assert!(unproven.count() <= update.max_parallel as usize, "{key} exceeds max_parallel");
        }
    }

    /// Call this only when the scheduler has nothing left to decide.
    pub fn check_that_waits_have_reasons(&self) {
        for (key, entry) in self.state.jobs() {
            if let Some(rollout) =
                entry.deployment().filter(|it| it.is_active() && !it.canaries_are_ready())
            {
                let deadlines =
                    rollout.task_groups.values().filter_map(|it| it.require_progress_by);
                let wakes_in_time = self.scheduler.next_wakeup().zip(deadlines.max());
                assert!(
                    wakes_in_time.is_some_and(|(wakes, by)| wakes <= by),
                    "{key} rolls without a deadline"
                );
            }
            if let Some(blocked) = entry.blocked_evaluation() {
                let mut reasons =
                    blocked.placement_failures.values().map(|it| &it.reasons).peekable();
                assert!(
                    reasons.peek().is_some() && reasons.all(|it| !it.is_empty()),
                    "{key} is blocked without a reason"
                );
            }
            let job = &entry.current.job;
            if job.kind() == JobKind::Service && !entry.current.stopped {
                assert!(
                    self.is_full_or_says_why(entry, &job.task_groups[0]),
                    "{key} is short for no reason"
                );
            }
        }
        for sim_alloc in self.sim_nodes.values().flat_map(|sim_node| sim_node.sim_allocs.values()) {
            let is_steady = !sim_alloc.processes.is_empty() && sim_alloc.assigned.alloc.is_wanted();
            let moves_on = sim_alloc.lifecycle.has_ended()
                || sim_alloc.is_blocked
                || sim_alloc.assigned.alloc.is_prefetching
                || sim_alloc.next_event().is_some();
            assert!(
                is_steady || moves_on,
                "{} hangs: {:?}",
                sim_alloc.assigned.alloc.name,
                sim_alloc.lifecycle
            );
        }
        let lacks_reason = |it: &Allocation| {
            it.client_status == ClientStatus::Pending && it.client_description.is_empty()
        };
        assert!(
            !self.state.allocs().any(|alloc| lacks_reason(alloc)),
            "an allocation waits without a reason"
        );
    }

    fn is_full_or_says_why(&self, entry: &JobEntry, group: &TaskGroup) -> bool {
        let allocs = self.state.allocs_of(entry);
        let live = allocs.filter(|alloc| alloc.is_live() && !alloc.set_aside).count();
        let is_held_back = entry.deployment().is_some_and(|rollout| {
            rollout.status != DeploymentStatus::Successful
                && rollout.task_groups.values().any(|group| group.awaits_promotion())
        });
        let has_failed =
            entry.terminations.values().filter(|it| it.status != ClientStatus::Lost).any(|it| {
                let due =
                    it.history.next_delay(&group.reschedule(), it.at).map(|delay| it.at + delay);
                due.is_none() || self.scheduler.next_wakeup().is_some()
            });
        live >= group.count() as usize
            || entry.blocked_evaluation().is_some()
            || is_held_back
            || has_failed
    }
}

fn check_capacity<'a>(node: &Node, which: &str, allocs: impl Iterator<Item = &'a Allocation>) {
    let (mut cpu, mut memory, mut ports) = (0, 0, BTreeSet::new());
    for resources in allocs.map(|alloc| &alloc.allocated_resources) {
        for task in resources.tasks.values() {
            cpu += task.cpu.cpu_shares;
            memory += task.memory.memory_mb;
        }
        for port in &resources.shared.ports {
            assert!(
                ports.insert(port.value),
                "port {} of {} is given twice among the {which}",
                port.value,
                node.name
            );
        }
    }
    let fits = cpu <= node.capacity.cpu_mhz && memory <= node.capacity.memory_mb;
    assert!(fits, "{} is overcommitted by the {which}", node.name);
}
