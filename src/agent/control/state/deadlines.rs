//! Keeps the stored deadlines as far away as they were when the wall clock jumps. They are stored
//! as times of day, since no monotonic clock is shared between servers or outlasts a reboot.

use super::{JobEntry, State};
use crate::model::{ClientStatus, JobKey, Nanos, Node, NodeStatus, Time};

impl State {
    /// The time of the latest command, by the clock of the leader that proposed it.
    pub fn latest_time(&self) -> Time {
        self.latest_time
    }

    /// Whether a jump of the clock would move any deadline.
    pub fn has_deadlines(&self) -> bool {
        self.nodes().any(|node| self.node_has_deadlines(node))
            || self.jobs.values().any(|entry| entry.has_deadlines())
    }

    fn node_has_deadlines(&self, node: &Node) -> bool {
        let holds_work = || self.allocs_on(&node.id).any(|alloc| !alloc.has_ended());
        (node.drain_deadline.is_some() || node.status == NodeStatus::Down) && holds_work()
    }

    pub(super) fn shift_deadlines(&mut self, by: Nanos) {
        let nodes = self.nodes().filter(|node| self.node_has_deadlines(node));
        for id in Vec::from_iter(nodes.map(|node| node.id.clone())) {
            let _ = self.edit_node(&id, self.latest_time, |node| {
                node.drain_deadline = node.drain_deadline.map(|at| at + by);
                if node.status == NodeStatus::Down {
                    node.status_since = node.status_since + by;
                }
            });
        }
        let jobs = self.jobs.iter().filter(|(_, entry)| entry.has_deadlines());
        for key in Vec::from_iter(jobs.map(|(key, _)| key.clone())) {
            self.shift_deadlines_of(&key, by);
        }
    }

    fn shift_deadlines_of(&mut self, key: &JobKey, by: Nanos) {
        let shift = |time: &mut Time| *time = *time + by;
        self.edit_job(key, |entry| {
            for termination in entry.terminations.values_mut() {
                shift(&mut termination.at);
                termination.history.events.iter_mut().for_each(|it| shift(&mut it.reschedule_time));
            }
            if let Some(deployment) = entry.deployments.last_mut().filter(|it| it.is_open()) {
                let groups = deployment.task_groups.values_mut();
                groups.flat_map(|group| &mut group.require_progress_by).for_each(shift);
                deployment.failed_at.iter_mut().for_each(shift);
            }
        });
        let entry = &self.jobs[key];
        let Some(rollout) = entry.deployments.last().filter(|it| it.is_open()) else { return };
        let judged =
            self.allocs_of(entry).filter(|it| it.is_live() && it.deployment_id == rollout.id);
        for mut alloc in Vec::from_iter(judged.map(|alloc| (**alloc).clone())) {
            alloc.deployment_status.timestamp.iter_mut().for_each(shift);
            let unchanged = alloc.modify_time;
            self.put_alloc(alloc, unchanged);
        }
    }
}

impl JobEntry {
    fn has_deadlines(&self) -> bool {
        let kind = self.current.job.kind();
        let awaits_reschedule = self.terminations.values().any(|it| {
            it.status == ClientStatus::Failed
                || (it.status == ClientStatus::Complete && !kind.is_batch())
        });
        self.finished.is_none()
            && (awaits_reschedule || self.deployments.last().is_some_and(|it| it.is_open()))
    }
}
