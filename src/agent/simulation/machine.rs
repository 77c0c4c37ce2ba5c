//! A simulated node. It runs the real allocation lifecycle over fake processes, which behave as
//! their task's `DOES` variable says.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::agent::control::state::State;
use crate::agent::node::lifecycle::{
    AllocLife, Effect, Event, Exit, Remedy, StartFailure, TaskNews,
};
use crate::api::{AllocReport, Assigned};
use crate::model::{AllocId, Nanos, NodeId, Task, Time};

const LATENCY: Nanos = Nanos::from_millis(5);
const RESEND_AFTER: Nanos = Nanos::from_secs(1);

#[derive(Default)]
pub struct Machine {
    pub silent_since: Option<Time>,
    pub tenants: BTreeMap<AllocId, Tenant>,
    assignment_index: u64,
    unreported: BTreeSet<AllocId>,
    quiet_until: Time,
}

/// An allocation on a simulated node.
pub struct Tenant {
    pub life: AllocLife,
    pub assigned: Assigned,
    pub processes: BTreeMap<String, Process>,
    pub is_blocked: bool,
    is_dropped: bool,
    has_stepped: bool,
    report: AllocReport,
}

pub struct Process {
    pub has_started: bool,
    /// The next update that the process produces by itself, and when.
    pub next: Option<(Time, TaskNews)>,
}

struct Moment<'a> {
    now: Time,
    is_troubled: bool,
    rng: &'a mut Rng,
}

impl Machine {
    pub fn run(&mut self, state: &State, id: &NodeId, now: Time, is_troubled: bool, rng: &mut Rng) {
        let moment = &mut Moment { now, is_troubled, rng };
        if self.silent_since.is_none()
            && let Some(assignment) = state.assignment_after(id, self.assignment_index)
        {
            self.assignment_index = assignment.index;
            self.take_up(assignment.allocations, moment);
        }
        self.tenants.values_mut().for_each(|tenant| tenant.do_what_is_due(moment));
        while let Some(id) = self
            .tenants
            .keys()
            .find(|id| self.tenants[id].is_blocked && !self.must_wait(id))
            .cloned()
        {
            self.assign(&id, moment);
        }
        self.tenants.retain(|_, tenant| !(tenant.is_dropped && tenant.life.has_ended()));
        for (id, tenant) in &mut self.tenants {
            let report = std::mem::take(&mut tenant.has_stepped).then(|| tenant.life.report());
            if let Some(report) = report.filter(|report| *report != tenant.report) {
                tenant.report = report;
                self.unreported.insert(id.clone());
            }
        }
        self.unreported.retain(|id| self.tenants.contains_key(id));
    }

    fn take_up(&mut self, assignment: Vec<Assigned>, moment: &mut Moment) {
        let listed: BTreeSet<_> = assignment.iter().map(|it| it.alloc.id.clone()).collect();
        for (_, tenant) in self.tenants.iter_mut().filter(|(id, _)| !listed.contains(id)) {
            (tenant.is_dropped, tenant.is_blocked) = (true, false);
            tenant.step(Event::Dropped, moment);
        }
        let mut changed = Vec::new();
        for assigned in assignment {
            let id = assigned.alloc.id.clone();
            match self.tenants.get_mut(&id) {
                Some(known) if known.assigned.alloc.modify_index == assigned.alloc.modify_index => {
                    continue;
                }
                Some(known) => known.assigned = assigned,
                None if assigned.alloc.has_ended() => continue,
                None => drop(self.tenants.insert(id.clone(), Tenant::new(assigned, moment.now))),
            }
            changed.push(id);
        }
        changed.iter().for_each(|id| self.assign(id, moment));
    }

    fn must_wait(&self, id: &AllocId) -> bool {
        let earlier = self.tenants[id].assigned.alloc.starts_after.iter();
        earlier.filter_map(|id| self.tenants.get(id)).any(|it| !it.life.has_ended())
    }

    fn assign(&mut self, id: &AllocId, moment: &mut Moment) {
        let blocked = self.must_wait(id);
        let tenant = self.tenants.get_mut(id).unwrap();
        tenant.is_blocked = blocked;
        let Assigned { alloc, job, .. } = tenant.assigned.clone();
        tenant.step(Event::Assigned { alloc: &alloc, job: &job, blocked }, moment);
    }

    pub fn reports_due(&mut self, now: Time) -> Option<Vec<AllocReport>> {
        if self.silent_since.is_some() || self.unreported.is_empty() || now < self.quiet_until {
            return None;
        }
        self.quiet_until = now + RESEND_AFTER;
        Some(self.unreported.iter().map(|id| self.tenants[id].report.clone()).collect())
    }

    pub fn acknowledge(&mut self) {
        self.unreported.clear();
        self.quiet_until = Time::default();
    }

    pub fn next_event(&self, state: &State, id: &NodeId, now: Time) -> Option<Time> {
        let is_connected = self.silent_since.is_none();
        let has_word = is_connected && state.assignment_after(id, self.assignment_index).is_some();
        let has_report = is_connected && !self.unreported.is_empty();
        let talk = [has_word.then_some(now + LATENCY), has_report.then_some(self.quiet_until)];
        self.tenants.values().map(Tenant::next_event).chain(talk).flatten().min()
    }

    /// Restarts the agent from what it had stored. After a reboot its tasks are gone too.
    pub fn restart(&mut self, is_reboot: bool, now: Time, rng: &mut Rng) {
        let moment = &mut Moment { now, is_troubled: true, rng };
        for tenant in self.tenants.values_mut() {
            tenant.life =
                serde_json::from_str(&serde_json::to_string(&tenant.life).unwrap()).unwrap();
            tenant.processes.retain(|_, process| process.has_started && !is_reboot);
            tenant.step(Event::Restored, moment);
        }
        for id in self.tenants.keys().cloned().collect::<Vec<_>>() {
            match self.tenants.get_mut(&id).filter(|tenant| tenant.is_dropped) {
                Some(dropped) => dropped.step(Event::Dropped, moment),
                None => self.assign(&id, moment),
            }
        }
    }
}

impl Tenant {
    fn new(assigned: Assigned, now: Time) -> Self {
        let life = AllocLife::new(&assigned.alloc, &assigned.job, now);
        let processes = BTreeMap::new();
        Self {
            life,
            assigned,
            processes,
            is_blocked: false,
            is_dropped: false,
            has_stepped: true,
            report: AllocReport::default(),
        }
    }

    pub fn next_event(&self) -> Option<Time> {
        let own = self.processes.values().filter_map(|process| Some(process.next.as_ref()?.0));
        own.chain(self.life.wake_at()).min()
    }

    pub fn crash(&mut self, now: Time) {
        if let Some(process) = self.processes.values_mut().find(|process| process.has_started) {
            process.next = Some((now, TaskNews::Exited(Exit::Code(1))));
        }
    }

    fn do_what_is_due(&mut self, moment: &mut Moment) {
        let now = moment.now;
        let take_due = |(task, process): (&String, &mut Process)| {
            Some((task.clone(), process.next.take_if(|(at, _)| *at <= now)?.1))
        };
        while let Some((task, news)) = self.processes.iter_mut().find_map(take_due) {
            if !matches!(news, TaskNews::Started(_)) {
                self.processes.remove(&task);
            } else if !self.processes[&task].has_started {
                let next = self.natural_end(&task, moment);
                self.processes.insert(task.clone(), Process { has_started: true, next });
            }
            self.step(Event::Task { task: &task, news }, moment);
        }
        if self.life.wake_at().is_some_and(|at| at <= now) {
            self.step(Event::Tick, moment);
            assert!(self.life.wake_at().is_none_or(|at| at > now), "a task wakes for nothing");
        }
    }

    fn task(&self, name: &str) -> &Task {
        self.assigned.job.group(&self.assigned.alloc.task_group).unwrap().task(name).unwrap()
    }

    fn does(&self, task: &str, what: &str) -> bool {
        self.task(task).env.get("DOES").is_some_and(|does| does == what)
    }

    fn natural_end(&self, task: &str, moment: &mut Moment) -> Option<(Time, TaskNews)> {
        let hook = self.task(task).lifecycle.as_ref();
        let (code, millis) =
            match hook.map_or(self.assigned.job.kind().is_batch(), |it| !it.sidecar) {
                _ if self.does(task, "crash") => (1, 100),
                true if self.does(task, "linger") => (0, 90_000),
                true => (0, moment.rng.i64(100..3000)),
                false => return None,
            };
        Some((moment.now + Nanos::from_millis(millis), TaskNews::Exited(Exit::Code(code))))
    }

    fn step(&mut self, event: Event, moment: &mut Moment) {
        self.has_stepped = true;
        for effect in self.life.step(event, moment.now) {
            self.perform(effect, moment);
        }
        assert!(!self.life.has_ended() || self.processes.is_empty(), "a process was left behind");
    }

    fn perform(&mut self, effect: Effect, moment: &mut Moment) {
        let soon = moment.now + Nanos::from_millis(moment.rng.i64(1..200));
        match effect {
            Effect::Start { task, .. } => {
                let fails = |remedy| {
                    TaskNews::StartFailed(StartFailure {
                        message: "the pull failed".into(),
                        remedy,
                    })
                };
                let news = match () {
                    () if self.does(&task, "name no image") => fails(Remedy::None),
                    () if moment.is_troubled && moment.rng.u8(..8) == 0 => fails(Remedy::Retry),
                    () => TaskNews::Started(soon),
                };
                let process = Process { has_started: false, next: Some((soon, news)) };
                assert!(self.processes.insert(task, process).is_none(), "a task was started twice");
            }
            Effect::Adopt { task, .. } if self.processes.contains_key(&task) => {
                self.step(Event::Task { task: &task, news: TaskNews::Started(moment.now) }, moment);
            }
            Effect::Adopt { task, .. } => {
                let next = Some((soon, TaskNews::Vanished));
                self.processes.insert(task, Process { has_started: false, next });
            }
            Effect::Stop { task, .. }
                if self.does(&task, "ignore signals") && self.processes[&task].has_started => {}
            Effect::Stop { task, .. } | Effect::Kill { task } => {
                let process = self.processes.get_mut(&task).expect("a dead task was signalled");
                let news = if process.has_started {
                    TaskNews::Exited(Exit::Signal(15))
                } else {
                    TaskNews::Vanished
                };
                process.next = Some((soon, news));
            }
        }
    }
}
