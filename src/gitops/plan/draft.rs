//! Makes a plan in two parts, because the order of removals depends on what the scheduler says.

use std::collections::{BTreeMap, BTreeSet};

use super::block_reason::BlockReason;
use super::change_set::{Plan, Purpose};
use super::guards::{Clearance, Guards};
use super::intent::{Intent, Scope};
use super::moves::add_moves;
use super::needs::excludes;
use super::objects;
use super::observed::Observed;
use super::options::PlanOptions;
use super::order::Graph;
use super::previews::{self, ExpiredPreview, PreviewUpdate};
use super::removal_order::RemovalOrder;
use super::rollback::{Holds, RollbackRules};
use super::shell::shell_quote;
use super::step::{Action, Fit, Step};
use super::wanted_job::WantedJobPlanner;
use super::{cache, readers, volumes};
use super::{source_update, unwanted_job, variables};
use crate::api::Move;
use crate::api::record::JobRecord;
use crate::model::{JobKey, ResourceKey, ResourceKind};

pub struct Draft<'a> {
    intent: &'a Intent,
    observed: &'a Observed,
    options: &'a PlanOptions,
    graph: Graph,
    selected: BTreeSet<ResourceKey>,
    clearance: Clearance,
    holds: Holds,
    warnings: Vec<String>,
    /// What a [`PlanCache`](super::PlanCache) keeps. Without it, the draft is right only if no job
    /// was left out.
    pub dirty_jobs: Option<BTreeSet<JobKey>>,
}

/// What the target says about a job that a plan submits or waits for. It may also reject a volume.
#[derive(Clone, Debug)]
pub enum Placement {
    Rejected(String),
    /// It fits once these jobs, which the plan removes, have stopped.
    Fits {
        needs_stopped: Vec<JobKey>,
        moves: Vec<Move>,
    },
    Unplaceable(String),
}

impl<'a> Draft<'a> {
    pub fn new(intent: &'a Intent, observed: &'a Observed, options: &'a PlanOptions) -> Self {
        let mut steps = compare(intent, observed, options);
        let dirty_jobs = cache::dirty_jobs(&steps, intent, observed, options);
        steps.retain(|(step, _)| intent.scope != Scope::Destroy || is_selected(step, intent));
        if let Some(file) = intent.only_file.as_ref().filter(|_| intent.scope == Scope::Destroy) {
            keep_only_current_job(&mut steps, file, intent, observed);
        }
        let of_selected = || steps.iter().filter(|(step, _)| is_selected(step, intent));
        let selected = BTreeSet::from_iter(of_selected().map(|(step, _)| step.key.clone()));
        let mut warnings = Vec::from_iter(of_selected().flat_map(|it| it.1.clone()));
        let own = observed.unreadable.iter().filter(|it| it.owner.as_ref() == Some(&intent.owner));
        warnings.extend(own.map(|it| it.error.to_string()));

        let is_taken = |job: &JobKey| {
            intent.jobs.contains_key(job)
                || intent.siblings.other_owner(&job.into(), &intent.owner).is_some()
        };
        let is_left = |it: &&JobRecord| it.is_owned() && !is_taken(&it.job);
        let former = options.adopt_from.iter().filter(|it| **it != intent.owner);
        warnings.extend(former.flat_map(|it| observed.records_of(it)).filter(is_left).map(|it| {
            format!(
                "{} stays with {}, because this source does not have it",
                it.job, it.policy.owner
            )
        }));

        let mut steps = Vec::from_iter(steps.into_iter().map(|(step, _)| step));
        let is_selected = |step: &Step| selected.contains(&step.key);
        let holds = RollbackRules { intent, observed, options }.apply(
            &mut steps,
            is_selected,
            &mut warnings,
        );
        let clearance = Guards { intent, observed, options, ends_holds: holds.are_fewer }
            .apply(&mut steps, is_selected);
        let mut graph = Graph::new(steps);
        objects::link(&mut graph, intent);
        graph.link_dependencies(intent, &options.redactor);
        graph.set_aside(is_selected, &options.redactor);
        graph.block_dependents(&options.redactor);
        readers::link(&mut graph, intent, observed);
        Self { intent, observed, options, graph, selected, clearance, holds, warnings, dirty_jobs }
    }

    /// The steps that nothing has blocked so far.
    pub fn unblocked(&self) -> impl Iterator<Item = &Step> {
        let steps = self.graph.steps.iter();
        steps.filter(|step| step.blocked_by.is_none() && self.selected.contains(&step.key))
    }

    /// `warnings` are what the target has said of the steps, besides whether they fit.
    pub fn finish(
        mut self,
        placements: BTreeMap<ResourceKey, Placement>,
        warnings: Vec<String>,
    ) -> Plan {
        self.warnings.extend(warnings);
        let Self { intent, observed, options, clearance, .. } = self;
        let redactor = &options.redactor;
        let mut needs_stopped = BTreeMap::new();
        for (key, placement) in placements {
            let Some(nth) = self.graph.position(&key) else { continue };
            let step = &mut self.graph.steps[nth];
            let fit = match placement {
                Placement::Rejected(why) if step.submits() => {
                    step.blocked_by = Some(BlockReason::Rejected(redactor.redact(why)));
                    continue;
                }
                Placement::Rejected(_) => continue,
                Placement::Unplaceable(why) => Fit::Unplaceable(redactor.redact(why)),
                Placement::Fits { needs_stopped: old, moves } => {
                    let Some(job) = key.as_job() else { continue };
                    if let Some((change, live)) = step.job_mut().zip(observed.details.get(&job)) {
                        add_moves(change, &live.job, &moves);
                    }
                    needs_stopped.insert(job, old);
                    Fit::Fits
                }
            };
            let is_submitted = step.submits();
            step.job_mut().filter(|_| is_submitted).into_iter().for_each(|it| it.fit = fit.clone());
        }
        let is_selected = |step: &Step| self.selected.contains(&step.key);
        if clearance != Clearance::Refused {
            RemovalOrder { intent, observed, redactor, needs_stopped }.link(&mut self.graph);
            self.graph.set_aside(is_selected, redactor);
            self.graph.block_dependents(redactor);
        }

        let needed = self.graph.steps.iter().flat_map(|step| &step.needs_healthy);
        let relied_on = BTreeMap::from_iter(needed.filter_map(|job| {
            let step = &self.graph.steps[self.graph.position(&job.into())?];
            (!step.submits()).then(|| (job.clone(), step.seen_index))
        }));
        let mut steps = self.graph.steps;
        steps.retain(is_selected);
        if clearance != Clearance::Cleared {
            let held_back = steps.iter_mut().filter(|step| step.blocked_by.is_some());
            held_back.for_each(Step::drop_upkeep);
        }
        let is_unchanged = |step: &&Step| {
            matches!(step.action, Action::UpdateRecord | Action::Verify)
                && step.key.kind == ResourceKind::Job
                && step.hash.is_some()
        };
        let unchanged = steps.iter().filter(is_unchanged).count();
        // Bookkeeping that is blocked, or has nothing to write, is not worth reporting.
        steps.retain(|step| match step.action {
            Action::UpdateRecord => step.blocked_by.is_none() && step.has_upkeep(),
            Action::DeleteRecord => step.blocked_by.is_none(),
            _ => true,
        });
        let preview = previews::update(intent, observed, options);
        // A preview that would stay empty takes no place among the others.
        let is_all_blocked = !steps.is_empty() && steps.iter().all(|it| it.blocked_by.is_some());
        let is_new = preview.as_ref().is_some_and(PreviewUpdate::opens_anew);
        let clearance = if is_new && is_all_blocked { Clearance::Refused } else { clearance };
        let is_cleared = clearance != Clearance::Refused;
        let mut expired = previews::expired(intent, observed, options);
        expired.retain(|_| is_cleared);
        self.warnings.extend(expired.iter().map(ExpiredPreview::warning));
        Plan {
            owner: intent.owner.clone(),
            preview: preview.filter(|_| is_cleared),
            expired,
            commit: intent.commit.clone(),
            source: source_update::plan(
                &steps,
                clearance,
                self.holds.rollback,
                intent,
                observed,
                options,
            ),
            steps,
            relied_on,
            unchanged,
            warnings: self.warnings.iter().map(|warning| redactor.redact(warning)).collect(),
            needs_reread: matches!(clearance, Clearance::Stale { .. }),
            waiting: self.holds.waiting,
            window_opens: None,
            purpose: match intent.scope {
                Scope::Destroy => Purpose::Destroy,
                _ if options.is_rollback => Purpose::Rollback,
                _ => Purpose::Apply,
            },
        }
    }
}

/// A step for every resource that the source has or owns, each with its warnings.
fn compare(
    intent: &Intent,
    observed: &Observed,
    options: &PlanOptions,
) -> Vec<(Step, Vec<String>)> {
    let mut steps = Vec::new();
    let mut add = |decide: &dyn Fn(&mut Vec<String>) -> Step| {
        let mut warnings = Vec::new();
        let step = decide(&mut warnings);
        steps.push(beside_siblings(step, warnings, intent));
    };
    let is_destroying = intent.scope == Scope::Destroy;
    let records = observed.records_of(&intent.owner);
    for record in records.filter(|it| is_destroying || !intent.jobs.contains_key(&it.job)) {
        add(&|warnings| unwanted_job::step(record, intent, observed, options, warnings));
    }
    for job in intent.jobs.iter().filter(|_| !is_destroying) {
        add(&|warnings| WantedJobPlanner::new(job, intent, observed, options).step(warnings));
    }
    let wanted = Vec::from_iter(intent.variables.iter().filter(|_| !is_destroying));
    let keys = BTreeSet::from_iter(wanted.iter().map(|it| it.key()));
    for record in observed.variable_records_of(&intent.owner).filter(|it| !keys.contains(&it.key()))
    {
        add(&|warnings| variables::for_unwanted(record, intent, observed, options, warnings));
    }
    for wanted in wanted {
        add(&|warnings| variables::for_wanted(wanted, intent, observed, options, warnings));
    }
    let wanted = Vec::from_iter(intent.volumes.iter().filter(|_| !is_destroying));
    let records =
        observed.volumes.values().flat_map(|it| &it.record).filter(|it| it.owner == intent.owner);
    for record in records.filter(|record| wanted.iter().all(|it| it.volume.key() != record.key())) {
        add(&|warnings| volumes::for_unwanted(record, intent, observed, options, warnings));
    }
    for wanted in wanted {
        add(&|_| volumes::for_wanted(wanted, intent, observed, options));
    }
    let wanted = Vec::from_iter(intent.objects.iter().filter(|_| !is_destroying));
    for wanted in &wanted {
        add(&|warnings| objects::for_wanted(wanted, intent, observed, options, warnings));
    }
    let records =
        observed.objects.values().flat_map(|it| &it.record).filter(|it| it.owner == intent.owner);
    for record in records.filter(|record| wanted.iter().all(|it| it.object.key != record.key())) {
        let (others, mut warnings) = (Vec::from_iter(steps.iter().map(|it| &it.0)), Vec::new());
        let step = objects::for_unwanted(record, &others, intent, observed, options, &mut warnings);
        steps.push(beside_siblings(step, warnings, intent));
    }
    steps
}

/// What has moved to another source of the run is not removed, since that source cannot have it yet.
fn beside_siblings(
    mut step: Step,
    mut warnings: Vec<String>,
    intent: &Intent,
) -> (Step, Vec<String>) {
    let other = intent
        .siblings
        .other_owner(&step.key, &intent.owner)
        .filter(|_| intent.scope != Scope::Destroy);
    match (other, step.action) {
        (Some(other), Action::Remove | Action::Release) => {
            let own = shell_quote(&intent.owner);
            warnings = vec![format!(
                "{} has moved to {other}, and is left as it is; --adopt-from {own} transfers it \
                 to that source",
                step.key
            )];
            step.spare();
        }
        (Some(other), Action::Create) => warnings.push(format!(
            "{other} has {} too, and the source that applies it first will own it",
            step.key
        )),
        _ => {}
    }
    (step, warnings)
}

/// After a rename within one file, two jobs have come from it. Only the one that it gives now is
/// destroyed, and an earlier one only if it keeps that one from running.
fn keep_only_current_job(
    steps: &mut Vec<(Step, Vec<String>)>,
    file: &str,
    intent: &Intent,
    observed: &Observed,
) {
    let is_current =
        |step: &Step| step.key.as_job().is_some_and(|it| intent.jobs.contains_key(&it));
    let is_stopped = |step: &Step| step.action == Action::Remove;
    let is_in_the_way = |old: &Step| {
        let old = old.key.as_job().and_then(|job| observed.details.get(&job));
        let mut kept_out =
            intent.jobs.iter().filter(|(job, it)| it.file == file && !observed.is_active(job));
        old.is_some_and(|old| kept_out.any(|(_, new)| excludes(&old.job, &new.job)))
    };
    if steps.iter().any(|(step, _)| is_current(step) && is_stopped(step)) {
        let earlier = steps.extract_if(.., |(step, _)| !is_current(step) && !is_in_the_way(step));
        let warnings = Vec::from_iter(earlier.filter(|it| is_stopped(&it.0)).map(|(step, _)| {
            format!(
                "{} came from {file} too, and is left running; a second destroy stops it",
                step.key
            )
        }));
        steps[0].1.extend(warnings);
    }
}

/// Whether the step is about the jobs that the user named, if there are any.
fn is_selected(step: &Step, intent: &Intent) -> bool {
    let Some(job) = step.key.as_job() else { return !intent.is_narrowed() };
    match (intent.jobs.get(&job), intent.scope) {
        (_, Scope::WholeSource) => true,
        (Some(wanted), _) => intent.selects(&job, &wanted.file),
        (None, Scope::Destroy) => intent.selects(&job, &step.file),
        (None, Scope::SomeJobs) => {
            intent.renamed_from(&job).is_some_and(|(key, new)| intent.selects(key, &new.file))
                || intent.only_file.is_none() && intent.only_jobs.selects(&job)
        }
    }
}
