//! Starts a version's deployment, and decides when it is promoted, has succeeded or has failed.

use std::collections::BTreeMap;

use super::ids::new_id;
use super::job_pass::JobPass;
use super::pass_mode::PassMode;
use crate::agent::control::state::{Decision, Termination};
use crate::model::{
    Allocation, ClientStatus, Deployment, DeploymentStatus, GroupRollout, Nanos, TaskGroup, Time,
    limits,
};

impl<'a> JobPass<'a, '_> {
    pub fn start_rollout(&mut self) {
        if self.deployment.is_some() || self.job.kind().is_batch() {
            return;
        }
        let groups = self.job.task_groups.iter();
        let task_groups: BTreeMap<_, _> = groups
            .filter_map(|group| Some((group.name.clone(), self.plan_rollout(group)?)))
            .collect();
        if task_groups.is_empty() {
            return;
        }
        let mut deployment = Deployment {
            id: new_id(self.rng),
            namespace: self.job.namespace().to_owned(),
            job_id: self.job.id.clone(),
            job_version: self.entry.current.number,
            job_spec_modify_index: self.entry.current.index,
            task_groups,
            status_description: "Deployment is running".to_owned(),
            ..Deployment::default()
        };
        if deployment.task_groups.values().any(GroupRollout::awaits_promotion) {
            deployment.status_description += match deployment.auto_promotes() {
                true => " pending automatic promotion",
                false => " but requires manual promotion",
            };
        }
        self.decide(Decision::StartDeployment(Box::new(deployment.clone())));
        self.deployment = Some(deployment);
    }

    fn plan_rollout(&mut self, group: &'a TaskGroup) -> Option<GroupRollout> {
        let update = group.update().filter(|_| group.count() > 0)?;
        let mut live = self.live_in(&group.name);
        // The canaries of an earlier version are stopped, and not replaced.
        live.retain(|alloc| !alloc.deployment_status.canary);
        let replaced =
            live.iter().filter(|alloc| self.needs_replacement(group, alloc)).count() as u32;
        // A canary would take the place of an allocation that has run this version all along.
        let is_still_running = (replaced as usize) < live.len()
            && self.entry.versions().skip(1).any(|it| it.stable && *it.job == *self.job);
        let (desired_total, canaries) = if self.job.kind().is_system() {
            // A system job's `canary` is a percentage of its nodes.
            let nodes = self.system_nodes(group).len() as u32;
            (nodes, nodes.saturating_mul(update.canary).div_ceil(100).min(replaced))
        } else {
            (group.count(), self.bounded_canaries(group, update.canary))
        };
        let mut rollout = GroupRollout {
            auto_revert: update.auto_revert,
            auto_promote: update.auto_promote,
            progress_deadline: update.progress_deadline,
            desired_canaries: if replaced > 0 && !is_still_running { canaries } else { 0 },
            desired_total,
            ..GroupRollout::default()
        };
        // The progress deadline counts from submission, so the rollout ends even if nothing is ever
        // placed.
        rollout.made_progress(self.entry.current.submitted);
        Some(rollout)
    }

    /// A job that was stored before canaries had a limit gets at most one for each allocation.
    pub fn bounded_canaries(&self, group: &TaskGroup, wanted: u32) -> u32 {
        let all = self.job.task_groups.iter().map(|it| u64::from(self.job.canaries_of(it)));
        let is_bounded =
            wanted <= group.count() || limits::CANARIES.check(all.sum::<u64>()).is_ok();
        if is_bounded { wanted } else { group.count() }
    }

    /// Promotes, completes, fails or resumes the rollout. Returns whether it made a decision.
    pub fn check_rollout(&mut self) -> bool {
        let Some(deployment) = self.entry.deployment().filter(|_| self.mode == PassMode::Normal)
        else {
            return false;
        };
        if deployment.is_active() {
            self.check_active_rollout(deployment);
        } else if deployment.may_resume && self.has_recovered(deployment) {
            self.decide(Decision::ResumeDeployment);
        }
        !self.result.decisions.is_empty()
    }

    fn check_active_rollout(&mut self, deployment: &'a Deployment) {
        if self.entry.abandoned.as_ref() == Some(&deployment.id) {
            return self.fail(deployment, "Deployment marked as failed".to_owned(), false);
        }
        let failures = self.unreplaced_failures(deployment);
        let may_resume = failures.iter().all(|(_, failure)| !failure.crashed);
        for (group, failure) in &failures {
            if !self.can_replace_in_time(group, &deployment.task_groups[&group.name], failure) {
                let description =
                    format!("Failed due to unhealthy allocations ({})", failure.cause);
                return self.fail(deployment, description, may_resume);
            }
        }
        let mut unfinished = false;
        for (name, rollout) in &deployment.task_groups {
            if self.is_group_done(deployment, name, rollout) {
                continue;
            }
            unfinished = true;
            match rollout.require_progress_by {
                Some(deadline) if deadline <= self.now => {
                    return self.fail(
                        deployment,
                        "Failed due to progress deadline".to_owned(),
                        may_resume,
                    );
                }
                Some(deadline) => self.wake_at(deadline),
                None => {}
            }
        }
        let groups = || deployment.task_groups.values();
        if groups().any(GroupRollout::awaits_promotion) {
            if deployment.canaries_are_ready() && deployment.auto_promotes() {
                self.decide(Decision::PromoteDeployment);
            }
        } else if !unfinished {
            let description = "Deployment completed successfully".to_owned();
            self.end_rollout(DeploymentStatus::Successful, description, false);
        }
    }

    /// Whether the group has nothing left to do. That includes a group whose canaries are healthy,
    /// because waiting for a promotion is not a lack of progress.
    fn is_group_done(&self, deployment: &Deployment, name: &str, rollout: &GroupRollout) -> bool {
        if rollout.awaits_promotion() {
            return rollout.healthy_allocs >= rollout.desired_canaries;
        }
        let mut live = self.live_in(name);
        live.retain(|alloc| !alloc.deployment_status.canary || !self.is_current(alloc));
        let runs_anywhere = deployment.task_groups.values().any(|group| group.desired_total > 0);
        runs_anywhere
            && live.len() == rollout.desired_total as usize
            && live.iter().all(|alloc| is_healthy_in(deployment, alloc))
    }

    /// The allocations of this rollout that have failed or are unhealthy, and are not replaced yet.
    fn unreplaced_failures(&self, deployment: &Deployment) -> Vec<(&'a TaskGroup, Termination)> {
        let terminated = self
            .entry
            .terminations
            .iter()
            .map(|((group, _), termination)| (group, termination.clone()));
        let unhealthy = self
            .live()
            .into_iter()
            .filter_map(|alloc| Some((&alloc.task_group, unhealthy_as_termination(alloc)?)));
        terminated
            .chain(unhealthy)
            .filter(|(group, _)| deployment.task_groups.contains_key(*group))
            .filter(|(_, it)| {
                it.spec_index == self.entry.current.index && it.status != ClientStatus::Lost
            })
            .filter_map(|(group, failure)| Some((self.job.group(group)?, failure)))
            .collect()
    }

    /// Whether a replacement could still be healthy before the progress deadline.
    fn can_replace_in_time(
        &self,
        group: &TaskGroup,
        rollout: &GroupRollout,
        failure: &Termination,
    ) -> bool {
        let (Some(deadline), Some((due, _))) =
            (rollout.require_progress_by, replacement_due(group, failure))
        else {
            return false;
        };
        let min_healthy_time = group.update().map_or(Nanos::ZERO, |update| update.min_healthy_time);
        !failure.permanent && due + min_healthy_time < deadline
    }

    fn has_recovered(&self, deployment: &Deployment) -> bool {
        let healthy_since_failure = |alloc: &&std::sync::Arc<Allocation>| {
            is_healthy_in(deployment, alloc)
                && alloc.deployment_status.timestamp > deployment.failed_at
        };
        self.unreplaced_failures(deployment).is_empty()
            && self.live().iter().any(healthy_since_failure)
    }

    fn fail(&mut self, deployment: &Deployment, mut description: String, may_resume: bool) {
        let stable = self.entry.versions().skip(1).find(|version| version.stable);
        // Reverting to an identical specification would fail and revert again, for ever.
        let fallback =
            stable.filter(|version| deployment.auto_reverts() && *version.job != *self.job);
        if let Some(version) = fallback {
            description += &format!(" - rolling back to job version {}", version.number);
        }
        let has_canaries = deployment.task_groups.values().any(GroupRollout::awaits_promotion);
        self.end_rollout(
            DeploymentStatus::Failed,
            description,
            may_resume && fallback.is_none() && !has_canaries,
        );
        if let Some(version) = fallback {
            let eval = new_id(self.rng);
            self.decide(Decision::Revert { to_index: version.index, eval });
        }
    }

    pub fn end_rollout(&mut self, status: DeploymentStatus, description: String, may_resume: bool) {
        self.decide(Decision::EndDeployment { status, description, may_resume });
    }
}

pub fn is_healthy_in(deployment: &Deployment, alloc: &Allocation) -> bool {
    alloc.deployment_id == deployment.id && alloc.deployment_status.healthy == Some(true)
}

/// Describes a running but unhealthy allocation as if it had failed when it was found unhealthy, so
/// that it is replaced in the same way.
pub fn unhealthy_as_termination(alloc: &Allocation) -> Option<Termination> {
    let found_unhealthy_at = alloc
        .deployment_status
        .timestamp
        .filter(|_| alloc.deployment_status.healthy == Some(false));
    found_unhealthy_at.map(|at| Termination::of(alloc, at))
}

/// When the group's `reschedule` policy replaces this allocation, and the delay that it applies.
pub fn replacement_due(group: &TaskGroup, termination: &Termination) -> Option<(Time, Nanos)> {
    // A variable that it read has changed, which may be the cure.
    let has_new_inputs = termination.inputs.as_ref().is_some_and(|it| it.is_outdated)
        && termination.status.has_ended();
    if has_new_inputs || termination.is_forced {
        return Some((termination.at, Nanos::ZERO));
    }
    let delay = termination.history.next_delay(&group.reschedule(), termination.at)?;
    Some((termination.at + delay, delay))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use crate::agent::control::scheduler::Scheduler;
    use crate::agent::control::state::{Command, Registration, State};
    use crate::model::{Job, Time};

    #[test]
    fn a_stored_job_with_billions_of_canaries_gets_one_for_each_allocation() {
        let capacity = json!({"CpuMhz": 9_000, "MemoryMb": 9_000, "DiskMb": 9_000});
        let node = json!({"ID": "n", "NodePool": "default", "Capacity": capacity,
            "Drivers": {"raw_exec": {"Healthy": true}}});
        let mut state = State::default();
        state.apply(Command::PutNode(serde_json::from_value(node).unwrap()), Time(1)).unwrap();
        for version in ["1", "2"] {
            let task = json!({"Name": "t", "Driver": "raw_exec", "Env": {"V": version}});
            let group = json!({"Name": "g", "Count": 2, "Tasks": [task]});
            let job = json!({"ID": "web", "Update": {"Canary": u32::MAX}, "TaskGroups": [group]});
            let mut job: Job = serde_json::from_value(job).unwrap();
            job.canonicalize();
            let (job, eval) = (Arc::new(job), Default::default());
            let it = Registration { job, stopped: false, expect_index: None, force: false, eval };
            state.apply(Command::Register(it), Time(1)).unwrap();
            let decisions = Scheduler::default().round(&state, Time(1), state.index()).unwrap();
            state.apply(decisions, Time(1)).unwrap();
        }
        assert_eq!(state.allocs().filter(|it| it.deployment_status.canary).count(), 2);
    }
}
