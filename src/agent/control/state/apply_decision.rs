//! Applies the scheduler's decisions exactly as they are given.

use super::job_entry::Termination;
use super::job_entry::VERSIONS_KEPT;
use super::{Decision, JobEntry, Slot, State};
use crate::model::{
    AllocHealth, AllocId, Allocation, ClientStatus, Deployment, DeploymentId, DeploymentStatus,
    DesiredStatus, EvalId, EvalStatus, JobKey, PlacementFailures, TaskPhase, Time,
};

impl State {
    pub(super) fn apply_decision(&mut self, key: &JobKey, decision: Decision, at: Time) {
        let index = self.index;
        match decision {
            Decision::Place(alloc) => self.place(*alloc, at),
            Decision::Stop { alloc, reason } => self.stop(&alloc, reason, at),
            Decision::Lose { alloc } => self.mark_lost(&alloc, at),
            Decision::Disconnect { alloc, set_aside } => self.disconnect(&alloc, set_aside, at),
            Decision::Reconnect { alloc } => self.reconnect(&alloc, at),
            Decision::UpdateInPlace { alloc, deployment } => {
                self.update_in_place(key, &alloc, deployment, at)
            }
            Decision::StartDeployment(deployment) => self.start_deployment(key, *deployment, at),
            Decision::ResizeDeployment { group, total } => {
                self.edit_deployment(key, at, |deployment| {
                    deployment.task_groups.entry(group).and_modify(|group| {
                        group.desired_total = total;
                        group.desired_canaries = group.desired_canaries.min(total.max(1));
                    });
                })
            }
            Decision::PromoteDeployment => self.promote(key, at),
            Decision::ResumeDeployment => self.edit_deployment(key, at, |deployment| {
                deployment.status = DeploymentStatus::Running;
                deployment.status_description = "Deployment is running again".to_owned();
                deployment.may_resume = false;
                deployment.task_groups.values_mut().for_each(|group| group.made_progress(at));
            }),
            Decision::EndDeployment { status, description, may_resume } => {
                self.edit_deployment(key, at, |deployment| {
                    deployment.status = status;
                    deployment.status_description = description;
                    deployment.may_resume = may_resume;
                    deployment.reverted = Some(false);
                    deployment.failed_at = (status == DeploymentStatus::Failed).then_some(at);
                });
                if status == DeploymentStatus::Successful {
                    self.edit_job(key, |entry| entry.current.stable = true);
                }
            }
            Decision::Revert { to_index, eval } => {
                if let Some(version) =
                    self.jobs.get(key).and_then(|entry| entry.version_at(to_index))
                {
                    let job = version.job.clone();
                    self.edit_deployment(key, at, |deployment| deployment.reverted = Some(true));
                    self.add_version(job, false, at);
                    self.create_evaluation(key, eval, "deployment-watcher", at);
                }
            }
            Decision::Tick { at: tick, child } => {
                self.edit_job(key, |entry| entry.last_tick = Some(tick));
                if let Some((child, eval)) = child {
                    if self.is_past_first_level() {
                        self.edit_job(key, |entry| entry.record_launch(tick));
                    }
                    // This is rejected if the job was launched by hand in the same second. That
                    // launch then counts as the scheduled one.
                    let _ = self.launch(child, eval, at);
                }
            }
            Decision::StopLaunch { child, eval } => {
                // This is rejected if the launch has been purged.
                let _ = self.deregister(&child, false, eval, at);
            }
            Decision::Evaluated { placement_failures, blocked_eval } => {
                self.edit_job(key, |entry| {
                    complete_evaluations(entry, placement_failures, blocked_eval, index, at)
                });
            }
            Decision::GrantTurn { alloc, turn } => {
                self.edit_alloc_and_notify(&alloc, at, |it| it.granted_turn = Some(turn))
            }
            Decision::Finish => {
                self.edit_job(key, |entry| entry.finished = Some(at));
                self.log_end_of_launch(key, at);
            }
        }
    }

    /// An allocation that has prefetched is placed a second time, when it takes its slot over.
    fn place(&mut self, mut alloc: Allocation, at: Time) {
        let placed_at = self.alloc(&alloc.id).map(|it| it.create_index);
        (alloc.create_index, alloc.create_time) = (placed_at.unwrap_or(self.index), at);
        self.occupy_slot(&alloc);
        if !alloc.is_prefetching {
            self.attach_disk(&mut alloc);
            self.bind_volumes(&alloc);
            self.claim_volumes(&alloc);
        }
        self.offer_turns(&mut alloc);
        let next = alloc.id.clone();
        self.edit_alloc_and_notify(&alloc.previous_allocation, at, |previous| {
            previous.next_allocation = next
        });
        if placed_at.is_none() {
            self.count_in_rollout(&alloc, at, |group| group.placed_allocs += 1);
        }
        self.mark_assignment_changed(&alloc.node_id);
        self.put_alloc(alloc, at);
    }

    pub(super) fn stop(&mut self, id: &AllocId, reason: String, at: Time) {
        if let Some(alloc) = self.alloc(id).cloned() {
            self.withdraw_health(&alloc, at);
        }
        self.edit_alloc_and_notify(id, at, |alloc| {
            alloc.desired_status = DesiredStatus::Stop;
            alloc.desired_description = reason;
        });
    }

    fn mark_lost(&mut self, id: &AllocId, at: Time) {
        let Some(mut alloc) = self.alloc(id).map(|alloc| Allocation::clone(alloc)) else { return };
        alloc.client_status = ClientStatus::Lost;
        alloc.client_description = "its node is down".to_owned();
        alloc.is_steady = false;
        self.store_client_status(alloc, at);
        self.edit_alloc_and_notify(id, at, |alloc| alloc.desired_status = DesiredStatus::Stop);
    }

    fn disconnect(&mut self, id: &AllocId, set_aside: bool, at: Time) {
        let Some(mut alloc) = self.alloc(id).map(|alloc| Allocation::clone(alloc)) else { return };
        if set_aside && !alloc.set_aside {
            self.withdraw_health(&alloc, at);
            self.record_termination(
                &Allocation { client_status: ClientStatus::Lost, ..alloc.clone() },
                at,
            );
            alloc.set_aside = true;
        }
        alloc.client_status = ClientStatus::Unknown;
        alloc.client_description = "its node does not answer".to_owned();
        alloc.is_steady = false;
        self.put_alloc(alloc, at);
    }

    fn reconnect(&mut self, id: &AllocId, at: Time) {
        let Some(mut alloc) = self.alloc(id).map(|alloc| Allocation::clone(alloc)) else { return };
        if alloc.client_status == ClientStatus::Unknown {
            let ran = alloc.task_states.values().any(|task| task.state == TaskPhase::Running);
            alloc.client_status = if ran { ClientStatus::Running } else { ClientStatus::Pending };
            alloc.client_description = "its node is back".to_owned();
        }
        if alloc.set_aside && alloc.is_wanted() {
            (alloc.set_aside, alloc.next_allocation) = (false, AllocId::default());
            self.occupy_slot(&alloc);
            self.prefer_disk_if_proven(&alloc);
            if alloc.deployment_status.healthy == Some(true) {
                self.count_in_rollout(&alloc, at, |group| group.healthy_allocs += 1);
            }
        }
        self.put_alloc(alloc, at);
    }

    fn occupy_slot(&mut self, alloc: &Allocation) {
        self.edit_job(&alloc.job_key(), |entry| {
            let slot = (alloc.task_group.clone(), Slot::of(alloc, &entry.current.job));
            // A move of the old version leaves the new one's next attempt as it is.
            let is_of_rollout =
                |it: &Termination| it.was_prefetching && it.spec_index > alloc.spec_index;
            if !entry.terminations.get(&slot).is_some_and(is_of_rollout) {
                entry.terminations.remove(&slot);
            }
        });
    }

    fn update_in_place(&mut self, key: &JobKey, id: &AllocId, deployment: DeploymentId, at: Time) {
        let Some(current) = self.jobs.get(key).map(|entry| entry.current.clone()) else { return };
        self.edit_alloc_and_notify(id, at, |alloc| {
            (alloc.job_version, alloc.spec_index) = (current.number, current.index);
            alloc.deployment_id = deployment;
            (alloc.deployment_status, alloc.is_migration) = (AllocHealth::default(), false);
        });
        if let Some(alloc) = self.alloc(id).cloned() {
            self.count_in_rollout(&alloc, at, |group| group.placed_allocs += 1);
        }
    }

    fn start_deployment(&mut self, key: &JobKey, mut deployment: Deployment, at: Time) {
        (deployment.create_index, deployment.modify_index) = (self.index, self.index);
        (deployment.create_time, deployment.modify_time) = (at, at);
        self.edit_job(key, |entry| {
            let surplus = (entry.deployments.len() + 1).saturating_sub(VERSIONS_KEPT);
            entry.deployments.drain(..surplus);
            entry.deployments.push(deployment);
        });
    }
}

fn complete_evaluations(
    entry: &mut JobEntry,
    placement_failures: PlacementFailures,
    blocked: EvalId,
    index: u64,
    at: Time,
) {
    let deployment = entry.deployment().map(|deployment| deployment.id.clone()).unwrap_or_default();
    if !placement_failures.is_empty() && entry.blocked_evaluation().is_none() {
        entry.add_evaluation(blocked, "queued-allocs", index, at).status = EvalStatus::Blocked;
    }
    for eval in entry.evaluations.iter_mut().filter(|eval| eval.status != EvalStatus::Complete) {
        if eval.status == EvalStatus::Pending || placement_failures.is_empty() {
            eval.status = EvalStatus::Complete;
        }
        eval.placement_failures = placement_failures.clone();
        eval.deployment_id = deployment.clone();
        eval.modify_index = index;
    }
}
