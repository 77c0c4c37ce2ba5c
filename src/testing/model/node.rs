//! A simulated node. It looks at each allocation, and a moment later reports its next state.

use std::collections::BTreeMap;

use super::names::Key;
use super::spec::{Flaw, NODE_MEMORY_MB, Spec};
use crate::agent::control::state::State;
use crate::api::{AllocReport, HealthReport};
use crate::model::{
    AllocId, Allocation, Capacity, ClientStatus, DriverInfo, Nanos, Node, TaskEvent, TaskEventKind,
    TaskPhase, TaskState, Time,
};

/// A cause of failure that lies outside every spec.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    /// No task starts.
    Registry,
    /// A task that starts crashes.
    Database,
}

#[derive(Clone, Copy)]
enum Transition {
    Start,
    /// A service becomes healthy, a batch job succeeds, or either crashes.
    Settle,
    Stop,
}

#[derive(Clone)]
pub struct SimNode {
    pub outage: Option<Outage>,
    seed: u64,
    due: BTreeMap<AllocId, Time>,
}

pub fn spec_of(state: &State, alloc: &Allocation) -> Spec {
    Spec::of_job(&state.entry(&alloc.job_key()).unwrap().version_at(alloc.spec_index).unwrap().job)
}

fn key_of(alloc: &Allocation) -> Key {
    Key::parse(&alloc.namespace, &alloc.job_id).unwrap()
}

fn next_transition(state: &State, alloc: &Allocation) -> Option<Transition> {
    let has_ended = |id| state.alloc(id).is_none_or(|it| it.has_ended());
    let is_unjudged = !alloc.deployment_id.is_empty() && alloc.deployment_status.healthy.is_none();
    match alloc.client_status {
        _ if alloc.has_ended() => None,
        _ if !alloc.is_wanted() => Some(Transition::Stop),
        ClientStatus::Pending => {
            alloc.starts_after.iter().all(has_ended).then_some(Transition::Start)
        }
        _ if is_unjudged || key_of(alloc).is_batch() => Some(Transition::Settle),
        _ => (spec_of(state, alloc).flaw == Some(Flaw::Crashes)).then_some(Transition::Settle),
    }
}

impl SimNode {
    pub fn new(seed: u64) -> Self {
        Self { outage: None, seed, due: BTreeMap::new() }
    }

    pub fn described() -> Node {
        let driver = DriverInfo { detected: true, healthy: true, ..DriverInfo::default() };
        Node {
            id: "node".to_owned().into(),
            name: "node".to_owned(),
            datacenter: "dc1".to_owned(),
            node_pool: super::names::Name::Pool.text().to_owned(),
            drivers: [("raw_exec".to_owned(), driver)].into(),
            capacity: Capacity {
                cpu_mhz: 4000,
                memory_mb: NODE_MEMORY_MB,
                disk_mb: 100_000,
                networks: [("default".to_owned(), "127.0.0.1".to_owned())].into(),
                ..Capacity::default()
            },
            ..Node::default()
        }
    }

    /// Depends only on the seed and the job, so that two ways to the same state take equally long.
    fn pace(&self, alloc: &Allocation) -> u64 {
        fastrand::Rng::with_seed(self.seed ^ (key_of(alloc).name as u64) << 32).u64(1..8)
    }

    /// Notes the allocations that have something to do. Returns when the first of them is due.
    pub fn plan(&mut self, state: &State, now: Time) -> Option<Time> {
        for alloc in state.allocs().filter(|it| next_transition(state, it).is_some()) {
            let delay = Nanos::from_millis(50 * self.pace(alloc) as i64);
            self.due.entry(alloc.id.clone()).or_insert(now + delay);
        }
        self.due.values().min().copied()
    }

    /// `secrets` gives what a failing task of a job quotes.
    pub fn reports(
        &mut self,
        state: &State,
        now: Time,
        secrets: impl Fn(Key, Spec) -> String,
    ) -> Vec<AllocReport> {
        let due: Vec<_> = self.due.extract_if(.., |_, at| *at <= now).collect();
        let report = |(id, _): (AllocId, Time)| {
            let alloc = state.alloc(&id)?;
            let (key, spec) = (key_of(alloc), spec_of(state, alloc));
            let crashes = spec.flaw == Some(Flaw::Crashes) || self.outage == Some(Outage::Database);
            // Most services are healthy by their first report, which saves a round of requests.
            let is_quick = !crashes && !key.is_batch() && self.pace(alloc) < 7;
            Some(match next_transition(state, alloc)? {
                Transition::Start if self.outage == Some(Outage::Registry) => {
                    failed(alloc, TaskEventKind::DriverFailure, "the registry is down".into(), now)
                }
                Transition::Start => running(alloc, is_quick, now),
                Transition::Settle if crashes => crashed(alloc, &secrets(key, spec), now),
                Transition::Settle if !key.is_batch() => running(alloc, true, now),
                Transition::Settle | Transition::Stop => {
                    report(alloc, ClientStatus::Complete, |task| task.state = TaskPhase::Dead)
                }
            })
        };
        due.into_iter().filter_map(report).collect()
    }
}

fn report(
    alloc: &Allocation,
    status: ClientStatus,
    edit: impl FnOnce(&mut TaskState),
) -> AllocReport {
    let mut tasks = alloc.task_states.clone();
    edit(tasks.entry("main".to_owned()).or_default());
    AllocReport { id: alloc.id.clone(), status, tasks, ..AllocReport::default() }
}

fn running(alloc: &Allocation, is_healthy: bool, now: Time) -> AllocReport {
    let deployment = alloc.deployment_id.clone();
    let start = |task: &mut TaskState| {
        task.state = TaskPhase::Running;
        task.started_at.get_or_insert(now);
    };
    AllocReport {
        health: is_healthy.then_some(HealthReport { deployment, healthy: true, at: now }),
        ..report(alloc, ClientStatus::Running, start)
    }
}

pub fn crashed(alloc: &Allocation, secrets: &str, now: Time) -> AllocReport {
    failed(alloc, TaskEventKind::Terminated, format!("cannot log in with {secrets}"), now)
}

fn failed(alloc: &Allocation, kind: TaskEventKind, message: String, now: Time) -> AllocReport {
    report(alloc, ClientStatus::Failed, |task| {
        (task.state, task.failed) = (TaskPhase::Dead, true);
        task.events.push(TaskEvent::new(kind, now, message));
    })
}
