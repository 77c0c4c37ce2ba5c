//! The one graph that orders all steps, and the edges from each job to what it comes after.

use std::collections::{BTreeMap, BTreeSet};

use super::block_reason::BlockReason;
use super::intent::Intent;
use super::needs::may_use;
use super::planted::Fault;
use super::step::{Action, Step};
use crate::api::record::{JobRecord, Record};
use crate::model::{JobKey, Redactor, ResourceKey, ResourceKind};

pub struct Graph {
    pub steps: Vec<Step>,
    positions: BTreeMap<ResourceKey, usize>,
}

impl Graph {
    pub fn new(steps: Vec<Step>) -> Self {
        let positions = steps.iter().map(|step| step.key.clone()).zip(0..).collect();
        Self { steps, positions }
    }

    pub fn position(&self, key: &ResourceKey) -> Option<usize> {
        self.positions.get(key).copied()
    }

    pub fn positions_where(&self, is_wanted: impl Fn(&Step) -> bool) -> Vec<usize> {
        (0..self.steps.len()).filter(|nth| is_wanted(&self.steps[*nth])).collect()
    }

    /// Makes the step `later` wait for `earlier` to succeed. Records from different revisions can
    /// contradict each other, so an edge that could never be satisfied is left out.
    pub fn add_edge(&mut self, later: usize, earlier: usize) {
        let (from, to) = (&self.steps[later], &self.steps[earlier]);
        // No edge leads to a later stage, so one to an earlier stage cannot close a cycle.
        if !from.waits_for.contains(&to.key)
            && (to.stage < from.stage || to.stage == from.stage && !self.reaches(earlier, later))
        {
            let key = to.key.clone();
            self.steps[later].waits_for.push(key);
        }
    }

    /// Like `add_edge` for each pair. Cycles are rare, so it looks for them once, after adding all.
    pub fn add_edges(&mut self, edges: &[(usize, usize)]) {
        let before = Vec::from_iter(self.steps.iter().map(|step| step.waits_for.clone()));
        let mut known = BTreeSet::from_iter(self.edges());
        for &(later, earlier) in edges {
            if self.steps[earlier].stage <= self.steps[later].stage
                && known.insert((later, earlier))
            {
                let key = self.steps[earlier].key.clone();
                self.steps[later].waits_for.push(key);
            }
        }
        if self.in_order().len() < self.steps.len() {
            self.steps.iter_mut().zip(before).for_each(|(step, edges)| step.waits_for = edges);
            edges.iter().for_each(|&(later, earlier)| self.add_edge(later, earlier));
        }
    }

    /// Each step's position, with that of each step that it waits for.
    fn edges(&self) -> impl Iterator<Item = (usize, usize)> {
        self.steps.iter().enumerate().flat_map(move |(later, step)| {
            step.waits_for.iter().filter_map(move |key| Some((later, self.position(key)?)))
        })
    }

    /// The positions, each after those that it waits for. Steps in or behind a cycle are left out.
    fn in_order(&self) -> Vec<usize> {
        let (mut awaited, mut dependents) =
            (vec![0; self.steps.len()], vec![Vec::new(); self.steps.len()]);
        for (later, earlier) in self.edges() {
            awaited[later] += 1;
            dependents[earlier].push(later);
        }
        let mut order = Vec::from_iter((0..awaited.len()).filter(|&nth| awaited[nth] == 0));
        let mut done = 0;
        while let Some(&nth) = order.get(done) {
            for &later in &dependents[nth] {
                awaited[later] -= 1;
                order.extend((awaited[later] == 0).then_some(later));
            }
            done += 1;
        }
        order
    }

    fn reaches(&self, from: usize, to: usize) -> bool {
        let (mut open, mut seen) = (vec![from], BTreeSet::new());
        while let Some(nth) = open.pop() {
            if nth == to {
                return true;
            }
            let next = self.steps[nth].waits_for.iter().filter_map(|key| self.position(key));
            open.extend(next.filter(|next| seen.insert(*next)));
        }
        false
    }

    /// Makes a step wait until a wanted job is healthy or has succeeded. With `is_rechecked`, a job
    /// that this pass rolls is looked at once more, just before the step starts.
    pub fn require_healthy(
        &mut self,
        later: usize,
        job: &JobKey,
        intent: &Intent,
        is_rechecked: bool,
    ) {
        if let Some(earlier) = self.note_need(later, job, intent, is_rechecked) {
            self.add_edge(later, earlier);
        }
    }

    /// Returns the position of the job's step, if `later` must wait for that. `set_aside` drops the
    /// repeats from `needs_healthy`.
    fn note_need(
        &mut self,
        later: usize,
        job: &JobKey,
        intent: &Intent,
        is_rechecked: bool,
    ) -> Option<usize> {
        let (earlier, wanted) = (self.position(&job.into())?, intent.jobs.get(job)?);
        let step = &self.steps[earlier];
        let is_pending = !step.is_bookkeeping() && step.blocked_by != Some(BlockReason::HasRun);
        let has_health = !wanted.job.kind().is_batch() && !wanted.job.is_stopped();
        if has_health && (is_rechecked || !step.submits()) {
            self.steps[later].needs_healthy.push(job.clone());
        }
        is_pending.then_some(earlier)
    }

    /// Makes each job that is submitted wait for all that it comes after, however indirectly, and
    /// for the variables and volumes that those and it may use.
    pub fn link_dependencies(&mut self, intent: &Intent, redactor: &Redactor) {
        let variables = self.positions_where(|it| {
            (it.key.kind == ResourceKind::Variable || it.key.kind.holds_data())
                && it.hash.is_some()
                && !it.is_bookkeeping()
        });
        let mut edges = Vec::new();
        for later in self.positions_where(|step| step.submits() && step.job().is_some()) {
            let mut open = Vec::from_iter(self.steps[later].key.as_job());
            let mut seen = BTreeSet::new();
            while let Some(job) = open.pop() {
                let Some(wanted) = intent.jobs.get(&job) else {
                    // Only one file was named, and this job's file could not be read.
                    let resource = redactor.redact(&job);
                    self.steps[later]
                        .blocked_by
                        .get_or_insert(BlockReason::AfterUnapplied { resource });
                    continue;
                };
                for &variable in &variables {
                    if may_use(&(&job).into(), Some(&wanted.job), &self.steps[variable].key) {
                        edges.push((later, variable));
                    }
                }
                for earlier in wanted.after.iter().filter(|it| seen.insert((*it).clone())) {
                    edges.extend(
                        self.note_need(later, earlier, intent, false).map(|it| (later, it)),
                    );
                    // A job that is submitted has edges of its own.
                    let step = self.position(&earlier.into()).map(|nth| &self.steps[nth]);
                    let has_edges = step.is_some_and(|it| it.submits() && it.blocked_by.is_none());
                    if !has_edges && !Fault::AfterIsNotTransitive.is_planted() {
                        open.push(earlier.clone());
                    }
                }
            }
        }
        self.add_edges(&edges);
    }

    /// Blocks each step that waits for a blocked one. A refusal counts for more than a pause.
    pub fn block_dependents(&mut self, redactor: &Redactor) {
        for nth in self.in_order() {
            let step = &self.steps[nth];
            let earlier = step.waits_for.iter().filter_map(|key| self.position(key));
            let blocked = earlier.map(|nth| &self.steps[nth]).filter(|it| it.blocked_by.is_some());
            let Some(cause) = blocked.min_by_key(|it| !it.is_refused()) else { continue };
            let reason = match (&step.blocked_by, &cause.blocked_by) {
                (None, Some(reason @ BlockReason::AfterUnapplied { .. })) => reason.clone(),
                (None, _) => after(cause, redactor),
                (Some(BlockReason::After { guard: false, .. }), _) if cause.is_refused() => {
                    after(cause, redactor)
                }
                _ => continue,
            };
            self.steps[nth].blocked_by = Some(reason);
        }
    }

    /// Takes the steps that the user has not selected out of play. Whatever needs one of them to
    /// act is refused, and a rollout of theirs is only looked at.
    pub fn set_aside(&mut self, is_selected: impl Fn(&Step) -> bool, redactor: &Redactor) {
        let mut only_watched = BTreeMap::new();
        for step in self.steps.iter_mut().filter(|step| !is_selected(step)) {
            let is_unapplied = step.acts() || awaits_reverted_version(step);
            step.drop_upkeep();
            if is_unapplied && (step.blocked_by.is_none() || step.is_refused()) {
                let resource = redactor.redact(&step.key);
                step.blocked_by = Some(BlockReason::AfterUnapplied { resource });
            } else if matches!(step.action, Action::Await | Action::Verify) {
                only_watched.extend(step.key.as_job().map(|job| (step.key.clone(), job)));
            }
        }
        for step in &mut self.steps {
            let watched = step.waits_for.extract_if(.., |key| only_watched.contains_key(key));
            step.needs_healthy.extend(watched.map(|key| only_watched[&key].clone()));
            step.needs_healthy.sort();
            step.needs_healthy.dedup();
        }
    }
}

/// What runs is then not what the source asks for, however healthy it is.
fn awaits_reverted_version(step: &Step) -> bool {
    let Some(change) = step.job().filter(|_| step.action == Action::Await) else { return false };
    let record =
        JobRecord::after_all(change.record.seen.as_deref(), &change.record.upkeep).flatten();
    record.is_some_and(|it| it.attempt.baseline.job_index != step.seen_index)
}

pub fn after(cause: &Step, redactor: &Redactor) -> BlockReason {
    BlockReason::After { resource: redactor.redact(&cause.key), guard: cause.is_refused() }
}
