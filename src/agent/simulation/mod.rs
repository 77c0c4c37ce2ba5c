//! Runs the real `state`, `scheduler` and `lifecycle` on a virtual clock. Only the processes, the
//! network and the leader's loop are simulated.

mod chaos;
mod checker;
mod jobs;
mod machine;
mod scenarios;
mod trace;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;

use crate::agent::control::scheduler::Scheduler;
use crate::agent::control::state::{Command, JobEntry, Outcome, Registration, Retention, State};
use crate::api::AllocReport;
use crate::model::{
    AllocId, Allocation, ClientStatus, DEFAULT_NAMESPACE, Deployment, EvalId, Job, JobKey, Nanos,
    Node, NodeId, NodeStatus, Time,
};
use machine::Machine;

/// 2030-01-01, at midnight in UTC.
const START: Time = Time(1_893_456_000 * 1_000_000_000);
const COMMIT_TIME: Nanos = Nanos::from_millis(1);
const HEARTBEAT_LIMIT: Nanos = Nanos::from_secs(10);
/// A scheduler that makes decisions for this many rounds, with nothing else happening, is in a
/// loop.
const ROUNDS_TO_SETTLE: u32 = 100;

struct World {
    now: Time,
    rng: Rng,
    state: State,
    scheduler: Scheduler,
    retention: Retention,
    machines: BTreeMap<NodeId, Machine>,
    /// While this is set, reports are lost or delayed, and pulls fail.
    is_troubled: bool,
    late_reports: Vec<(Time, Vec<AllocReport>)>,
    /// The allocations that a rollout placed in exchange for one that it stopped.
    replacements: BTreeSet<AllocId>,
    /// A planted bug that alters the scheduler's decisions.
    sabotage: Option<fn(&State, &mut Command)>,
    /// A planted bug that alters the jobs that the scheduler sees. The checker sees the originals.
    distortion: Option<fn(&mut Job)>,
    declared: BTreeMap<JobKey, Job>,
    rounds_in_a_row: u32,
    is_traced: bool,
}

fn key(job: &str) -> JobKey {
    JobKey::new(DEFAULT_NAMESPACE, job)
}

impl World {
    fn new(seed: u64) -> Self {
        Self {
            now: START,
            rng: Rng::with_seed(seed),
            state: State::default(),
            scheduler: Scheduler::default(),
            retention: Retention::default(),
            machines: BTreeMap::new(),
            is_troubled: false,
            late_reports: Vec::new(),
            replacements: BTreeSet::new(),
            sabotage: None,
            distortion: None,
            declared: BTreeMap::new(),
            rounds_in_a_row: 0,
            is_traced: false,
        }
    }

    fn add_node(&mut self, node: Node) {
        self.machines.insert(node.id.clone(), Machine::default());
        self.write(Command::PutNode(Arc::new(node))).unwrap();
    }

    fn write(&mut self, command: Command) -> Outcome {
        if self.is_traced {
            trace::print(&self.state, &command, self.now - START);
        }
        self.state.apply(command, self.now)
    }

    fn eval_id(&mut self) -> EvalId {
        self.rng.u64(..).to_string().into()
    }

    fn register(&mut self, mut job: Job, force: bool) {
        job.canonicalize();
        self.declared.insert(job.key(), job.clone());
        self.distortion.iter().for_each(|distort| distort(&mut job));
        let (job, eval) = (Arc::new(job), self.eval_id());
        let registration = Registration { job, stopped: false, expect_index: None, force, eval };
        self.write(Command::Register(registration)).unwrap();
    }

    fn deregister(&mut self, job: JobKey, purge: bool) {
        self.declared.remove(&job);
        let eval = self.eval_id();
        // It may have been purged or collected already.
        let _ = self.write(Command::Deregister { job, purge, eval });
    }

    fn promote(&mut self, job: &JobKey) -> bool {
        let deployment = self.state.job(job).and_then(JobEntry::deployment).map(|it| it.id.clone());
        deployment.is_some_and(|deployment| {
            self.write(Command::Promote { job: job.clone(), deployment }).is_ok()
        })
    }

    /// The new leader starts from a snapshot, with an empty scheduler.
    fn change_leader(&mut self) {
        self.state = self.state.checked_copy().unwrap_or_else(|broken| panic!("{broken}"));
        self.scheduler = Scheduler::default();
    }

    fn cut_off(&mut self, node: &NodeId) {
        self.machines.get_mut(node).unwrap().silent_since.get_or_insert(self.now);
    }

    fn reconnect(&mut self, node: &NodeId) {
        self.machines.get_mut(node).unwrap().silent_since = None;
        let status = NodeStatus::Ready;
        self.write(Command::SetNodeStatus { node: node.clone(), status }).unwrap();
    }

    fn run_for(&mut self, span: Nanos) {
        let end = self.now + span;
        while let Some(next) = self.step().filter(|next| *next <= end) {
            self.now = self.now.max(next);
        }
        self.now = end;
    }

    /// Does everything that is due now, and returns the time of the next event.
    fn step(&mut self) -> Option<Time> {
        let heard = self.run_machines();
        let decisions = self.scheduler.round(&self.state, self.now, self.rng.u64(..));
        let (garbage, next_collection) = self.retention.due(&self.state, self.now);
        let is_settled = decisions.is_none() && garbage.is_none();
        for mut command in decisions.into_iter().chain(garbage) {
            self.sabotage.iter().for_each(|sabotage| sabotage(&self.state, &mut command));
            self.note_replacements(&command);
            self.write(command).unwrap();
        }
        self.rounds_in_a_row = if is_settled || heard { 0 } else { self.rounds_in_a_row + 1 };
        assert!(self.rounds_in_a_row < ROUNDS_TO_SETTLE, "the scheduler never settles");
        self.check_safety();
        if !is_settled {
            return Some(self.now + COMMIT_TIME);
        }
        self.check_that_waits_have_reasons();
        let machines = self.machines.iter().flat_map(|(id, machine)| {
            [machine.next_event(&self.state, id, self.now), self.missed_heartbeat(id)]
        });
        let late = self.late_reports.iter().map(|(at, _)| Some(*at));
        machines.chain(late).chain([self.scheduler.next_wakeup(), next_collection]).flatten().min()
    }

    /// Returns whether anything was written to the state.
    fn run_machines(&mut self) -> bool {
        let now = self.now;
        let due = self.late_reports.extract_if(.., |(at, _)| *at <= now);
        let mut commands: Vec<_> = due.map(|(_, reports)| Command::Report(reports)).collect();
        for (id, machine) in &mut self.machines {
            machine.run(&self.state, id, now, self.is_troubled, &mut self.rng);
            let Some(reports) = machine.reports_due(now) else { continue };
            if !self.is_troubled || self.rng.u8(..5) > 0 {
                machine.acknowledge();
                commands.push(Command::Report(reports));
            } else if self.rng.bool() {
                // The node gives up on this attempt and retries, but the report still arrives late.
                self.late_reports
                    .push((now + Nanos::from_millis(self.rng.i64(1..30_000)), reports));
            }
        }
        let silent =
            self.machines.keys().filter(|id| self.missed_heartbeat(id).is_some_and(|at| at <= now));
        commands.extend(
            silent.map(|id| Command::SetNodeStatus { node: id.clone(), status: NodeStatus::Down }),
        );
        let heard = !commands.is_empty();
        for command in commands {
            self.write(command).unwrap();
        }
        heard
    }

    fn missed_heartbeat(&self, node: &NodeId) -> Option<Time> {
        let is_ready = self.state.node(node)?.status == NodeStatus::Ready;
        self.machines[node].silent_since.filter(|_| is_ready).map(|since| since + HEARTBEAT_LIMIT)
    }

    fn entry(&self, job: &str) -> &JobEntry {
        self.state.job(&key(job)).unwrap()
    }

    fn rollout(&self, job: &str) -> &Deployment {
        self.entry(job).deployments.last().unwrap()
    }

    /// The job's running allocations, ordered by slot.
    fn running(&self, job: &str) -> Vec<Arc<Allocation>> {
        let allocs = self.state.allocs_of(self.entry(job)).cloned();
        let mut running: Vec<_> =
            allocs.filter(|it| it.client_status == ClientStatus::Running).collect();
        running.sort_by_key(|alloc| (alloc.slot(), alloc.create_index));
        running
    }
}
