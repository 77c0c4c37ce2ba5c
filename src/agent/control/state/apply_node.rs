//! Applies the commands about nodes.

use std::sync::Arc;

use super::job_entry::Slot;
use super::{Drain, Rejection, State};
use crate::model::{Node, NodeId, NodeStatus, Time};

impl State {
    /// Registers a node and marks it ready. The drain and the eligibility are set by the servers,
    /// so they keep their values.
    pub(super) fn put_node(&mut self, node: Node, at: Time) -> Result<(), Rejection> {
        let id = node.id.clone();
        let node = match self.nodes.get(&id) {
            Some(stored) => Node {
                status: stored.status,
                status_since: stored.status_since,
                drain: stored.drain,
                drain_deadline: stored.drain_deadline,
                drain_ignores_system_jobs: stored.drain_ignores_system_jobs,
                ineligible: stored.ineligible,
                ..node
            },
            None => Node { status: NodeStatus::Ready, status_since: at, ..node },
        };
        if !self.nodes.contains_key(&id) {
            self.log_node_change(None, Some(&node), at);
        }
        self.nodes.insert(id.clone(), Arc::new(node));
        self.nodes_index = self.index;
        self.wake_readers_of_services_on(&id);
        self.set_node_status(&id, NodeStatus::Ready, at)
    }

    pub(super) fn set_node_status(
        &mut self,
        id: &NodeId,
        status: NodeStatus,
        at: Time,
    ) -> Result<(), Rejection> {
        if self.node(id).is_some_and(|node| node.status == status) {
            return Ok(());
        }
        if status == NodeStatus::Down {
            self.stop_awaiting_strays(id);
        }
        self.edit_node(id, at, |node| (node.status, node.status_since) = (status, at))
    }

    pub(super) fn set_node_drain(
        &mut self,
        id: &NodeId,
        drain: Option<Drain>,
        at: Time,
    ) -> Result<(), Rejection> {
        let within = drain.and_then(|drain| drain.within).filter(|_| self.is_past_first_level());
        let deadline = within.map(|it| at + it).or(drain.and_then(|drain| drain.deadline));
        self.edit_node(id, at, |node| {
            node.drain = drain.is_some();
            node.drain_deadline = deadline;
            node.drain_ignores_system_jobs = drain.is_some_and(|drain| drain.ignore_system_jobs);
        })?;
        self.forget_failed_moves_from(id);
        Ok(())
    }

    /// Each drain gets attempts of its own to fetch for a move.
    fn forget_failed_moves_from(&mut self, node: &NodeId) {
        for alloc in Vec::from_iter(
            self.allocs_on(node).filter(|it| it.is_live() && !it.is_prefetching).cloned(),
        ) {
            let Some(entry) = self.jobs.get(&alloc.job_key()) else { continue };
            let slot = (alloc.task_group.clone(), Slot::of(&alloc, &entry.current.job));
            if entry
                .failed_prefetch(&slot.0, &slot.1)
                .is_some_and(|it| it.spec_index == alloc.spec_index)
            {
                self.edit_job(&alloc.job_key(), |entry| entry.terminations.remove(&slot));
            }
        }
    }

    pub(super) fn remove_node(&mut self, id: &NodeId, at: Time) -> Result<(), Rejection> {
        self.edit_node(id, at, |_| ())?;
        self.stop_awaiting_strays(id);
        let removed = self.nodes.remove(id);
        self.log_node_change(removed.as_deref(), None, at);
        self.deleted_disks.remove(id);
        self.forget_volume_deletions_on(id);
        self.drop_node_allocs_if_unused(id);
        Ok(())
    }

    /// Edits a node, and marks every job on it as changed so that the scheduler looks at them.
    pub(super) fn edit_node(
        &mut self,
        id: &NodeId,
        at: Time,
        edit: impl FnOnce(&mut Node),
    ) -> Result<(), Rejection> {
        let node = self.nodes.get_mut(id).ok_or_else(|| Rejection::not_found("node"))?;
        let before = node.clone();
        edit(Arc::make_mut(node));
        let after = node.clone();
        self.log_node_change(Some(&before), Some(&after), at);
        self.nodes_index = self.index;
        let affected: Vec<_> = self.allocs_on(id).map(|alloc| alloc.job_key()).collect();
        for key in &affected {
            self.edit_job(key, |_| ());
        }
        Ok(())
    }
}
