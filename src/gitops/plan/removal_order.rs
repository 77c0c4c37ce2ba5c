//! When each removal may happen. It comes last, and waits for the jobs that take the old one's
//! place, unless one of them cannot start until the old one has stopped.

use std::collections::{BTreeMap, BTreeSet};

use super::block_reason::BlockReason;
use super::intent::{Intent, Scope};
use super::needs::{excludes, may_use, shares_a_port, shares_a_volume, written_volumes};
use super::objects;
use super::observed::Observed;
use super::order::{Graph, after};
use super::planted::Fault;
use super::step::{Action, Fit, Stage, Step};
use crate::api::record::{JobPhase, JobTransition, Policy};
use crate::model::{Job, JobKey, Redactor, ResourceKey, ResourceKind};

/// It keeps a record within a variable's size.
const MAX_RECORDED_SUCCESSORS: usize = 100;

pub struct RemovalOrder<'a> {
    pub intent: &'a Intent,
    pub observed: &'a Observed,
    pub redactor: &'a Redactor,
    /// For each job, the jobs whose room or port it needs, as the scheduler sees it.
    pub needs_stopped: BTreeMap<JobKey, Vec<JobKey>>,
}

impl RemovalOrder<'_> {
    pub fn link(&self, graph: &mut Graph) {
        let is_removal = |step: &Step, kind| step.action == Action::Remove && step.key.kind == kind;
        let jobs = graph.positions_where(|step| is_removal(step, ResourceKind::Job));
        let variables = graph.positions_where(|step| is_removal(step, ResourceKind::Variable));
        let created = self.created(graph);
        self.hold_back_renames(graph);
        // These edges come first, so that they are not the ones left out to avoid a cycle.
        jobs.iter().for_each(|&removal| self.make_way(graph, removal));
        let queued = self.clear_queue(graph, &jobs);
        let others = BTreeSet::from_iter(jobs.iter().copied().filter(|it| !queued.contains(it)));
        others.iter().for_each(|&removal| self.wait_for_successors(graph, removal, &created));
        wait_for_former_dependents(graph, &others, self.observed);
        variables.iter().for_each(|&removal| self.wait_for_readers(graph, removal));
        objects::remove_last(graph, self.observed);
        if let Some(reason) = self.reason_to_remove_nothing(graph) {
            for removal in graph.positions_where(|step| step.action == Action::Remove) {
                graph.steps[removal].blocked_by.get_or_insert(reason.clone());
            }
        }
    }

    /// A revision that the target does not accept is not trusted to remove anything. The target has
    /// not been asked about a job that comes after a deferred one.
    fn reason_to_remove_nothing(&self, graph: &Graph) -> Option<BlockReason> {
        let is_rejected = |step: &&Step| matches!(step.blocked_by, Some(BlockReason::Rejected(_)));
        let is_deferred = |key: &ResourceKey| {
            graph
                .position(key)
                .is_some_and(|it| graph.steps[it].blocked_by == Some(BlockReason::Deferred))
        };
        let is_unasked = |step: &Step| step.submits() && step.waits_for.iter().any(is_deferred);
        let rejected = graph.steps.iter().find(is_rejected).map(|it| after(it, self.redactor));
        rejected.or_else(|| graph.steps.iter().any(is_unasked).then_some(BlockReason::Deferred))
    }

    fn stored(&self, job: &JobKey) -> Option<&Job> {
        self.observed.details.get(job).map(|detail| &detail.job)
    }

    /// The jobs that this pass creates, or that this commit has created and nobody has seen succeed.
    fn created(&self, graph: &Graph) -> Vec<JobKey> {
        let is_new = |step: &&Step| match step.job_record().filter(|it| it.is_owned()) {
            _ if step.hash.is_none() || step.is_bookkeeping() || step.action == Action::Verify => {
                false
            }
            None => true,
            Some(_)
                if step.action == Action::Create
                    && step.seen_index == 0
                    && step.blocked_by.is_none() =>
            {
                true
            }
            Some(record) if record.policy.owner != self.intent.owner => true,
            Some(record) => {
                let attempt = &record.attempt;
                attempt.base_index == 0
                    && attempt.revision == self.intent.revision()
                    && attempt.phase != JobPhase::Succeeded
            }
        };
        graph
            .steps
            .iter()
            .filter(is_new)
            .filter_map(|step| step.key.as_job())
            .filter(|job| self.intent.only_jobs.selects(job))
            .collect()
    }

    /// A renamed job does not start beside its old self if that is suspended, or is protected and
    /// has something that only one of them can use.
    fn hold_back_renames(&self, graph: &mut Graph) {
        for old_step in graph.positions_where(|step| step.hash.is_none()) {
            let old_step = graph.steps[old_step].clone();
            let Some(old) = old_step.job_record().filter(|it| it.is_owned()).map(|it| &it.job)
            else {
                continue;
            };
            let written = self.stored(old).map(written_volumes).unwrap_or_default();
            let writers = self.intent.sole_writers().take_while(|_| !written.is_empty()).filter(
                |(key, _, volume)| {
                    !self.observed.jobs.contains_key(key) && written.contains(volume)
                },
            );
            let writers = writers.map(|(key, wanted, _)| (key, wanted));
            for (key, wanted) in self.intent.namesakes_of(old, &old_step.file).chain(writers) {
                let is_renamed = wanted.moved_from.as_ref().is_some_and(|it| it.job == *old);
                let conflicts = self.observed.is_active(old)
                    && !self.observed.is_active(key)
                    && self.stored(old).is_some_and(|it| excludes(it, &wanted.job));
                let reason = match &old_step.blocked_by {
                    Some(BlockReason::Suspended) if is_renamed || conflicts => {
                        after(&old_step, self.redactor)
                    }
                    _ if conflicts && old_step.action == Action::UpdateRecord => {
                        let is_instance =
                            old_step.job_record().is_some_and(|it| it.policy.is_instance);
                        let (job, file) = (
                            self.redactor.redact(old),
                            self.redactor.redact(if is_instance { "" } else { &old_step.file }),
                        );
                        BlockReason::ReplacesProtected { job, file }
                    }
                    _ => continue,
                };
                if let Some(new) =
                    graph.position(&key.into()).filter(|it| graph.steps[*it].submits())
                {
                    graph.steps[new].blocked_by.get_or_insert(reason);
                }
            }
        }
    }

    /// Moves a removal ahead of the jobs that need its port, volume or room. It then waits for all
    /// that they wait for, so that it is not stopped for a job that will not start.
    fn make_way(&self, graph: &mut Graph, removal: usize) {
        let Some(old) = graph.steps[removal].key.as_job() else { return };
        let Some(stored) = self.stored(&old).filter(|_| self.observed.is_active(&old)) else {
            return;
        };
        let is_starting = |step: &Step| {
            step.blocked_by.is_none() && (step.submits() || step.action == Action::Await)
        };
        for nth in graph.positions_where(is_starting) {
            let step = &graph.steps[nth];
            let Some((key, change)) = step.key.as_job().zip(step.job()) else { continue };
            let Some(new) = self.intent.jobs.get(&key).map(|wanted| &wanted.job) else { continue };
            // A job that runs beside the old one already has no need of this.
            let is_beside = self.observed.is_active(&key)
                && self.stored(&key).is_some_and(|live| shares_a_volume(live, stored));
            let needs_volume = step.submits() && !is_beside && shares_a_volume(stored, new);
            let needs_room = self.needs_stopped.get(&key).is_some_and(|it| it.contains(&old));
            let needs_port =
                step.submits() && change.fit == Fit::NotChecked && shares_a_port(stored, new);
            if needs_volume && matches!(change.fit, Fit::Unplaceable(_)) {
                let job = self.redactor.redact(&old);
                graph.steps[nth].blocked_by = Some(BlockReason::FitsNowhere { job });
            } else if needs_volume || needs_room || needs_port {
                let Step { key, waits_for, needs_healthy, .. } = step.clone();
                graph.steps[removal].stage = Stage::Jobs;
                graph.steps[removal].makes_way_for.push(key);
                graph.steps[removal].needs_healthy.extend(needs_healthy);
                let earlier = Vec::from_iter(waits_for.iter().filter_map(|it| graph.position(it)));
                graph.add_edge(nth, removal);
                for earlier in earlier {
                    if graph.steps[earlier].action != Action::Remove {
                        graph.add_edge(removal, earlier);
                    }
                }
            }
        }
    }

    /// A dropped job that still waits for a node would take whatever another one frees, so it is
    /// stopped before any job makes way. Returns the removals that this applies to.
    fn clear_queue(&self, graph: &mut Graph, removals: &[usize]) -> Vec<usize> {
        let early = graph.positions_where(|step| !step.makes_way_for.is_empty());
        let is_queued = |nth: &usize| {
            let step = &graph.steps[*nth];
            step.blocked_by.is_none()
                && step.key.as_job().is_some_and(|it| self.observed.is_only_queued(&it))
        };
        let queued = Vec::from_iter(
            removals.iter().copied().filter(|it| !early.is_empty() && is_queued(it)),
        );
        for &removal in &queued {
            graph.steps[removal].stage = Stage::Jobs;
            early.iter().for_each(|&later| graph.add_edge(later, removal));
        }
        queued
    }

    fn wait_for_successors(&self, graph: &mut Graph, removal: usize, created: &[JobKey]) {
        let Some(record) = graph.steps[removal].job_record().cloned() else { return };
        if self.intent.scope == Scope::Destroy || Fault::RemovalIgnoresSuccessor.is_planted() {
            return;
        }
        let (old, policy) = (&record.job, &record.policy);
        let renamed = self.intent.renamed_from(old).map(|(key, _)| key);
        let mut successors = BTreeSet::from_iter(renamed);
        if self.observed.is_active(old) && self.intent.only_file.is_none() {
            let is_alike = |key: &&JobKey| {
                let is_pending = graph
                    .position(&(*key).into())
                    .is_some_and(|it| !graph.steps[it].is_bookkeeping());
                self.intent.jobs[*key].is_alone_in(&policy.file) || (key.id == old.id && is_pending)
            };
            successors.extend(self.intent.jobs.keys().filter(is_alike));
            successors
                .extend(policy.successors.iter().filter(|it| self.intent.jobs.contains_key(it)));
            successors.extend(created);
            // A later pass no longer creates these jobs, and must still wait for them.
            let recorded = Vec::from_iter(
                successors.iter().take(MAX_RECORDED_SUCCESSORS).map(|it| (*it).clone()),
            );
            if let Some(change) =
                graph.steps[removal].job_mut().filter(|_| recorded != policy.successors)
            {
                let policy = Policy { successors: recorded, ..policy.clone() };
                change.record.upkeep.push(JobTransition::SetPolicy(policy));
            }
        }
        let is_early = graph.steps[removal].stage == Stage::Jobs;
        for successor in successors {
            let Some(nth) = graph.position(&successor.into()) else { continue };
            let needs_way = graph.steps[nth].waits_for.iter().any(|key| {
                graph.position(key).is_some_and(|it| graph.steps[it].action == Action::Remove)
            });
            if !(is_early && needs_way) {
                graph.require_healthy(removal, successor, self.intent, !is_early);
            }
        }
    }

    /// A variable stays until the jobs that may read it have been stopped or updated.
    fn wait_for_readers(&self, graph: &mut Graph, removal: usize) {
        let variable = graph.steps[removal].key.clone();
        let reads = |step: &Step| {
            let Some(job) = step.key.as_job() else { return false };
            // While a rollout goes on, the version that it replaces is not known here.
            let live = self.stored(&job).filter(|_| step.action != Action::Await);
            let replaces_a_version = self.stored(&job).is_none_or(|it| it.version() > 0);
            (step.acts() || (step.action == Action::Await && replaces_a_version))
                && may_still_run(step, self.observed)
                && step.blocked_by != Some(BlockReason::HasRun)
                && may_use(&step.key, live, &variable)
        };
        graph.positions_where(reads).into_iter().for_each(|reader| graph.add_edge(removal, reader));
    }
}

/// A job is removed after the jobs that came after it have been removed, or updated to do without.
fn wait_for_former_dependents(graph: &mut Graph, removals: &BTreeSet<usize>, observed: &Observed) {
    let counts = |step: &Step| {
        may_still_run(step, observed) && !step.is_bookkeeping() && step.action != Action::Verify
    };
    let mut edges = Vec::new();
    for dependent in graph.positions_where(counts) {
        let came_after =
            graph.steps[dependent].job_record().into_iter().flat_map(|it| &it.policy.after);
        let positions = came_after.filter_map(|old| graph.position(&old.into()));
        edges.extend(positions.filter(|it| removals.contains(it)).map(|it| (it, dependent)));
    }
    edges.sort_unstable();
    graph.add_edges(&edges);
}

/// A job that has been stopped may still be shutting down, which its step then waits for.
fn may_still_run(step: &Step, observed: &Observed) -> bool {
    let stub = step.key.as_job().and_then(|job| observed.jobs.get(&job));
    stub.is_some_and(|stub| !stub.stop || step.blocked_by.is_none())
}
