//! Applies a command to the state. The commands about jobs and variables are handled here; those
//! about nodes, reports and decisions have files of their own.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::job_entry::VERSIONS_KEPT;
use super::{
    AccessCommand, Applied, ApplyResult, Command, JobEntry, JobVersion, Registration, Rejection,
    Slot, State, Topic,
};
use crate::model::{
    AllocId, Allocation, Deployment, DeploymentId, EvalId, Job, JobKey, Time, Variable,
};

impl State {
    /// Applies one command. A rejected command changes nothing, not even the index.
    pub fn apply(&mut self, command: Command, at: Time) -> ApplyResult {
        self.derived.changed_topics.clear();
        self.index += 1;
        match self.apply_command(command, at) {
            Ok(()) => {
                self.drop_proven_fallbacks();
                self.note_changed_tables();
                self.latest_time = at;
                Ok(Applied { index: self.index })
            }
            Err(rejection) => {
                self.index -= 1;
                Err(rejection)
            }
        }
    }

    fn apply_command(&mut self, command: Command, at: Time) -> Result<(), Rejection> {
        match command {
            Command::Register(registration) => self.register(registration, at)?,
            Command::Deregister { job, purge, eval } => self.deregister(&job, purge, eval, at)?,
            Command::Launch { child, eval } => self.launch(child, eval, at)?,
            Command::Promote { job, deployment } => {
                if !self.active_deployment(&job, &deployment)?.canaries_are_ready() {
                    return Err(Rejection::invalid(
                        "the rollout has no canaries, or not all are healthy yet",
                    ));
                }
                self.promote(&job, at);
            }
            Command::Abandon { job, deployment } => {
                self.active_deployment(&job, &deployment)?;
                self.edit_job(&job, |entry| entry.abandoned = Some(deployment));
            }

            Command::StopAlloc { alloc, eval } => {
                let job = self.live_alloc(&alloc)?.job_key();
                self.stop(&alloc, "it was stopped by hand".to_owned(), at);
                self.create_evaluation(&job, eval, "alloc-stop", at);
            }
            Command::ForceReschedule { job, eval } => self.force_reschedule(&job, eval, at)?,
            Command::PutNode(node) => self.put_node(Arc::unwrap_or_clone(node), at)?,
            Command::SetNodeStatus { node, status } => self.set_node_status(&node, status, at)?,
            Command::SetNodeDrain { node, drain } => self.set_node_drain(&node, drain, at)?,
            Command::SetNodeEligibility { node, eligible } => {
                self.edit_node(&node, at, |node| node.ineligible = !eligible)?
            }
            Command::RemoveNode { node } => self.remove_node(&node, at)?,
            Command::Access(command) => self.apply_access(command, at)?,
            Command::Report(reports) => {
                reports.into_iter().for_each(|report| self.apply_report(report, at))
            }
            Command::Decide { based_on, jobs } => {
                if based_on + 1 != self.index {
                    return Err(Rejection::Stale);
                }
                for (job, decisions) in jobs {
                    decisions
                        .into_iter()
                        .for_each(|decision| self.apply_decision(&job, decision, at));
                }
            }
            Command::Collect { allocs, jobs } => self.collect(&allocs, &jobs),
            Command::PutVariable { variable, expect_index } => {
                self.put_variable(variable, expect_index, at)?
            }
            Command::DeleteVariable { namespace, path, expect_index } => {
                self.check_variable(&namespace, &path, expect_index)?;
                self.note_changed_variable(&namespace, &path);
                let key = (namespace, path);
                self.variables.remove(&key).inspect(|it| self.derived.variables.unlink(it));
                self.fallback_values.remove(&key);
            }
            Command::RaiseProtocolLevel { level } => self.raise_protocol_level(level),
            Command::DeleteDisks { job } => self.delete_disks_of_stopped_job(&job)?,
            Command::StraysEnded { node } => self.stop_awaiting_strays(&node),
            Command::ShiftDeadlines { by } => self.shift_deadlines(by),
            Command::PutVolume { volume, expect_index } => {
                self.put_volume(*volume, expect_index)?
            }
            Command::ReleaseVolume { namespace, name, node, new_id } => {
                match self.volume(&namespace, &name).cloned() {
                    Some(volume) => self.release_volume(volume, new_id, at)?,
                    None => self.release_claims(&name, node.as_ref(), at)?,
                }
            }
            Command::DeleteVolume { id } => self.delete_volume(&id)?,
            Command::ReportVolumes { node, reports } => {
                reports.into_iter().for_each(|it| self.apply_volume_report(&node, it, at))
            }
        }
        Ok(())
    }

    fn apply_access(&mut self, command: AccessCommand, at: Time) -> Result<(), Rejection> {
        let version = self.access.version();
        let removes = matches!(command, AccessCommand::Forget(_) | AccessCommand::Found(_));
        self.access.apply(command, at)?;
        if removes {
            self.note_change(Topic::Departures);
        }
        if self.access.version() != version {
            self.note_change(Topic::Machines);
        }
        Ok(())
    }

    fn register(&mut self, registration: Registration, at: Time) -> Result<(), Rejection> {
        let Registration { job, stopped, expect_index, force, eval } = registration;
        let key = job.key();
        let current = self.job(&key).map(|entry| &entry.current);
        let found = current.map(|version| version.index);
        if let Some(expected) = expect_index.filter(|&expected| expected != found.unwrap_or(0)) {
            return Err(Rejection::JobConflict { expected, found });
        }
        if current.is_some_and(|current| !current.stopped && !current.job.has_type_of(&job)) {
            return Err(Rejection::invalid(
                "cannot update job from one type to another, or to or from periodic or \
                 parameterized; remove it first",
            ));
        }
        if force || current.is_none_or(|current| current.job != job || current.stopped != stopped) {
            self.add_version(job, stopped, at);
        }
        self.create_evaluation(&key, eval, "job-register", at);
        Ok(())
    }

    pub(super) fn deregister(
        &mut self,
        key: &JobKey,
        purge: bool,
        eval: EvalId,
        at: Time,
    ) -> Result<(), Rejection> {
        let current = &self.job(key).ok_or_else(|| Rejection::not_found("job"))?.current;
        if !current.stopped {
            self.add_version(current.job.clone(), true, at);
        }
        self.edit_job(key, |entry| entry.purged = purge);
        if purge {
            self.delete_disks(key);
            self.job_deletion_index = self.index;
        }
        self.create_evaluation(key, eval, "job-deregister", at);
        Ok(())
    }

    pub(super) fn launch(
        &mut self,
        child: Arc<Job>,
        eval: EvalId,
        at: Time,
    ) -> Result<(), Rejection> {
        let key = child.key();
        if self.job(&key).is_some() {
            return Err(Rejection::invalid(&format!("{key} has been launched already")));
        }
        if self.is_past_first_level() {
            self.check_launch(&child)?;
            let parent = JobKey::new(child.namespace(), child.parent_id().unwrap_or_default());
            if self.jobs[&parent].current.job.periodic.is_some() {
                self.edit_job(&parent, |entry| entry.last_launch = Some(at));
            }
        }
        self.add_version(child, false, at);
        self.create_evaluation(&key, eval, "job-register", at);
        Ok(())
    }

    fn check_launch(&self, child: &Job) -> Result<(), Rejection> {
        let parent = JobKey::new(child.namespace(), child.parent_id().unwrap_or_default());
        if self.job(&parent).is_none_or(|entry| entry.current.stopped) {
            return Err(Rejection::invalid(&format!("job {parent} is stopped")));
        }
        // A launch of a dispatched periodic job has its parent's token, and is no dispatch itself.
        let is_dispatch = self.jobs[&parent].current.job.dispatch_idempotency_token.is_none();
        let token = child.dispatch_idempotency_token.as_deref().filter(|_| is_dispatch);
        match token.and_then(|token| self.dispatched_with(&parent, token)) {
            Some(earlier) => Err(Rejection::invalid(&format!(
                "{earlier} was dispatched with the same idempotency token"
            ))),
            None => Ok(()),
        }
    }

    /// The id of the child that was dispatched with this idempotency token.
    pub fn dispatched_with(&self, parent: &JobKey, token: &str) -> Option<String> {
        let mut children = self.children(parent).map(|child| &child.current.job);
        let found = children.find(|it| it.dispatch_idempotency_token.as_deref() == Some(token));
        found.map(|child| child.id.clone())
    }

    fn force_reschedule(&mut self, key: &JobKey, eval: EvalId, at: Time) -> Result<(), Rejection> {
        if self.job(key).ok_or_else(|| Rejection::not_found("job"))?.current.job.kind().is_batch() {
            return Err(Rejection::invalid(
                "a batch job cannot be rescheduled by force; run it again instead",
            ));
        }
        self.edit_job(key, |entry| {
            entry.terminations.values_mut().for_each(|it| it.is_forced = true)
        });
        self.create_evaluation(key, eval, "job-register", at);
        Ok(())
    }

    pub(super) fn create_evaluation(
        &mut self,
        key: &JobKey,
        eval: EvalId,
        trigger: &str,
        at: Time,
    ) {
        let index = self.index;
        self.edit_job(key, |entry| {
            entry.add_evaluation(eval, trigger, index, at);
        });
    }

    pub(super) fn add_version(&mut self, job: Arc<Job>, stopped: bool, at: Time) {
        let key = job.key();
        let mut version =
            JobVersion { job, number: 0, index: self.index, submitted: at, stopped, stable: false };
        let Some(entry) = self.jobs.get(&key) else {
            self.jobs.insert(key.clone(), JobEntry::new(version).into());
            self.note_change(Topic::Job(key.clone()));
            self.edit_job(&key, |_| ());
            return;
        };
        let in_use = self.allocs_of(entry).map(|alloc| alloc.spec_index).collect();
        self.edit_job(&key, |entry| {
            if std::mem::take(&mut entry.purged) {
                entry.create_index = version.index;
            } else {
                version.number = entry.current.number + 1;
            }
            entry.earlier.push(std::mem::replace(&mut entry.current, version));
            entry.terminations.clear();
            entry.finished = None;
            entry.trim_versions(in_use);
        });
    }

    fn active_deployment(&self, key: &JobKey, id: &DeploymentId) -> Result<&Deployment, Rejection> {
        let current = self.job(key).ok_or_else(|| Rejection::not_found("job"))?.deployment();
        current.filter(|deployment| deployment.id == *id && deployment.is_active()).ok_or_else(
            || Rejection::invalid("can't change a terminal deployment: the rollout has ended"),
        )
    }

    /// Promotes the canaries into their numbered slots. The scheduler then stops the old
    /// allocations in those slots. Where a slot has sticky data, its canary only stands in until the
    /// rollout has replaced the old allocation.
    pub(super) fn promote(&mut self, key: &JobKey, at: Time) {
        self.edit_deployment(key, at, |deployment| {
            deployment.status_description = "Deployment is running".to_owned();
            for group in deployment.task_groups.values_mut() {
                group.promoted = group.desired_canaries > 0;
                group.made_progress(at);
            }
        });
        self.edit_job(key, |entry| {
            entry.terminations.retain(|(_, slot), _| !matches!(slot, Slot::Canary(_)))
        });
        let Some(entry) = self.jobs.get(key) else { return };
        let canaries: Vec<_> = self
            .allocs_of(entry)
            .filter(|alloc| {
                alloc.deployment_status.canary && alloc.spec_index == entry.current.index
            })
            .filter(|alloc| alloc.is_live())
            .map(|alloc| (Allocation::clone(alloc), entry.has_data_for(alloc)))
            .collect();
        for (mut alloc, stands_in) in canaries {
            if stands_in {
                self.withdraw_health(&alloc, at);
                alloc.deployment_id = DeploymentId::default();
            } else {
                alloc.deployment_status.canary = false;
                self.attach_disk(&mut alloc);
            }
            self.mark_assignment_changed(&alloc.node_id);
            self.put_alloc(alloc, at);
        }
    }

    /// Changes the job's latest deployment.
    pub(super) fn edit_deployment(
        &mut self,
        key: &JobKey,
        at: Time,
        edit: impl FnOnce(&mut Deployment),
    ) {
        let index = self.index;
        self.edit_job(key, |entry| {
            if let Some(deployment) = entry.deployments.last_mut() {
                edit(deployment);
                deployment.modify_index = index;
                deployment.modify_time = at;
            }
        });
    }

    /// Edits an allocation and marks its node's assignment as changed, so that the node sees it.
    pub(super) fn edit_alloc_and_notify(
        &mut self,
        id: &AllocId,
        at: Time,
        edit: impl FnOnce(&mut Allocation),
    ) {
        if let Some(mut alloc) = self.allocs.get(id).map(|alloc| Allocation::clone(alloc)) {
            edit(&mut alloc);
            self.mark_assignment_changed(&alloc.node_id);
            self.put_alloc(alloc, at);
        }
    }

    fn live_alloc(&self, id: &AllocId) -> Result<&Allocation, Rejection> {
        let alloc = self.alloc(id).ok_or_else(|| Rejection::not_found("alloc"))?;
        alloc
            .is_live()
            .then_some(&**alloc)
            .ok_or_else(|| Rejection::invalid("the allocation is not running"))
    }

    fn collect(&mut self, allocs: &[AllocId], jobs: &[JobKey]) {
        let mut affected_jobs = BTreeSet::new();
        for id in allocs {
            if let Some(alloc) = self.alloc(id).filter(|alloc| alloc.has_ended()) {
                affected_jobs.insert(alloc.job_key());
                self.remove_alloc(id);
            }
        }
        for key in &affected_jobs {
            if let Some(entry) =
                self.entry(key).filter(|entry| entry.earlier.len() >= VERSIONS_KEPT)
            {
                let in_use = self.allocs_of(entry).map(|alloc| alloc.spec_index).collect();
                self.edit_job(key, |entry| entry.trim_versions(in_use));
            }
        }
        for key in jobs {
            let finished = self.jobs.get(key).filter(|entry| entry.finished.is_some());
            if let Some(entry) = finished.filter(|entry| !entry.is_kept_for_its_disks()) {
                entry.allocs.clone().iter().for_each(|id| self.remove_alloc(id));
                self.remove_job(key);
            }
        }
    }

    fn put_variable(
        &mut self,
        variable: Variable,
        expect_index: Option<u64>,
        at: Time,
    ) -> Result<(), Rejection> {
        self.check_variable(&variable.namespace, &variable.path, expect_index)?;
        self.keep_fallback(&variable.namespace, &variable.path);
        self.store_variable(variable, at);
        Ok(())
    }

    pub(super) fn store_variable(&mut self, mut variable: Variable, at: Time) {
        let before = self.variable(&variable.namespace, &variable.path);
        (variable.create_index, variable.create_time) =
            before.map_or((self.index, at), |before| (before.create_index, before.create_time));
        (variable.modify_index, variable.modify_time) = (self.index, at);
        let (namespace, path) = (variable.namespace.clone(), variable.path.clone());
        let key = (namespace.clone(), path.clone());
        self.variables.get(&key).inspect(|it| self.derived.variables.unlink(it));
        self.derived.variables.link(&variable);
        self.variables.insert(key, variable.into());
        self.note_changed_variable(&namespace, &path);
        self.mark_readers_outdated(&namespace, &path, at);
    }

    fn check_variable(
        &self,
        namespace: &str,
        path: &str,
        expect_index: Option<u64>,
    ) -> Result<(), Rejection> {
        let current = self.variable(namespace, path);
        if expect_index.is_some_and(|expected| expected != current.map_or(0, |it| it.modify_index))
        {
            return Err(Rejection::VariableConflict(Box::new(
                current.cloned().unwrap_or_default(),
            )));
        }
        Ok(())
    }
}
