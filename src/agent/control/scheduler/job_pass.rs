//! One scheduling pass over one job: its working data, and the order of its steps. The steps
//! themselves are in the neighbouring files.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;

use super::eligibility;
use super::free_resources::FreeResources;
use super::ids::new_id;
use super::pass_mode::PassMode;
use crate::agent::control::state::{Decision, JobEntry, Slot, State};
use crate::model::{
    AllocId, Allocation, Deployment, DeploymentStatus, EvalStatus, Job, NodeId, PlacementFailures,
    Time,
};
use crate::spec::diff::{self, FieldChange};

#[derive(Default)]
pub struct JobResult {
    pub decisions: Vec<Decision>,
    pub placement_failures: PlacementFailures,
    pub wakeup: Option<Time>,
    /// The job is a system job, so it needs another pass whenever a node changes.
    pub watches_nodes: bool,
    /// The job can continue once allocations of other jobs have ended.
    pub awaits_other_jobs: bool,
    /// The allocations that the job's current version rules out on their nodes.
    pub displaced: BTreeSet<AllocId>,
}

pub struct JobPass<'a, 'round> {
    pub state: &'a State,
    pub entry: &'a JobEntry,
    pub job: &'a Job,
    pub now: Time,
    pub mode: PassMode,
    pub free_resources: &'round mut FreeResources<'a>,
    pub rng: &'round mut Rng,
    /// The rollout of the current version, which this pass may just have started.
    pub deployment: Option<Deployment>,
    /// How many allocations each group will have on each node after this pass's decisions.
    pub alloc_counts: BTreeMap<NodeId, BTreeMap<&'a str, u32>>,
    /// Whether an allocation is running or is still to be placed.
    pub has_work: bool,
    pub result: JobResult,
    /// After this many decisions, the other empty slots are left to the next round.
    pub most_decisions: usize,
    /// Whether any node has a Consul, once that has been asked.
    pub has_consul: OnceCell<bool>,
    /// The live allocations that prefetch, by group and slot.
    pub prefetching: BTreeMap<(&'a str, Slot), &'a Arc<Allocation>>,
    /// Those of them that this pass has a use for.
    pub kept_prefetching: BTreeSet<&'a AllocId>,
    stopped: BTreeSet<&'a AllocId>,
    /// The allocations that have been told to stop and have not ended, by group and slot.
    stopping: BTreeMap<(&'a str, Slot), Vec<&'a Arc<Allocation>>>,
    changes_since: BTreeMap<u64, Vec<FieldChange>>,
}

impl<'a, 'round> JobPass<'a, 'round> {
    pub fn new(
        state: &'a State,
        entry: &'a JobEntry,
        now: Time,
        mode: PassMode,
        free_resources: &'round mut FreeResources<'a>,
        rng: &'round mut Rng,
    ) -> Self {
        let mut pass = Self {
            state,
            entry,
            job: &entry.current.job,
            now,
            mode,
            free_resources,
            rng,
            deployment: entry.deployment().cloned(),
            alloc_counts: BTreeMap::new(),
            has_consul: OnceCell::new(),
            prefetching: BTreeMap::new(),
            kept_prefetching: BTreeSet::new(),
            has_work: state.allocs_of(entry).any(|alloc| !alloc.has_ended()),
            result: JobResult::default(),
            most_decisions: usize::MAX,
            stopped: BTreeSet::new(),
            stopping: BTreeMap::new(),
            changes_since: BTreeMap::new(),
        };
        for alloc in state.allocs_of(entry).filter(|it| !it.has_ended()) {
            match (alloc.is_prefetching, alloc.is_wanted()) {
                (true, true) => {
                    _ = pass
                        .prefetching
                        .insert((&alloc.task_group, Slot::of(alloc, pass.job)), alloc)
                }
                (false, false) => pass.note_stopping(alloc),
                _ => {}
            }
        }
        for alloc in pass.live() {
            if pass.is_left_behind(alloc) {
                continue;
            }
            *pass
                .alloc_counts
                .entry(alloc.node_id.clone())
                .or_default()
                .entry(&alloc.task_group)
                .or_default() += 1;
        }
        pass
    }

    pub fn run(mut self) -> JobResult {
        // A decision of either step changes the state that the later steps read, so they wait for
        // the next round.
        if self.handle_disconnects() || self.check_rollout() {
            return self.result;
        }
        self.cancel_superseded_rollout();
        let stopped = self.entry.current.stopped;
        if stopped || self.job.is_launcher() {
            self.live().into_iter().for_each(|alloc| self.stop(alloc, "the job was stopped"));
            if !stopped {
                self.launch_if_due();
            } else if self.job.periodic.is_some() {
                self.stop_unplaced_launches();
            }
        } else if self.entry.finished.is_none() {
            self.stop_removed_groups();
            self.evict_from_draining_nodes();
            self.start_rollout();
            self.reconcile_groups();
        }
        self.stop_unused_prefetches();
        // Whether everything fits is known only after the last of the rounds.
        if !self.is_cut_short() {
            self.complete_evaluations();
        }
        let can_finish = stopped || (self.job.kind().is_batch() && !self.job.is_launcher());
        if can_finish && !self.has_work && self.entry.finished.is_none() {
            self.decide(Decision::Finish);
        }
        self.result
    }

    pub fn decide(&mut self, decision: Decision) {
        self.result.decisions.push(decision);
    }

    pub fn is_cut_short(&self) -> bool {
        self.result.decisions.len() >= self.most_decisions
    }

    pub fn wake_at(&mut self, at: Time) {
        self.result.wakeup = Some(self.result.wakeup.map_or(at, |earlier| earlier.min(at)));
    }

    /// The allocations that hold a slot, except those that this pass has stopped.
    pub fn live(&self) -> Vec<&'a Arc<Allocation>> {
        let allocs = self.state.allocs_of(self.entry);
        allocs
            .filter(|it| {
                it.is_live() && !it.set_aside && !it.is_prefetching && !self.has_stopped(it)
            })
            .collect()
    }

    pub fn has_stopped(&self, alloc: &Allocation) -> bool {
        self.stopped.contains(&alloc.id)
    }

    /// The group's allocations that the scheduler keeps up to date.
    pub fn live_in(&self, group: &str) -> Vec<&'a Arc<Allocation>> {
        let of_group = self.live().into_iter().filter(|alloc| alloc.task_group == group);
        of_group.filter(|alloc| !self.is_left_behind(alloc)).collect()
    }

    /// A disabled node gets no new work, so a system job stays at its old version there. That node
    /// is no part of a rollout until it is enabled.
    fn is_left_behind(&self, alloc: &Allocation) -> bool {
        if !self.job.kind().is_system() || self.is_current(alloc) {
            return false;
        }
        let node = self.state.node(&alloc.node_id).filter(|node| node.ineligible);
        let group = self.job.group(&alloc.task_group).filter(|group| group.count() > 0);
        node.zip(group).is_some_and(|(node, group)| {
            eligibility::check_constraints(self.job, group, node).is_ok()
        })
    }

    fn note_stopping(&mut self, alloc: &'a Arc<Allocation>) {
        let slot = (&*alloc.task_group, Slot::of(alloc, self.job));
        self.stopping.entry(slot).or_default().push(alloc);
    }

    /// The slot's earlier allocations that may still have a process.
    pub fn stopping_in(&self, group: &'a str, slot: &Slot) -> &[&'a Arc<Allocation>] {
        self.stopping.get(&(group, slot.clone())).map_or(&[], Vec::as_slice)
    }

    pub fn stop(&mut self, alloc: &'a Arc<Allocation>, reason: &str) {
        self.stopped.insert(&alloc.id);
        self.note_stopping(alloc);
        self.free_resources.release(alloc);
        let was_counted = !alloc.set_aside && !self.is_left_behind(alloc);
        let count = self
            .alloc_counts
            .get_mut(&alloc.node_id)
            .and_then(|groups| groups.get_mut(&*alloc.task_group));
        if let Some(count) = count.filter(|_| was_counted) {
            *count -= 1;
        }
        self.decide(Decision::Stop { alloc: alloc.id.clone(), reason: reason.to_owned() });
    }

    pub fn is_current(&self, alloc: &Allocation) -> bool {
        alloc.spec_index == self.entry.current.index
    }

    /// Whether the current version differs from the allocation's version in a way that cannot be
    /// updated in place.
    pub fn tasks_differ(&mut self, alloc: &Allocation) -> bool {
        let Some(version) = self.entry.version_at(alloc.spec_index) else { return true };
        let changes = self
            .changes_since
            .entry(version.index)
            .or_insert_with(|| diff::between(&version.job, self.job));
        // A script check runs a command, which is new work to a node that is disabled.
        let scripts = |job: &'a Job| {
            let services =
                job.group(&alloc.task_group).into_iter().flat_map(|it| it.all_services());
            services.flat_map(|it| &it.checks).filter(|check| !check.command.is_empty())
        };
        let is_disabled = self.state.node(&alloc.node_id).is_some_and(|node| node.ineligible);
        version.job.kind() != self.job.kind()
            || changes.iter().any(|change| change.replaces_allocs_of(&alloc.task_group))
            || (is_disabled
                && scripts(self.job).any(|new| scripts(&version.job).all(|old| old != new)))
    }

    fn cancel_superseded_rollout(&mut self) {
        if self.deployment.is_none()
            && self.entry.deployments.last().is_some_and(Deployment::is_active)
        {
            let description = match self.entry.current.stopped {
                true => "Cancelled because job is stopped",
                false => "Cancelled due to newer version of job",
            };
            self.end_rollout(DeploymentStatus::Cancelled, description.to_owned(), false);
        }
    }

    fn stop_removed_groups(&mut self) {
        for alloc in self.live() {
            if self.job.group(&alloc.task_group).is_none() {
                self.stop(alloc, "its group was removed");
            }
        }
    }

    fn complete_evaluations(&mut self) {
        let placement_failures = &self.result.placement_failures;
        let recorded = self.entry.blocked_evaluation().map(|eval| &eval.placement_failures);
        let has_changed = recorded
            .map_or(!placement_failures.is_empty(), |recorded| recorded != placement_failures);
        if has_changed
            || self.entry.evaluations.iter().any(|eval| eval.status == EvalStatus::Pending)
        {
            let (placement_failures, blocked_eval) = (placement_failures.clone(), new_id(self.rng));
            self.decide(Decision::Evaluated { placement_failures, blocked_eval });
        }
    }
}
