//! The one pass of guards over all steps, whatever their kind. Some guards refuse the whole plan,
//! which then writes nothing. The others block single steps.

use super::block_reason::BlockReason;
use super::intent::{Intent, Scope};
use super::lineage::Lineage;
use super::namesake::{Evidence, Namesake};
use super::observed::Observed;
use super::options::PlanOptions;
use super::planted::Fault;
use super::previews;
use super::step::{Action, Cause, Change, Step};
use crate::api::record::{JobPhase, JobTransition};
use crate::model::{DeployWindow, ResourceKind};

pub struct Guards<'a> {
    pub intent: &'a Intent,
    pub observed: &'a Observed,
    pub options: &'a PlanOptions,
    /// The plan ends a hold of a rollback, which is a change like any other.
    pub ends_holds: bool,
}

/// How much of a plan the guards let through.
#[derive(Clone, Copy, PartialEq)]
pub enum Clearance {
    Cleared,
    /// The plan writes nothing, not even to a record.
    Refused,
    /// Another run may have applied a commit that the watcher has not read.
    Stale {
        is_whole_source: bool,
    },
}

impl Guards<'_> {
    /// `steps` covers the whole source. Those that the user has not selected are blocked later.
    pub fn apply(&self, steps: &mut [Step], is_selected: impl Fn(&Step) -> bool) -> Clearance {
        let is_closed = !self.options.ignore_windows
            && !DeployWindow::allow(&self.intent.windows, self.options.now);
        let mass_removal =
            self.mass_removal(steps, &|_| true).filter(|_| !self.options.force_prune);
        if self.intent.scope == Scope::SomeJobs && mass_removal.is_some() {
            steps.iter_mut().for_each(mark_provisional);
        }
        let mass_removal = match self.intent.scope {
            Scope::Destroy => None,
            Scope::WholeSource => mass_removal,
            Scope::SomeJobs => mass_removal.and_then(|_| self.mass_removal(steps, &is_selected)),
        };
        let lacking = self.lacking_commit();
        let is_older = matches!(lacking, Some(BlockReason::OlderCommit { .. }));
        let would_undo = self.ends_holds
            || steps.iter().any(|it| (it.acts() || it.changes_settings()) && is_selected(it));
        let refusal = previews::refusal(self.intent, self.observed, self.options)
            .or_else(|| self.namesake(steps))
            .or(lacking.clone().filter(|_| is_older || would_undo))
            .or_else(|| self.other_namespace(steps))
            .or(mass_removal);
        // A job may be the same in every field, and is still not this source's to keep.
        if matches!(
            refusal,
            Some(
                BlockReason::Namesake { .. }
                    | BlockReason::NamespaceInUse { .. }
                    | BlockReason::TooManyPreviews { .. }
            )
        ) {
            let unchanged = steps.iter_mut().filter(|it| it.hash.is_some() && !it.acts());
            unchanged.for_each(|step| step.action = Action::Adopt);
        }
        // A change of settings alone is refused too, and is then shown like any other change.
        let is_held_back = lacking.is_some() || refusal.is_some();
        for step in steps.iter_mut().filter(|it| is_held_back && it.changes_settings()) {
            if step.is_bookkeeping() {
                step.action = Action::Update;
            }
        }
        let is_stale = self.is_source_stale();
        let mut clearance = match () {
            () if is_stale => Clearance::Stale { is_whole_source: true },
            () if refusal.is_some() => Clearance::Refused,
            () => Clearance::Cleared,
        };
        for step in steps {
            let is_doubtful = is_stale || self.may_undo_later_work(step);
            if is_doubtful || refusal.is_some() || lacking.is_some() {
                step.drop_upkeep();
            }
            if is_doubtful && clearance == Clearance::Cleared {
                clearance = Clearance::Stale { is_whole_source: false };
            }
            let own = step.blocked_by.take();
            step.blocked_by = match own {
                _ if is_doubtful
                    && step.cause == Cause::Source
                    && !matches!(step.action, Action::Verify | Action::Await) =>
                {
                    Some(BlockReason::Deferred)
                }
                // Its remedy would hand production's job to a preview.
                _ if matches!(refusal, Some(BlockReason::NamespaceInUse { .. })) => refusal.clone(),
                Some(own @ (BlockReason::OtherOwner(_) | BlockReason::UnreadableRecord(_))) => {
                    Some(own)
                }
                own if Fault::RefusedPlanStillCreates.is_planted()
                    && step.action == Action::Create =>
                {
                    own
                }
                _ if refusal.is_some() && step.action != Action::Verify => refusal.clone(),
                _ if self.is_suspended(step) => Some(BlockReason::Suspended),
                own => own.or_else(|| self.unread(step)).or_else(|| self.pause(step, is_closed)),
            };
        }
        clearance
    }

    /// If it is not certain, a plan goes through that an unrelated source would hardly make.
    fn namesake(&self, steps: &[Step]) -> Option<BlockReason> {
        let Self { intent, options, .. } = self;
        let Namesake { place, evidence } = options
            .namesake
            .as_ref()
            .filter(|_| options.adopt_from.as_ref() != Some(&intent.owner))?;
        let owned = || steps.iter().filter(|it| it.seen_record_index() > 0);
        let is_kept =
            |step: &Step| step.hash.is_some() && !(step.acts() && step.cause == Cause::Source);
        let removes = owned().any(|it| {
            it.hash.is_none()
                && it.action != Action::DeleteRecord
                && it.job_record().is_none_or(|record| record.is_owned())
        });
        let is_doubtful = match evidence {
            Evidence::Certain => true,
            Evidence::OtherRemote => {
                removes || steps.iter().any(|it| it.hash.is_some() && !is_kept(it))
            }
            Evidence::Weak => removes || !owned().any(is_kept),
        };
        let (owner, place) =
            (options.redactor.redact(&intent.owner), options.redactor.redact(place));
        is_doubtful.then_some(BlockReason::Namesake { owner, place })
    }

    fn unread(&self, step: &Step) -> Option<BlockReason> {
        let is_removal = step.action == Action::Remove && self.intent.scope != Scope::Destroy;
        let Intent { unread, siblings, .. } = self.intent;
        let folder =
            is_removal.then(|| unread.as_ref().or_else(|| siblings.unread_naming(&step.key)))??;
        Some(BlockReason::Unread { folder: self.options.redactor.redact(folder) })
    }

    fn is_suspended(&self, step: &Step) -> bool {
        let is_left_alone = !step.is_bookkeeping() && step.action != Action::Adopt;
        is_left_alone
            && self.intent.scope != Scope::Destroy
            && step.job_record().is_some_and(|it| it.is_owned() && it.operator.suspended)
    }

    fn pause(&self, step: &Step, is_closed: bool) -> Option<BlockReason> {
        let PlanOptions { is_unattended, deferred, watch, .. } = self.options;
        let is_removal = matches!(step.action, Action::Remove | Action::Release);
        if *is_unattended && step.acts() && step.cause == Cause::Drift && !self.self_heals(step) {
            Some(BlockReason::NoSelfHeal)
        } else if is_closed && step.acts() {
            Some(if *is_unattended {
                BlockReason::OutsideWindow
            } else {
                BlockReason::WindowClosed
            })
        } else {
            let is_unconfirmed = is_removal && watch.as_ref().is_some_and(|it| !it.may_remove);
            (is_unconfirmed || deferred.get(&step.key) == Some(&step.attempt()))
                .then_some(BlockReason::Deferred)
        }
    }

    fn self_heals(&self, step: &Step) -> bool {
        match step.key.as_job() {
            Some(job) => self.intent.jobs.get(&job).is_none_or(|it| it.self_heal),
            None => {
                self.intent.variables.iter().all(|it| it.self_heal || it.key() != step.key)
                    && self
                        .intent
                        .volumes
                        .iter()
                        .all(|it| it.self_heal || it.volume.key() != step.key)
                    && self
                        .intent
                        .objects
                        .iter()
                        .all(|it| it.self_heal || it.object.key != step.key)
            }
        }
    }

    fn lacking_commit(&self) -> Option<BlockReason> {
        match self.options.lineage.clone() {
            _ if self.options.allow_older => None,
            Lineage::Older(applied) => Some(BlockReason::OlderCommit { applied }),
            Lineage::Diverged { applied, .. } => Some(BlockReason::LacksCommit { applied }),
            Lineage::Current | Lineage::Contains(_) => None,
        }
    }

    /// An environment variable is easily wrong, and must not make a source drop what it has in the
    /// namespace that it was applied to.
    fn other_namespace(&self, steps: &[Step]) -> Option<BlockReason> {
        let Self { intent, observed, options, .. } = self;
        let may_force = intent.scope == Scope::WholeSource;
        let is_unset = intent.scope == Scope::Destroy && intent.namespace.is_none();
        if (may_force && options.force_prune) || is_unset {
            return None;
        }
        let current = intent.default_namespace();
        let recorded = observed.newest_source();
        let is_left_behind = |step: &&Step| {
            let is_dropped = step.hash.is_none()
                && step.action != Action::DeleteRecord
                && step.job_record().is_none_or(|record| record.is_owned());
            let has_namesake = || {
                let mut namesakes =
                    steps.iter().filter(|it| it.hash.is_some() && it.file == step.file);
                namesakes.any(|it| it.key.name == step.key.name && it.key.namespace == current)
            };
            is_dropped
                && (!step.key.kind.is_object() || step.key.kind.holds_data())
                && step.key.namespace != current
                && recorded.map_or_else(has_namesake, |it| {
                    it.state.default_namespace == step.key.namespace
                })
        };
        let applied = options.redactor.redact(&steps.iter().find(is_left_behind)?.key.namespace);
        Some(BlockReason::OtherNamespace {
            applied,
            may_force,
            is_in_settings: intent.names_its_namespace,
        })
    }

    /// Refuses to remove every job, or more than `max_prune`, so that an empty or half-read source
    /// cannot take everything down. It counts records, so garbage collection cannot lift it.
    fn mass_removal(&self, steps: &[Step], counts: &dyn Fn(&Step) -> bool) -> Option<BlockReason> {
        let Self { intent, observed, .. } = self;
        // A removal that an earlier run began has been allowed already.
        let is_new_removal = |step: &&Step| {
            step.action == Action::Remove
                && counts(step)
                && !matches!(step.blocked_by, Some(BlockReason::RolledBack { .. }))
                && match &step.change {
                    Change::Job(job) => job.record.seen.as_ref().is_some_and(|it| {
                        it.attempt.phase != JobPhase::Removing
                            && intent.renamed_from(&it.job).is_none()
                    }),
                    other => other
                        .resource_writes()
                        .and_then(|it| it.seen.as_ref())
                        .is_some_and(|it| !it.removing),
                }
        };
        let count =
            |kind| steps.iter().filter(is_new_removal).filter(|it| it.key.kind == kind).count();
        let remains = observed.records_of(&intent.owner).any(|record| {
            // A rollback of a rename brings back a job that the source has had.
            (self.options.is_rollback
                || !matches!(record.attempt.phase, JobPhase::Removing | JobPhase::Removed))
                && !record.policy.provisional
                && (intent.jobs.contains_key(&record.job)
                    || intent.renamed_from(&record.job).is_some())
        });
        // A source that only lists others may well have nothing of its own left.
        let is_empty = intent.jobs.is_empty()
            && intent.variables.is_empty()
            && intent.objects.is_empty()
            && intent.list.is_none();
        if (count(ResourceKind::Job) > 0 && !remains)
            || (is_empty
                && ResourceKind::ALL
                    .into_iter()
                    .any(|kind| kind != ResourceKind::Job && count(kind) > 0))
        {
            return Some(BlockReason::RemovesEveryJob);
        }
        ResourceKind::ALL.into_iter().find_map(|kind| {
            let (count, limit) = (count(kind), intent.max_prune);
            (count > limit).then_some(BlockReason::RemovesTooMany { kind, count, limit })
        })
    }

    /// Whether another run has applied another commit since the watcher began to read the source.
    fn is_source_stale(&self) -> bool {
        let (Some(watch), Some(commit)) = (&self.options.watch, &self.intent.commit) else {
            return false;
        };
        self.observed.sources.iter().any(|record| {
            record.stamp.index > watch.read_after
                && record.state.applied.iter().all(|it| it.id != commit.id)
        })
    }

    /// The same for one resource. This also covers files that are not committed.
    fn may_undo_later_work(&self, step: &Step) -> bool {
        let Some(watch) = &self.options.watch else { return false };
        // Otherwise a watcher whose source is down would wait for ever because of its own writes.
        let is_own_write = self.intent.commit.as_ref().is_some_and(|commit| {
            let attempt = step.job_record().map(|record| &record.attempt);
            let mut applied = self.observed.sources.iter().flat_map(|it| &it.state.applied);
            applied.any(|it| it.id == commit.id)
                && attempt.is_none_or(|it| it.committed <= commit.committed)
        });
        step.acts()
            && step.cause == Cause::Source
            && step.seen_record_index() > watch.read_after
            && !is_own_write
    }
}

/// A job that is new to the source keeps this mark until the whole source has been applied.
fn mark_provisional(step: &mut Step) {
    let Some(writes) = step.job_mut().map(|job| &mut job.record) else { return };
    if writes.seen.as_ref().is_some_and(|record| record.is_owned()) {
        return;
    }
    for transition in writes.upkeep.iter_mut().chain(writes.opening.as_deref_mut()) {
        if let JobTransition::Claim { policy, .. }
        | JobTransition::Assume { policy, .. }
        | JobTransition::SetPolicy(policy) = transition
        {
            policy.provisional = true;
        }
    }
}
