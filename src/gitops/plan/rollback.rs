//! The rules of `rollback --to COMMIT`: what it leaves alone, what it holds, and when a hold ends.
//!
//! A hold names what the source asked for before the rollback. A pass that asks for the same is blocked,
//! and one that asks for anything else ends the hold.

use std::collections::{BTreeMap, BTreeSet};

use super::block_reason::BlockReason;
use super::intent::{Intent, Scope};
use super::needs::may_use;
use super::observed::Observed;
use super::options::PlanOptions;
use super::shell::shell_quote;
use super::step::{Action, Cause, Step};
use crate::api::record::{SourceRollback, Waiting};
use crate::model::{JobKey, ResourceKey, ResourceKind};

pub struct RollbackRules<'a> {
    pub intent: &'a Intent,
    pub observed: &'a Observed,
    pub options: &'a PlanOptions,
}

/// The holds that are in force after a plan.
#[derive(Default)]
pub struct Holds {
    pub rollback: Option<SourceRollback>,
    /// What the source still asks for, if the plan is a rollback. Any other plan finds that out itself.
    pub waiting: Option<Vec<Waiting>>,
    /// The plan ends some hold.
    pub are_fewer: bool,
}

impl RollbackRules<'_> {
    /// Blocks or drops the steps that must not be made.
    pub fn apply(
        &self,
        steps: &mut [Step],
        is_selected: impl Fn(&Step) -> bool,
        warnings: &mut Vec<String>,
    ) -> Holds {
        let before = self.observed.newest_source().and_then(|it| it.state.rollback.clone());
        if self.options.is_rollback {
            let holds = self.holds_for(steps, before.unwrap_or_default());
            steps
                .iter_mut()
                .filter(|it| !is_foreign(it))
                .for_each(|step| self.spare(step, warnings));
            return holds;
        }
        let Some(mut holds) = before.filter(|_| self.intent.scope != Scope::Destroy) else {
            return Holds::default();
        };
        let count = holds.held_count();
        self.end_holds(&mut holds, steps, is_selected);
        for step in steps.iter_mut().filter(|it| it.acts() && !is_foreign(it)) {
            if holds.has_left(&step.key, step.hash.as_deref()) {
                step.blocked_by = Some(self.reason(&step.key, &holds));
            }
        }
        Holds {
            are_fewer: holds.held_count() < count,
            rollback: holds.unless_empty(),
            waiting: None,
        }
    }

    fn reason(&self, key: &ResourceKey, holds: &SourceRollback) -> BlockReason {
        let owner = (key.kind != ResourceKind::Job)
            .then(|| self.options.redactor.redact(&self.intent.owner));
        BlockReason::RolledBack { commit: holds.commit.clone(), owner }
    }

    fn holds_for(&self, steps: &[Step], mut holds: SourceRollback) -> Holds {
        holds.commit = self.intent.revision().unwrap_or_default();
        let listed = self.observed.newest_source().into_iter().flat_map(|it| &it.waiting);
        let mut waiting = BTreeMap::from_iter(listed.clone().map(|it| (&it.resource, it.clone())));
        let targets =
            BTreeMap::from_iter(steps.iter().map(|step| (&step.key, step.hash.as_deref())));
        for key in BTreeSet::from_iter(targets.keys().copied().chain(listed.map(|it| &it.resource)))
        {
            let target = targets.get(key).copied().flatten();
            let recorded = || self.observed.recorded_hash(key).map(str::to_owned);
            let asked = waiting.get(key).map_or_else(recorded, |it| it.hash.clone());
            if holds.has_left(key, target) {
                holds.release(key);
            } else if !holds.covers(key) && asked.as_deref() != target {
                holds.hold(key, asked.as_deref());
            }
            if holds.has_left(key, asked.as_deref()) {
                let why = self.options.redactor.redact_for_record(self.reason(key, &holds));
                waiting.insert(key, Waiting { resource: key.clone(), hash: asked, why });
            }
        }
        Holds {
            rollback: holds.unless_empty(),
            waiting: Some(waiting.into_values().collect()),
            are_fewer: false,
        }
    }

    /// A rollback runs no batch job unasked, keeps the record of one that has ended, gives up no job, and
    /// deletes nothing but jobs, since a job that it keeps may need the rest.
    fn spare(&self, step: &mut Step, warnings: &mut Vec<String>) {
        let batch_job = step.key.as_job().filter(|_| step.job().is_some_and(|it| it.runs_once));
        let is_idle =
            |job: &JobKey| !self.observed.is_active(job) && !self.observed.is_only_queued(job);
        match (step.action, batch_job) {
            (_, Some(job)) if step.submits() && !self.options.retry.contains(&job) => {
                let name = shell_quote(&job.to_string());
                warnings.push(format!(
                    "{job} is not run, because a rollback runs no batch job; --retry {name} runs it"
                ));
            }
            (Action::Remove, Some(job)) if is_idle(&job) => {}
            (Action::Remove, _) if step.key.kind != ResourceKind::Job => {}
            (Action::Release, _) => {}
            _ => return,
        }
        step.spare();
    }

    fn end_holds(
        &self,
        holds: &mut SourceRollback,
        steps: &[Step],
        is_selected: impl Fn(&Step) -> bool,
    ) {
        // Edits that are not committed are applied, but the commit under them stays held.
        let is_committed = self.intent.commit.as_ref().is_none_or(|it| !it.dirty);
        for step in steps.iter().filter(|it| is_selected(it)) {
            let is_asked = step.key.as_job().is_some_and(|job| self.options.retry.contains(&job));
            if is_asked || (is_committed && !holds.has_left(&step.key, step.hash.as_deref())) {
                holds.release(&step.key);
            }
        }
        // A job that moves on needs the secrets and volumes of its own commit, and takes the place of its old name.
        let moves_on = |step: &&Step| {
            is_selected(step)
                && step.submits()
                && step.cause == Cause::Source
                && step.blocked_by.is_none()
                && !holds.has_left(&step.key, step.hash.as_deref())
        };
        let jobs = Vec::from_iter(
            steps
                .iter()
                .filter(moves_on)
                .filter_map(|it| Some((&it.key, self.intent.jobs.get(&it.key.as_job()?)?))),
        );
        let is_read = |variable: &&ResourceKey| {
            jobs.iter().any(|(key, it)| may_use(key, Some(&it.job), variable))
        };
        let variables =
            steps.iter().filter(|it| it.key.kind != ResourceKind::Job && it.hash.is_some());
        variables.map(|it| &it.key).filter(is_read).for_each(|variable| holds.release(variable));
        for step in steps.iter().filter(|it| it.action == Action::Remove) {
            let Some(old) = step.key.as_job() else { continue };
            if self
                .intent
                .namesakes_of(&old, &step.file)
                .any(|(new, _)| jobs.iter().any(|it| *it.0 == new.into()))
            {
                holds.release(&step.key);
            }
        }
    }
}

fn is_foreign(step: &Step) -> bool {
    matches!(
        step.blocked_by,
        Some(BlockReason::NoOwner | BlockReason::OtherOwner(_) | BlockReason::UnreadableRecord(_))
    )
}
