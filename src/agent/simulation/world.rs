//! The simulated cluster, and the loop that advances its clock from one event to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;

use super::node::SimNode;
use super::{trace, wakeups};
use crate::agent::control::scheduler::Scheduler;
use crate::agent::control::state::{
    ApplyResult, Command, JobEntry, PROTOCOL_LEVEL, Registration, Retention, State,
};
use crate::api::AllocReport;
use crate::model::{
    AllocId, Allocation, ClientStatus, DEFAULT_NAMESPACE, Deployment, EvalId, Job, JobKey, Nanos,
    Node, NodeId, NodeStatus, Time,
};

/// 2030-01-01, at midnight in UTC.
pub const START: Time = Time(1_893_456_000 * 1_000_000_000);
const COMMIT_TIME: Nanos = Nanos::from_millis(1);
const HEARTBEAT_TIMEOUT: Nanos = Nanos::from_secs(10);
/// A scheduler that makes decisions for this many rounds, with nothing else happening, is in a
/// loop.
const ROUNDS_TO_SETTLE: u32 = 100;

pub struct World {
    pub now: Time,
    pub rng: Rng,
    pub state: State,
    pub scheduler: Scheduler,
    pub retention: Retention,
    pub sim_nodes: BTreeMap<NodeId, SimNode>,
    /// While this is set, reports are lost or delayed, and pulls fail.
    pub injects_faults: bool,
    late_reports: Vec<(Time, Vec<AllocReport>)>,
    /// The allocations that a rollout placed in exchange for one that it stopped.
    pub replacements: BTreeSet<AllocId>,
    /// A planted bug that alters the scheduler's decisions.
    pub alter_decisions: Option<fn(&State, &mut Command)>,
    /// A planted bug that alters the jobs that the scheduler sees. The checker sees the originals.
    pub alter_job: Option<fn(&mut Job)>,
    pub declared: BTreeMap<JobKey, Job>,
    rounds_in_a_row: u32,
    pub is_traced: bool,
}

pub fn key(job: &str) -> JobKey {
    JobKey::new(DEFAULT_NAMESPACE, job)
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut state = State::default();
        state.apply(Command::RaiseProtocolLevel { level: PROTOCOL_LEVEL }, START).unwrap();
        Self {
            now: START,
            rng: Rng::with_seed(seed),
            state,
            scheduler: Scheduler::default(),
            retention: Retention::default(),
            sim_nodes: BTreeMap::new(),
            injects_faults: false,
            late_reports: Vec::new(),
            replacements: BTreeSet::new(),
            alter_decisions: None,
            alter_job: None,
            declared: BTreeMap::new(),
            rounds_in_a_row: 0,
            is_traced: false,
        }
    }

    pub fn add_node(&mut self, node: Node) {
        self.sim_nodes.insert(node.id.clone(), SimNode::default());
        self.write(Command::PutNode(Arc::new(node))).unwrap();
    }

    pub fn write(&mut self, command: Command) -> ApplyResult {
        if self.is_traced {
            trace::print(&self.state, &command, self.now - START);
        }
        let before = wakeups::Seen::in_state(&self.state);
        let result = self.state.apply(command, self.now);
        before.check_change(&mut self.state);
        result
    }

    pub fn eval_id(&mut self) -> EvalId {
        self.rng.u64(..).to_string().into()
    }

    pub fn register(&mut self, mut job: Job, force: bool) {
        job.canonicalize();
        self.declared.insert(job.key(), job.clone());
        self.alter_job.iter().for_each(|alter| alter(&mut job));
        let (job, eval) = (Arc::new(job), self.eval_id());
        let registration = Registration { job, stopped: false, expect_index: None, force, eval };
        self.write(Command::Register(registration)).unwrap();
    }

    pub fn deregister(&mut self, job: JobKey, purge: bool) {
        self.declared.remove(&job);
        let eval = self.eval_id();
        // It may have been purged or collected already.
        let _ = self.write(Command::Deregister { job, purge, eval });
    }

    pub fn promote(&mut self, job: &JobKey) -> bool {
        let deployment = self.state.job(job).and_then(JobEntry::deployment).map(|it| it.id.clone());
        deployment.is_some_and(|deployment| {
            self.write(Command::Promote { job: job.clone(), deployment }).is_ok()
        })
    }

    /// The new leader starts from a snapshot, with an empty scheduler.
    pub fn change_leader(&mut self) {
        self.state = self.state.restore_and_check().unwrap_or_else(|broken| panic!("{broken}"));
        let cost_of_a_round = std::mem::take(&mut self.scheduler).cost_of_a_round;
        self.scheduler.cost_of_a_round = cost_of_a_round;
    }

    pub fn disconnect(&mut self, node: &NodeId) {
        self.sim_nodes.get_mut(node).unwrap().disconnected_since.get_or_insert(self.now);
    }

    pub fn reconnect(&mut self, node: &NodeId) {
        self.sim_nodes.get_mut(node).unwrap().disconnected_since = None;
        let status = NodeStatus::Ready;
        self.write(Command::SetNodeStatus { node: node.clone(), status }).unwrap();
    }

    pub fn run_for(&mut self, span: Nanos) {
        let end = self.now + span;
        while let Some(next) = self.step().filter(|next| *next <= end) {
            self.now = self.now.max(next);
        }
        self.now = end;
    }

    /// Does everything that is due now, and returns the time of the next event.
    pub fn step(&mut self) -> Option<Time> {
        let has_written = self.run_nodes();
        let decisions = self.scheduler.round(&self.state, self.now, self.rng.u64(..));
        let (garbage, next_collection) = self.retention.due(&self.state, self.now);
        let has_queue = self.scheduler.next_wakeup() == Some(self.now);
        let is_settled = decisions.is_none() && garbage.is_none() && !has_queue;
        for mut command in decisions.into_iter().chain(garbage) {
            self.alter_decisions
                .iter()
                .for_each(|alter_decisions| alter_decisions(&self.state, &mut command));
            self.note_replacements(&command);
            self.write(command).unwrap();
        }
        self.rounds_in_a_row = if is_settled || has_written { 0 } else { self.rounds_in_a_row + 1 };
        assert!(self.rounds_in_a_row < ROUNDS_TO_SETTLE, "the scheduler never settles");
        self.check_safety();
        if !is_settled {
            return Some(self.now + COMMIT_TIME);
        }
        self.check_that_waits_have_reasons();
        let sim_nodes = self.sim_nodes.iter().flat_map(|(id, sim_node)| {
            [sim_node.next_event(&self.state, id, self.now), self.missed_heartbeat(id)]
        });
        let late = self.late_reports.iter().map(|(at, _)| Some(*at));
        sim_nodes.chain(late).chain([self.scheduler.next_wakeup(), next_collection]).flatten().min()
    }

    /// Returns whether anything was written to the state.
    fn run_nodes(&mut self) -> bool {
        let now = self.now;
        let due = self.late_reports.extract_if(.., |(at, _)| *at <= now);
        let mut commands: Vec<_> = due.map(|(_, reports)| Command::Report(reports)).collect();
        for (id, sim_node) in &mut self.sim_nodes {
            sim_node.run(&self.state, id, now, self.injects_faults, &mut self.rng);
            let Some(reports) = sim_node.reports_due(now) else { continue };
            if !self.injects_faults || self.rng.u8(..5) > 0 {
                sim_node.acknowledge();
                commands.push(Command::Report(reports));
            } else if self.rng.bool() {
                // The node gives up on this attempt and retries, but the report still arrives late.
                self.late_reports
                    .push((now + Nanos::from_millis(self.rng.i64(1..30_000)), reports));
            }
        }
        let silent = self
            .sim_nodes
            .keys()
            .filter(|id| self.missed_heartbeat(id).is_some_and(|at| at <= now));
        commands.extend(
            silent.map(|id| Command::SetNodeStatus { node: id.clone(), status: NodeStatus::Down }),
        );
        let has_written = !commands.is_empty();
        for command in commands {
            self.write(command).unwrap();
        }
        has_written
    }

    fn missed_heartbeat(&self, node: &NodeId) -> Option<Time> {
        let is_ready = self.state.node(node)?.status == NodeStatus::Ready;
        self.sim_nodes[node]
            .disconnected_since
            .filter(|_| is_ready)
            .map(|since| since + HEARTBEAT_TIMEOUT)
    }

    pub fn entry(&self, job: &str) -> &JobEntry {
        self.state.job(&key(job)).unwrap()
    }

    pub fn rollout(&self, job: &str) -> &Deployment {
        self.entry(job).deployments.last().unwrap()
    }

    /// The job's running allocations, ordered by slot.
    pub fn running(&self, job: &str) -> Vec<Arc<Allocation>> {
        let allocs = self.state.allocs_of(self.entry(job)).cloned();
        let mut running: Vec<_> =
            allocs.filter(|it| it.client_status == ClientStatus::Running).collect();
        running.sort_by_key(|alloc| (alloc.slot(), alloc.create_index));
        running
    }
}
