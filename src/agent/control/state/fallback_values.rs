//! `auto_revert` for variables. The value that a job was healthy with is kept until the job has been
//! healthy with the new one, and is put back if an allocation fails first.

use std::collections::BTreeSet;

use super::tables::{FallbackValue, State};
use crate::api::{EventKind, LoggedEvent};
use crate::model::{
    AllocId, Allocation, ClientStatus, InputStatus, JobKey, Readiness, Reversion, Time, Variable,
    short_id,
};

fn inputs_with<'a>(alloc: &'a Allocation, path: &str) -> Option<&'a InputStatus> {
    alloc.inputs.as_deref().filter(|it| it.variables.contains_key(path))
}

/// How the allocation has failed with the variable as it is now, before it was ever healthy with it.
fn failure_with(alloc: &Allocation, variable: &Variable) -> Option<String> {
    let inputs = inputs_with(alloc, &variable.path).filter(|_| alloc.is_wanted())?;
    let health = &alloc.deployment_status;
    let has_failed =
        inputs.is_changing && (alloc.client_status == ClientStatus::Failed || inputs.is_overdue);
    let has_failed_rollout =
        health.healthy == Some(false) && health.timestamp >= Some(variable.modify_time);
    let how = match () {
        () if inputs.variables[&variable.path] != variable.modify_index => return None,
        () if inputs.keeps_old_file => {
            "a template cannot be rendered from the new value".to_owned()
        }
        () if !has_failed && !has_failed_rollout => return None,
        () => (alloc.failure_summary().filter(|_| !alloc.is_up()))
            .unwrap_or_else(|| "it was not healthy by its healthy_deadline".to_owned()),
    };
    Some(format!(
        "{} failed with the new value (allocation {}): {how}",
        alloc.name,
        short_id(&alloc.id)
    ))
}

/// Whether the allocation is healthy with the variable as it is now.
fn has_proven(alloc: &Allocation, variable: &Variable) -> bool {
    inputs_with(alloc, &variable.path).is_some_and(|it| {
        it.variables[&variable.path] == variable.modify_index
            && !it.unread.contains(&variable.path)
            && it.readiness == Readiness::Healthy
            && !it.is_in_flux()
    })
}

impl State {
    /// Call this before the variable is written. A value that is itself unproven is no fallback.
    pub(super) fn keep_fallback(&mut self, namespace: &str, path: &str) {
        let is_record = path.starts_with(Variable::RESERVED_PREFIX);
        let Some(variable) = self.variable(namespace, path).filter(|_| !is_record).cloned() else {
            return;
        };
        let reverts = |it: &Allocation| {
            self.group_of(it).and_then(|it| it.update()).is_some_and(|it| it.auto_revert)
        };
        let readers = Vec::from_iter(
            self.readers_of(namespace, path).filter(|it| it.is_live() && reverts(it)),
        );
        if readers.iter().any(|it| variable.reverted.is_some() || has_proven(it, &variable)) {
            let (key, mut jobs) = (
                (namespace.to_owned(), path.to_owned()),
                BTreeSet::from_iter(readers.iter().map(|it| it.job_key())),
            );
            jobs.extend(self.fallback_values.remove(&key).into_iter().flat_map(|it| it.jobs));
            self.fallback_values.insert(key, FallbackValue { variable, jobs });
        }
    }

    /// The variables that the job has yet to be healthy with, also while none of its allocations runs.
    pub fn unproven_variables(&self, job: &JobKey) -> impl Iterator<Item = &String> {
        self.fallback_values.iter().filter(|(_, it)| it.jobs.contains(job)).map(|(key, _)| &key.1)
    }

    /// Whether any variable is unproven, or has been reverted.
    pub fn has_variables_in_doubt(&self) -> bool {
        !self.fallback_values.is_empty() || self.derived.variables.reverted > 0
    }

    /// It is part of the report that tells of the failure, so no client sees the one without the other.
    pub(super) fn revert_failed_values(&mut self, id: &AllocId, at: Time) {
        let Some(alloc) = self.alloc(id).filter(|_| !self.fallback_values.is_empty()).cloned()
        else {
            return;
        };
        let job = alloc.job_key();
        let watched = self.fallback_values.iter().filter(|(_, it)| it.jobs.contains(&job));
        let failed = watched.filter_map(|(key, _)| {
            let variable = self.variables.get(key).filter(|it| it.reverted.is_none())?;
            let cause = failure_with(&alloc, variable)?;
            Some((key.clone(), Reversion { from_index: variable.modify_index, cause }))
        });
        for (key, reversion) in Vec::from_iter(failed) {
            // It is kept, because the next value may come before the job has recovered.
            let variable = self.fallback_values[&key].variable.clone();
            self.log(LoggedEvent::of_job(
                at,
                EventKind::Rollout,
                &job,
                &reversion.describe(&key.1),
            ));
            self.store_variable(Variable { reverted: Some(reversion), ..variable }, at);
        }
    }

    /// An old secret is kept no longer than it may be needed.
    pub(super) fn drop_proven_fallbacks(&mut self) {
        let mut all = std::mem::take(&mut self.fallback_values);
        all.retain(|key, fallback| {
            let Some(variable) = self.variables.get(key) else { return false };
            fallback.jobs.iter().any(|job| self.may_yet_fail(job, variable))
        });
        self.fallback_values = all;
    }

    fn may_yet_fail(&self, job: &JobKey, variable: &Variable) -> bool {
        let Some(entry) = self.job(job).filter(|it| !it.current.stopped) else { return false };
        let is_unproven = |alloc: &Allocation| match inputs_with(alloc, &variable.path) {
            Some(_) => !has_proven(alloc, variable),
            // It has templates, and has yet to say what they read.
            None => alloc.granted_turn.is_some() && !alloc.has_run(),
        };
        let mut awaited = entry.terminations.values().filter(|it| {
            !it.was_prefetching
                && (it.status == ClientStatus::Lost
                    || it.inputs.as_ref().is_some_and(|it| it.is_outdated))
        });
        entry.deployment().is_some_and(|it| it.is_active())
            || awaited.next().is_some()
            || self.allocs_of(entry).any(|it| it.is_live() && is_unproven(it))
    }
}
