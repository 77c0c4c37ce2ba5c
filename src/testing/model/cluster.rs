//! The cluster of a history: the agent's real routes, state and scheduler, with a simulated node.
//! Every change to it passes through here, and is shown to the checker.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use serde::Deserialize;
use tokio::sync::Notify;

use super::checker::{Check, Checker};
use super::names::{Key, Owner};
use super::names::{Name, Namespace};
use super::node::{self, Outage, SimNode};
use super::observation::{Claim, Ending, Fact, Progress, RunId, Write};
use super::previews::{PreviewChecker, PreviewWrite};
use super::spec::Spec;
use super::step::OutsideEdit;
use super::{clock, trace};
use crate::agent::control::scheduler::Scheduler;
use crate::agent::control::server::{InMemoryServer, views};
use crate::agent::control::state::{
    ApplyResult, Command, JobEntry, PROTOCOL_LEVEL, Registration, Retention, State,
};
use crate::api::client::{object_in, variable_of_object};
use crate::model::ResourceKey;
use crate::model::{ClientStatus, DeploymentStatus, DynamicVolume, EvalId, JobKey, Time, Variable};

pub struct Cluster {
    pub server: InMemoryServer,
    pub checker: Checker,
    pub previews: PreviewChecker,
    /// Signals that [`Self::next_event`] has changed.
    pub rescheduled: Arc<Notify>,
    pub next_event: Option<Time>,
    /// How many writes the reconciler has made.
    pub writes: usize,
    scheduler: Scheduler,
    node: SimNode,
    rng: Rng,
    observed_index: u64,
}

/// Everything needed to go back to an earlier moment.
pub struct Snapshot(State, Checker, SimNode, Rng, Time);

#[derive(Deserialize)]
struct RecordFields {
    owner: String,
    job: Option<JobKey>,
    namespace: Option<String>,
    path: Option<String>,
    standing: Option<Standing>,
}

#[derive(Deserialize)]
struct Standing {
    state: String,
}

impl Cluster {
    pub fn new(seed: u64) -> Self {
        let mut cluster = Self {
            server: InMemoryServer::new(),
            checker: Checker::default(),
            previews: PreviewChecker::default(),
            rescheduled: Arc::default(),
            next_event: None,
            writes: 0,
            scheduler: Scheduler::default(),
            node: SimNode::new(seed),
            rng: Rng::with_seed(seed),
            observed_index: 0,
        };
        cluster.write(Command::RaiseProtocolLevel { level: PROTOCOL_LEVEL });
        cluster.write(Command::PutNode(Arc::new(SimNode::described())));
        cluster
    }

    pub fn snapshot(&self) -> Snapshot {
        let state = self.server.read(State::clone);
        Snapshot(state, self.checker.clone(), self.node.clone(), self.rng.clone(), Time::now())
    }

    pub fn restore(&mut self, Snapshot(state, checker, node, rng, now): Snapshot) {
        clock::set(now);
        (self.observed_index, self.node, self.rng) = (state.index(), node, rng);
        self.scheduler = Scheduler::default();
        self.server.change(|current| *current = state);
        self.checker.go_back_to(checker);
        self.schedule();
    }

    /// Applies the write that a route is waiting for, if there is one.
    pub fn apply_write_of(&mut self, run: RunId) -> bool {
        let Some((tag, command)) = self.server.next_write() else { return false };
        if PreviewChecker::is_preview_run(run) || PreviewWrite::of(&command).is_some() {
            self.apply_for_preview(run, tag, command);
            return true;
        }
        let write = self.describe(run, &command);
        let outcome = self.apply(command);
        trace::line(|| {
            format!("  run {run}: {write:?}{}", if outcome.is_ok() { "" } else { " refused" })
        });
        if outcome.is_ok() {
            self.writes += usize::from(!matches!(write, Write::Events(_)));
            self.checker.write(run, &write, self.server.read(State::index));
            self.observe_resource(&write);
        }
        self.server.answer_write(tag, outcome);
        self.schedule();
        true
    }

    fn apply_for_preview(&mut self, run: RunId, tag: u64, command: Command) {
        let write = PreviewWrite::of(&command);
        let is_events = matches!(&command, Command::PutVariable { variable, .. } if variable.path.starts_with("trueup/events/"));
        let detail = || format!("a preview writes {command:?}");
        self.checker.findings.require(
            Check::PreviewTouchesOnlyItsOwn,
            write.is_some() || is_events,
            detail,
        );
        let outcome = self.apply(command);
        trace::line(|| {
            format!("  run {run}: {write:?}{}", if outcome.is_ok() { "" } else { " refused" })
        });
        if let Some(write) = write.filter(|_| outcome.is_ok()) {
            self.writes += usize::from(!is_events);
            self.previews.write(run, write, &self.server, &mut self.checker.findings);
        }
        self.server.answer_write(tag, outcome);
        self.schedule();
    }

    pub fn end_run(&mut self, run: RunId, ending: &Ending) {
        if !PreviewChecker::is_preview_run(run) {
            self.checker.end(run, ending);
        }
        self.previews.end(run, ending, &self.server, &mut self.checker.findings);
    }

    fn describe(&mut self, run: RunId, command: &Command) -> Write {
        match command {
            Command::Register(Registration { job, stopped: true, .. }) => {
                Write::Remove(Key::of_job(&job.key()))
            }
            Command::Register(it) => Write::Put(Key::of_job(&it.job.key()), Spec::of_job(&it.job)),
            Command::Deregister { job, .. } => Write::Remove(Key::of_job(job)),
            Command::Abandon { job, .. } | Command::ForceReschedule { job, .. } => {
                Write::Rollout(Key::of_job(job))
            }
            Command::PutVariable { variable, .. } => {
                let items = self.server.open(variable).items;
                if let Some(key) = Key::parse(&variable.namespace, &variable.path) {
                    return Write::Put(key, Spec::of_items(&items));
                }
                if let Some((key, object)) = object_at(&variable.namespace, &variable.path) {
                    return Write::Put(
                        key,
                        Spec::of_object(&object_in(
                            &object,
                            &Variable { items, ..Variable::default() },
                        )),
                    );
                }
                items.values().for_each(|text| self.checker.stored(run, text));
                if let Some(events) = items.get("events") {
                    return Write::Events(deploys_in(events));
                }
                claim_in(&items)
                    .map_or(Write::SourceRecord, |(key, it)| Write::Record(key, Some(it)))
            }

            Command::DeleteVariable { namespace, path, .. } => {
                if let Some(key) =
                    Key::parse(namespace, path).or(object_at(namespace, path).map(|it| it.0))
                {
                    return Write::Remove(key);
                }
                let stored = self.server.read(|state| state.variable(namespace, path).cloned());
                let claim = stored.and_then(|it| claim_in(&self.server.open(&it).items));
                claim.map_or(Write::SourceRecord, |(key, _)| Write::Record(key, None))
            }
            Command::PutVolume { volume, .. } => Write::Put(
                Key::parse(&volume.namespace, &volume.name).unwrap(),
                Spec::of_volume(volume),
            ),
            other => panic!("the reconciler is not expected to write {other:?}"),
        }
    }

    fn observe_resource(&mut self, write: &Write) {
        let (key, spec) = match *write {
            Write::Put(key, spec) if !key.is_job() => (key, Some(spec)),
            Write::Remove(key) if !key.is_job() => (key, None),
            _ => return,
        };
        let (index, progress) = (self.server.read(State::index), Progress::Good);
        let fact = |spec| Fact {
            spec,
            index,
            progress,
            is_stopped: false,
            is_running: false,
            holds: None,
        };
        self.checker.observe(key, spec.map(fact));
    }

    fn apply(&mut self, command: Command) -> ApplyResult {
        self.server.change(|state| state.apply(command, Time::now()))
    }

    /// A write that is not the reconciler's. It may concern something that is not there.
    fn write(&mut self, command: Command) {
        let _ = self.apply(command);
        self.schedule();
    }

    /// Lets the scheduler finish, as the leader's loop does after each write.
    fn schedule(&mut self) {
        let now = Time::now();
        let next_collection = loop {
            self.observe_jobs();
            let (command, next_collection) = self.server.read(|state| {
                let (garbage, next) = Retention::default().due(state, now);
                (self.scheduler.round(state, now, self.rng.u64(..)).or(garbage), next)
            });
            let Some(command) = command else { break next_collection };
            self.apply(command).unwrap();
        };
        let next_report = self.server.read(|state| self.node.plan(state, now));
        let all = [next_report, next_collection, self.scheduler.next_wakeup()];
        let next = all.into_iter().flatten().min();
        if std::mem::replace(&mut self.next_event, next) != next {
            self.rescheduled.notify_one();
        }
    }

    fn observe_jobs(&mut self) {
        let Self { server, checker, observed_index, .. } = self;
        server.read(|state| {
            if state.jobs_index() <= *observed_index {
                return;
            }
            let gone = checker.jobs().filter(|key| state.entry(&key.job_key()).is_none());
            let changed = state
                .jobs_changed_after(*observed_index)
                .map(Key::of_job)
                .filter(|it| !it.namespace.is_preview());
            for key in gone.chain(changed).collect::<Vec<_>>() {
                checker.observe(key, state.job(&key.job_key()).map(|it| fact_of(state, it)));
            }
            *observed_index = state.index();
        });
    }

    /// Does what is due now.
    pub fn tick(&mut self) {
        let secrets = |key, spec| self.checker.secrets_of(key, spec);
        let reports = self.server.read(|state| self.node.reports(state, Time::now(), secrets));
        if !reports.is_empty() {
            self.apply(Command::Report(reports)).unwrap();
        }
        self.schedule();
    }

    /// A task's log repeats the message with which it failed.
    pub fn log_of(&self, alloc: &str) -> String {
        self.server.read(|state| {
            state.alloc(&alloc.to_owned().into()).map(|it| it.failure_reason()).unwrap_or_default()
        })
    }

    pub fn edit_from_outside(&mut self, key: Key, edit: OutsideEdit) {
        let (namespace, path) = (key.namespace.text().to_owned(), key.name.text().to_owned());
        let (fact, eval) = (self.checker.fact(key), EvalId::from(self.rng.u64(..).to_string()));
        let spec = match (edit, fact) {
            (OutsideEdit::Put(version), _) => Some(Spec {
                // An edit keeps the rest of an owned job, such as its sensitive value.
                sensitive: fact
                    .filter(|_| self.checker.is_owned(key))
                    .map_or(0, |it| it.spec.sensitive),
                ..Spec::at(Spec::FIRST_OUTSIDE_VERSION + version)
            }),
            (OutsideEdit::Start, Some(fact)) if fact.is_stopped => Some(fact.spec),
            (OutsideEdit::Stop | OutsideEdit::Purge, Some(_)) => None,
            _ => return,
        };
        let command = match spec {
            Some(spec) if key.is_job() => {
                let job = views::stored_form(spec.job(key));
                let (stopped, expect_index, force) = (false, None, false);
                Command::Register(Registration { job, stopped, expect_index, force, eval })
            }
            Some(spec) if let Some(object) = spec.object(key) => self.put(Variable {
                items: [("object".to_owned(), object.body.to_string())].into(),
                ..variable_of_object(&object.key)
            }),
            None if let Some(object) = key.as_object() => Command::DeleteVariable {
                namespace,
                path: variable_of_object(&object).path,
                expect_index: None,
            },
            Some(spec) if key.is_volume() => {
                let volume = DynamicVolume { id: eval.to_string().into(), ..spec.volume(key) };
                Command::PutVolume { volume: volume.into(), expect_index: None }
            }
            None if key.is_volume() => {
                let stored =
                    self.server.read(|state| state.volume(&namespace, &path).cloned().unwrap());
                // The cluster refuses to delete a volume that is in use.
                if !self.server.read(|state| state.users_of(&stored).is_empty()) {
                    return;
                }
                Command::DeleteVolume { id: stored.id }
            }
            Some(spec) => self.put(Variable {
                namespace,
                path,
                items: spec.items(key.name),
                ..Variable::default()
            }),
            None if key.is_job() => {
                Command::Deregister { job: key.job_key(), purge: edit == OutsideEdit::Purge, eval }
            }
            None => Command::DeleteVariable { namespace, path, expect_index: None },
        };
        self.apply(command).unwrap();
        self.checker.edited_from_outside(key);
        self.observe_resource(&spec.map_or(Write::Remove(key), |spec| Write::Put(key, spec)));
        self.schedule();
    }

    fn put(&self, variable: Variable) -> Command {
        Command::PutVariable { variable: self.server.seal(variable), expect_index: None }
    }

    pub fn crash_tasks_of(&mut self, key: Key) {
        let reports = self.server.read(|state| {
            let allocs = state.job(&key.job_key()).into_iter().flat_map(|it| state.allocs_of(it));
            let running = allocs.filter(|it| it.client_status == ClientStatus::Running);
            let secrets = |alloc| self.checker.secrets_of(key, node::spec_of(state, alloc));
            running.map(|it| node::crashed(it, &secrets(it), Time::now())).collect()
        });
        self.checker.disturb();
        self.write(Command::Report(reports));
    }

    pub fn set_outage(&mut self, outage: Option<Outage>) {
        self.node.outage = outage;
        self.checker.set_outage(outage.is_some());
    }

    pub fn collect_garbage(&mut self) {
        self.checker.disturb();
        self.write(self.server.read(Retention::everything));
    }

    pub fn put_newer_record(&mut self) {
        let items = [("format", "99"), ("record", r#"{"owner": "third", "job": 7}"#)];
        self.write(self.put(Variable {
            namespace: "default".into(),
            path: "trueup/jobs/legacy".into(),
            items: items.map(|(name, text)| (name.to_owned(), text.to_owned())).into(),
            ..Variable::default()
        }));
    }
}

/// The object that the embedded agent keeps in this variable.
fn object_at(namespace: &str, path: &str) -> Option<(Key, ResourceKey)> {
    let namespace = Namespace::parse(namespace)?;
    let mut all = Name::OBJECTS
        .into_iter()
        .filter_map(|it| Some((it.within(namespace), it.within(namespace).as_object()?)));
    all.find(|it| variable_of_object(&it.1).path == path)
}

/// Reads the stored format directly, and not through the reconciler's types.
fn claim_in(items: &BTreeMap<String, String>) -> Option<(Key, Claim)> {
    let record: RecordFields = serde_json::from_str(&items["record"]).unwrap();
    let key = match record.job {
        Some(job) => Key::of_job(&job),
        None => Key::parse(&record.namespace?, &record.path?)?,
    };
    let phase = record.standing.map(|it| it.state).unwrap_or_default();
    Some((key, Claim { owner: Owner::parse(&record.owner)?, phase }))
}

fn deploys_in(page: &str) -> Vec<Key> {
    let events: Vec<serde_json::Value> = serde_json::from_str(page).unwrap();
    let is_deploy = |it: &&serde_json::Value| it["kind"] == "deploy" || it["kind"] == "drift";
    let key = |it: &serde_json::Value| {
        let about = it["about"].as_object()?.values().next()?;
        Key::parse(it["namespace"].as_str()?, about.as_str().or(about[1].as_str())?)
    };
    events.iter().filter(is_deploy).filter_map(key).collect()
}

fn fact_of(state: &State, entry: &JobEntry) -> Fact {
    let (version, spec) = (&entry.current, Spec::of_job(&entry.current.job));
    let live = || state.allocs_of(entry).filter(|it| it.is_live());
    let running = || live().filter(|it| it.client_status == ClientStatus::Running);
    let ended = entry.terminations.values().find(|it| it.spec_index == version.index);
    let has_failed = entry.deployment().is_some_and(|it| it.status == DeploymentStatus::Failed);
    let progress = match (running().find(|it| it.spec_index == version.index), ended) {
        (Some(_), _) if version.job.kind().is_batch() => Progress::Up,
        (Some(it), _) if it.deployment_status.healthy == Some(true) => Progress::Good,
        (Some(it), _) if it.deployment_id.is_empty() && spec.flaw.is_none() => Progress::Good,
        (Some(_), _) => Progress::Up,
        (None, Some(ended)) if ended.status == ClientStatus::Complete => Progress::Good,
        (None, Some(ended)) => Progress::Failed { has_started: ended.crashed },
        (None, None) if has_failed => Progress::Failed { has_started: false },
        (None, None) => Progress::NotStarted,
    };
    Fact {
        spec,
        index: version.index,
        is_stopped: version.stopped,
        progress,
        is_running: running().next().is_some(),
        holds: live().find_map(|it| node::spec_of(state, it).needs),
    }
}
