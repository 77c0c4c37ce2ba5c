//! The rules of `rollback --to COMMIT`: what it leaves alone, what it holds, and when a hold ends.
//!
//! A hold names what the source asked for before the rollback. A pass that asks for the same is blocked,
//! and one that asks for anything else ends the hold.

use std::collections::{BTreeMap, BTreeSet};

use super::block_reason::BlockReason;
use super::intent::{Intent, Scope};
use super::needs::may_read;
use super::observed::Observed;
use super::options::PlanOptions;
use super::step::{Action, Cause, Step};
use crate::api::record::SourceRollback;
use crate::model::{ResourceKey, ResourceKind};

pub struct RollbackRules<'a> {
    pub intent: &'a Intent,
    pub observed: &'a Observed,
    pub options: &'a PlanOptions,
}

impl RollbackRules<'_> {
    /// Blocks the steps that must not be made, and returns the holds that are in force afterwards.
    pub fn apply(
        &self,
        steps: &mut [Step],
        is_selected: impl Fn(&Step) -> bool,
    ) -> Option<SourceRollback> {
        let before = self.observed.newest_source().and_then(|it| it.state.rollback.clone());
        if self.options.is_rollback {
            let holds = self.holds_for(steps, before.unwrap_or_default());
            steps.iter_mut().for_each(|step| self.spare(step));
            return holds.unless_empty();
        }
        let mut holds = before.filter(|_| self.intent.scope != Scope::Destroy)?;
        self.end_holds(&mut holds, &Vec::from_iter(steps.iter().filter(|it| is_selected(it))));
        for step in steps.iter_mut().filter(|it| it.acts() && !is_foreign(it)) {
            if holds.has_left(&step.key, step.hash.as_deref()) {
                let owner = (step.key.kind != ResourceKind::Job)
                    .then(|| self.options.redactor.redact(&self.intent.owner));
                step.blocked_by =
                    Some(BlockReason::RolledBack { commit: holds.commit.clone(), owner });
            }
        }
        holds.unless_empty()
    }

    fn holds_for(&self, steps: &[Step], mut holds: SourceRollback) -> SourceRollback {
        holds.commit = self.intent.revision().unwrap_or_default();
        let waiting = self.observed.newest_source().into_iter().flat_map(|it| &it.waiting);
        let waiting = BTreeMap::from_iter(waiting.map(|it| (&it.resource, it.hash.as_deref())));
        let targets =
            BTreeMap::from_iter(steps.iter().map(|step| (&step.key, step.hash.as_deref())));
        for &key in BTreeSet::from_iter(targets.keys().chain(waiting.keys())) {
            let target = targets.get(key).copied().flatten();
            let asked =
                waiting.get(key).copied().unwrap_or_else(|| self.observed.recorded_hash(key));
            if holds.has_left(key, target) {
                holds.release(key);
            } else if !holds.covers(key) && asked != target {
                holds.hold(key, asked);
            }
        }
        holds
    }

    /// A rollback runs no batch job unasked, keeps the record of one that has ended, and gives up no job.
    fn spare(&self, step: &mut Step) {
        let Some((job, change)) = step.key.as_job().zip(step.job_mut()) else { return };
        let runs_once = change.runs_once;
        let is_idle = !self.observed.is_active(&job) && !self.observed.is_only_queued(&job);
        match step.action {
            _ if is_foreign(step) => {}
            _ if runs_once && step.submits() && !self.options.retry.contains(&job) => {
                step.blocked_by = Some(BlockReason::NotRunAgain);
            }
            Action::Remove if !(runs_once && is_idle) => {}
            Action::Remove | Action::Release => {
                step.action = Action::UpdateRecord;
                step.job_mut().into_iter().for_each(|it| it.record.opening = None);
            }
            _ => {}
        }
    }

    fn end_holds(&self, holds: &mut SourceRollback, steps: &[&Step]) {
        for step in steps {
            let is_asked = step.key.as_job().is_some_and(|job| self.options.retry.contains(&job));
            if is_asked || !holds.has_left(&step.key, step.hash.as_deref()) {
                holds.release(&step.key);
            }
        }
        // A job that moves on needs the secrets of its own commit.
        let moves_on = |step: &&&Step| {
            step.submits()
                && step.cause == Cause::Source
                && step.blocked_by.is_none()
                && !holds.covers(&step.key)
        };
        let jobs = Vec::from_iter(
            steps
                .iter()
                .filter(moves_on)
                .filter_map(|it| Some((&it.key, self.intent.jobs.get(&it.key.as_job()?)?))),
        );
        let is_read = |variable: &&ResourceKey| {
            jobs.iter().any(|(key, it)| may_read(key, Some(&it.job), variable))
        };
        let variables =
            steps.iter().filter(|it| it.key.kind == ResourceKind::Variable && it.hash.is_some());
        variables.map(|it| &it.key).filter(is_read).for_each(|variable| holds.release(variable));
    }
}

fn is_foreign(step: &Step) -> bool {
    matches!(
        step.blocked_by,
        Some(BlockReason::NoOwner | BlockReason::OtherOwner(_) | BlockReason::UnreadableRecord(_))
    )
}
