//! Applies a node's report about an allocation.

use super::{Slot, State, Termination};
use crate::api::AllocReport;
use crate::model::{Allocation, ClientStatus, GroupRollout, InputStatus, TaskState, Time};

impl State {
    pub(super) fn apply_report(&mut self, report: AllocReport, at: Time) {
        // An allocation that has ended stays ended, even if an older report arrives late.
        let Some(before) = self.allocs.get(&report.id).filter(|alloc| !alloc.has_ended()) else {
            return;
        };
        let mut alloc = Allocation::clone(before);
        let progress = |it: &Allocation| (it.has_run(), it.deployment_status.healthy);
        let progress_before = progress(before);
        if !is_stale(&report, before) {
            alloc.client_status = report.status;
            alloc.client_description = report.description;
            alloc.is_steady = report.is_steady;
            alloc.task_states = report.tasks;
            alloc.services = report.services;
        }
        let is_newer = |new: &InputStatus| {
            alloc.inputs.as_ref().is_none_or(|old| old.sequence <= new.sequence)
        };
        if let Some(inputs) = report.inputs.filter(|it| self.is_past_first_level() && is_newer(it))
        {
            alloc.inputs = Some(inputs);
            self.compare_inputs(&mut alloc);
        }
        if self.is_past_first_level() {
            // Each flag moves in one direction only, so a late report cannot undo it.
            alloc.has_prefetched |= report.has_prefetched && alloc.is_prefetching;
            alloc.is_listed_as_canary = report.is_listed_as_canary
                && (alloc.is_listed_as_canary || alloc.awaits_promotion());
        }
        mark_restarting_services(&mut alloc, before);
        // The stop was decided in a state that a restore has replaced, so nothing has finished.
        if report.was_stopped && alloc.is_wanted() && self.is_past_first_level() {
            alloc.client_status = ClientStatus::Lost;
        }
        self.forget_deletions_seen_with(&alloc);
        let health = report.health.filter(|health| health.deployment == alloc.deployment_id);
        if let Some(health) = health {
            self.record_health(&mut alloc, health.healthy, at);
        }
        if progress(&alloc) != progress_before {
            self.prefer_disk_if_proven(&alloc);
        }
        self.drop_unused_claims(&alloc);
        self.store_client_status(alloc, at);
        self.revert_failed_values(&report.id, at);
    }

    /// Stores an allocation whose client status may have changed. If it has ended while it was
    /// still wanted, it counts as unhealthy and its slot becomes free.
    pub(super) fn store_client_status(&mut self, mut alloc: Allocation, at: Time) {
        if alloc.has_ended() {
            // Another allocation may be waiting for this one to end, and the node learns of the end
            // from its assignment.
            self.mark_assignment_changed(&alloc.node_id);
            self.release_successors(&alloc);
            if alloc.is_wanted() && !alloc.set_aside {
                self.withdraw_health(&alloc, at);
                self.record_health(&mut alloc, false, at);
                self.record_termination(&alloc, at);
            }
        }
        self.put_alloc(alloc, at);
    }

    /// Records whether the allocation is healthy. Only the first result in a rollout counts.
    fn record_health(&mut self, alloc: &mut Allocation, healthy: bool, at: Time) {
        let needs_health = !alloc.deployment_id.is_empty() || alloc.is_migration;
        if !needs_health || alloc.deployment_status.healthy.is_some() || !alloc.is_wanted() {
            return;
        }
        alloc.deployment_status.healthy = Some(healthy);
        alloc.deployment_status.timestamp = Some(at);
        self.mark_assignment_changed(&alloc.node_id);
        self.count_in_rollout(alloc, at, |group| {
            if healthy {
                group.healthy_allocs += 1;
                group.made_progress(at);
            } else {
                group.unhealthy_allocs += 1;
            }
        });
    }

    /// Takes a healthy allocation out of its rollout's count, because it is going away.
    pub(super) fn withdraw_health(&mut self, alloc: &Allocation, at: Time) {
        if alloc.deployment_status.healthy == Some(true) {
            self.count_in_rollout(alloc, at, |group| {
                group.healthy_allocs = group.healthy_allocs.saturating_sub(1);
            });
        }
    }

    pub(super) fn count_in_rollout(
        &mut self,
        alloc: &Allocation,
        at: Time,
        count: impl FnOnce(&mut GroupRollout),
    ) {
        let key = alloc.job_key();
        let latest = self.jobs.get(&key).and_then(|entry| entry.deployments.last());
        let is_open = latest.is_some_and(|it| it.id == alloc.deployment_id && it.is_open());
        if is_open && !alloc.set_aside {
            self.edit_deployment(&key, at, |deployment| {
                deployment.task_groups.get_mut(&alloc.task_group).map(count);
            });
        }
    }

    pub(super) fn record_termination(&mut self, alloc: &Allocation, at: Time) {
        self.edit_job(&alloc.job_key(), |entry| {
            let key = (alloc.task_group.clone(), Slot::of(alloc, &entry.current.job));
            if !alloc.is_prefetching || entry.termination(&key.0, &key.1).is_none() {
                entry.terminations.insert(key, Termination::of(alloc, at));
            }
        });
    }
}

fn mark_restarting_services(alloc: &mut Allocation, before: &Allocation) {
    let is_changing = alloc.inputs.as_ref().is_some_and(|it| it.is_changing && !it.is_overdue);
    for service in &mut alloc.services {
        let was_listed = || {
            before
                .services
                .iter()
                .any(|it| it.id == service.id && (it.is_passing() || it.is_restarting))
        };
        service.is_restarting = is_changing && !service.is_passing() && was_listed();
    }
}

/// Whether a newer report has already been applied. This compares the tasks' events and restart
/// counts, so it does not depend on any clock.
fn is_stale(report: &AllocReport, known: &Allocation) -> bool {
    let is_behind = |(name, task): (&String, &TaskState)| {
        let Some(known) = known.task_states.get(name) else { return false };
        let (newest, earlier) = known.events.split_last().unzip();
        let was_reported_before = task.events.last().is_some_and(|last| {
            Some(last) != newest && earlier.is_some_and(|earlier| earlier.contains(last))
        });
        was_reported_before || task.restarts < known.restarts
    };
    !report.status.has_ended() && report.tasks.iter().any(is_behind)
}
