//! A simulated node. It runs the real allocation lifecycle over fake processes, which behave as
//! their task's `DOES` variable says.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::agent::control::state::State;
use crate::agent::node::lifecycle::{
    AllocStateMachine, Effect, Event, Exit, MonotonicTime, Now, RenderedFrom, StartFailure,
    StartFailureKind, TaskRequest, TaskUpdate,
};
use crate::api::{AllocReport, AssignedAlloc};
use crate::model::{AllocId, DEFAULT_NAMESPACE, Nanos, NodeId, Task, Time};

const LATENCY: Nanos = Nanos::from_millis(5);
const RESEND_AFTER: Nanos = Nanos::from_secs(1);

#[derive(Default)]
pub struct SimNode {
    pub disconnected_since: Option<Time>,
    pub sim_allocs: BTreeMap<AllocId, SimAlloc>,
    assignment_index: u64,
    unreported: BTreeSet<AllocId>,
    next_report_at: Time,
    secret: Option<Secret>,
}

/// The one variable that a simulated template reads. A task that gets the value "bad" crashes.
pub const SECRET: &str = "nomad/jobs";

/// The variable's modify index, and whether its value is bad.
type Secret = (u64, bool);

/// The template of a task `main`, which restarts it.
#[derive(Default)]
pub struct SimTemplate {
    pub rendered: Option<Secret>,
    run: u32,
    is_starting: bool,
    /// The number of its wait for a turn, and whether that is still open.
    wait: (u64, bool),
}

/// An allocation on a simulated node.
pub struct SimAlloc {
    pub lifecycle: AllocStateMachine,
    pub assigned: AssignedAlloc,
    pub processes: BTreeMap<String, Process>,
    pub is_blocked: bool,
    is_dropped: bool,
    has_stepped: bool,
    pub template: SimTemplate,
    report: AllocReport,
}

pub struct Process {
    pub has_started: bool,
    /// The next update that the process produces by itself, and when.
    pub next: Option<(Time, TaskUpdate)>,
}

struct StepContext<'a> {
    now: Time,
    injects_faults: bool,
    rng: &'a mut Rng,
}

fn on_both_clocks(wall: Time) -> Now {
    Now { wall, monotonic: MonotonicTime(wall.0) }
}

impl SimNode {
    pub fn run(
        &mut self,
        state: &State,
        id: &NodeId,
        now: Time,
        injects_faults: bool,
        rng: &mut Rng,
    ) {
        let context = &mut StepContext { now, injects_faults, rng };
        if self.disconnected_since.is_none()
            && let Some(assignment) = state.assignment_after(id, self.assignment_index)
        {
            self.assignment_index = assignment.index;
            self.apply_assignment(assignment.allocations, context);
        }
        self.sim_allocs.values_mut().for_each(|sim_alloc| sim_alloc.do_what_is_due(context));
        if self.disconnected_since.is_none() {
            self.secret = state
                .variable(DEFAULT_NAMESPACE, SECRET)
                .map(|it| (it.modify_index, it.items["value"] == "bad"));
        }
        self.sim_allocs.values_mut().for_each(|sim_alloc| sim_alloc.render(self.secret, context));
        while let Some(id) = self
            .sim_allocs
            .keys()
            .find(|id| self.sim_allocs[id].is_blocked && !self.must_wait(id))
            .cloned()
        {
            self.assign(&id, context);
        }
        self.sim_allocs
            .retain(|_, sim_alloc| !(sim_alloc.is_dropped && sim_alloc.lifecycle.has_ended()));
        for (id, sim_alloc) in &mut self.sim_allocs {
            let report =
                std::mem::take(&mut sim_alloc.has_stepped).then(|| sim_alloc.lifecycle.report());
            if let Some(report) = report.filter(|report| *report != sim_alloc.report) {
                sim_alloc.report = report;
                self.unreported.insert(id.clone());
            }
        }
        self.unreported.retain(|id| self.sim_allocs.contains_key(id));
    }

    fn apply_assignment(&mut self, assignment: Vec<AssignedAlloc>, context: &mut StepContext) {
        let listed: BTreeSet<_> = assignment.iter().map(|it| it.alloc.id.clone()).collect();
        for (_, sim_alloc) in self.sim_allocs.iter_mut().filter(|(id, _)| !listed.contains(id)) {
            (sim_alloc.is_dropped, sim_alloc.is_blocked) = (true, false);
            sim_alloc.step(Event::Dropped, context);
        }
        let mut changed = Vec::new();
        for assigned in assignment {
            let id = assigned.alloc.id.clone();
            match self.sim_allocs.get_mut(&id) {
                Some(known) if known.assigned.alloc.modify_index == assigned.alloc.modify_index => {
                    continue;
                }
                Some(known) => known.assigned = assigned,
                None if assigned.alloc.has_ended() => continue,
                None => {
                    drop(self.sim_allocs.insert(id.clone(), SimAlloc::new(assigned, context.now)))
                }
            }
            changed.push(id);
        }
        changed.iter().for_each(|id| self.assign(id, context));
    }

    fn must_wait(&self, id: &AllocId) -> bool {
        let earlier = self.sim_allocs[id].assigned.alloc.starts_after.iter();
        earlier.filter_map(|id| self.sim_allocs.get(id)).any(|it| !it.lifecycle.has_ended())
    }

    fn assign(&mut self, id: &AllocId, context: &mut StepContext) {
        let blocked = self.must_wait(id);
        let sim_alloc = self.sim_allocs.get_mut(id).unwrap();
        sim_alloc.is_blocked = blocked;
        let AssignedAlloc { alloc, job, .. } = sim_alloc.assigned.clone();
        sim_alloc.step(Event::Assigned { alloc: &alloc, job: &job, blocked }, context);
    }

    pub fn reports_due(&mut self, now: Time) -> Option<Vec<AllocReport>> {
        if self.disconnected_since.is_some()
            || self.unreported.is_empty()
            || now < self.next_report_at
        {
            return None;
        }
        self.next_report_at = now + RESEND_AFTER;
        Some(self.unreported.iter().map(|id| self.sim_allocs[id].report.clone()).collect())
    }

    pub fn acknowledge(&mut self) {
        self.unreported.clear();
        self.next_report_at = Time::default();
    }

    pub fn next_event(&self, state: &State, id: &NodeId, now: Time) -> Option<Time> {
        let is_connected = self.disconnected_since.is_none();
        let has_assignment =
            is_connected && state.assignment_after(id, self.assignment_index).is_some();
        let has_report = is_connected && !self.unreported.is_empty();
        let messages =
            [has_assignment.then_some(now + LATENCY), has_report.then_some(self.next_report_at)];
        self.sim_allocs.values().map(SimAlloc::next_event).chain(messages).flatten().min()
    }

    /// Restarts the agent from what it had stored. After a reboot its tasks are gone too.
    pub fn restart(&mut self, is_reboot: bool, now: Time, rng: &mut Rng) {
        let context = &mut StepContext { now, injects_faults: true, rng };
        for sim_alloc in self.sim_allocs.values_mut() {
            sim_alloc.lifecycle =
                serde_json::from_str(&serde_json::to_string(&sim_alloc.lifecycle).unwrap())
                    .unwrap();
            sim_alloc.processes.retain(|_, process| process.has_started && !is_reboot);
            sim_alloc.template.wait.1 = false;
            sim_alloc.step(Event::Restored, context);
        }
        for id in self.sim_allocs.keys().cloned().collect::<Vec<_>>() {
            match self.sim_allocs.get_mut(&id).filter(|sim_alloc| sim_alloc.is_dropped) {
                Some(dropped) => dropped.step(Event::Dropped, context),
                None => self.assign(&id, context),
            }
        }
    }
}

impl SimAlloc {
    fn new(assigned: AssignedAlloc, now: Time) -> Self {
        let lifecycle = AllocStateMachine::new(&assigned.alloc, &assigned.job, on_both_clocks(now));
        let processes = BTreeMap::new();
        Self {
            lifecycle,
            assigned,
            processes,
            is_blocked: false,
            is_dropped: false,
            has_stepped: true,
            template: SimTemplate::default(),
            report: AllocReport::default(),
        }
    }

    pub fn next_event(&self) -> Option<Time> {
        let own = self.processes.values().filter_map(|process| Some(process.next.as_ref()?.0));
        own.chain(self.wake_at()).min()
    }

    fn wake_at(&self) -> Option<Time> {
        self.lifecycle.wake_at().map(|at| Time(at.0))
    }

    pub fn crash(&mut self, now: Time) {
        if let Some(process) = self.processes.values_mut().find(|process| process.has_started) {
            process.next = Some((now, TaskUpdate::Exited(Exit::Code(1))));
        }
    }

    fn do_what_is_due(&mut self, context: &mut StepContext) {
        let now = context.now;
        let take_due = |(task, process): (&String, &mut Process)| {
            Some((task.clone(), process.next.take_if(|(at, _)| *at <= now)?.1))
        };
        while let Some((task, task_update)) = self.processes.iter_mut().find_map(take_due) {
            if !matches!(task_update, TaskUpdate::Started(_)) {
                self.processes.remove(&task);
            } else if !self.processes[&task].has_started {
                let next = self.planned_exit(&task, context);
                self.processes.insert(task.clone(), Process { has_started: true, next });
            }
            self.step(Event::Task { task: &task, update: task_update }, context);
        }
        if self.wake_at().is_some_and(|at| at <= now) {
            self.step(Event::Tick, context);
            assert!(self.wake_at().is_none_or(|at| at > now), "a task wakes for nothing");
        }
    }

    fn render(&mut self, secret: Option<Secret>, context: &mut StepContext) {
        let Some(secret) = secret.filter(|_| !self.task("main").templates.is_empty()) else {
            return;
        };
        let rendered = TaskRequest::Rendered(RenderedFrom {
            variables: [(SECRET.to_owned(), secret.0)].into(),
            ..RenderedFrom::default()
        });
        let mut request = |own: &mut Self, request| {
            own.step(Event::Requested { task: "main", run: own.template.run, request }, context)
        };
        if std::mem::take(&mut self.template.is_starting) {
            self.template.rendered = Some(secret);
            request(self, rendered.clone());
        }
        if self.template.rendered != Some(secret)
            && self.processes.contains_key("main")
            && !self.template.wait.1
        {
            self.template.wait = (self.template.wait.0 + 1, true);
            request(self, TaskRequest::AwaitTurn(self.template.wait.0));
        }
        if self.template.wait.1
            && self.lifecycle.cleared_turn_waits().contains(&self.template.wait.0)
        {
            (self.template.rendered, self.template.wait.1) = (Some(secret), false);
            for next in [
                TaskRequest::Restart("its template has changed".into()),
                rendered,
                TaskRequest::EndTurn,
            ] {
                request(self, next);
            }
        }
    }

    fn task(&self, name: &str) -> &Task {
        self.assigned.job.group(&self.assigned.alloc.task_group).unwrap().task(name).unwrap()
    }

    fn does(&self, task: &str, what: &str) -> bool {
        self.task(task).env.get("DOES").is_some_and(|does| does == what)
    }

    fn planned_exit(&self, task: &str, context: &mut StepContext) -> Option<(Time, TaskUpdate)> {
        let hook = self.task(task).lifecycle.as_ref();
        let (code, millis) =
            match hook.map_or(self.assigned.job.kind().is_batch(), |it| !it.sidecar) {
                _ if self.does(task, "crash")
                    || self.template.rendered.is_some_and(|(_, is_bad)| is_bad) =>
                {
                    (1, 100)
                }
                true if self.does(task, "linger") => (0, 90_000),
                true => (0, context.rng.i64(100..3000)),
                false => return None,
            };
        Some((context.now + Nanos::from_millis(millis), TaskUpdate::Exited(Exit::Code(code))))
    }

    fn step(&mut self, event: Event, context: &mut StepContext) {
        self.has_stepped = true;
        for effect in self.lifecycle.step(event, on_both_clocks(context.now)) {
            self.perform(effect, context);
        }
        assert!(
            !self.lifecycle.has_ended() || self.processes.is_empty(),
            "a process was left behind"
        );
    }

    fn perform(&mut self, effect: Effect, context: &mut StepContext) {
        let soon = context.now + Nanos::from_millis(context.rng.i64(1..200));
        match effect {
            Effect::Start { ref task, run } | Effect::Prefetch { ref task, run } => {
                let (task, is_prefetch) = (task.clone(), matches!(effect, Effect::Prefetch { .. }));
                let soon = if is_prefetch && self.does(&task, "pull slowly") {
                    soon + Nanos::from_secs(45)
                } else {
                    soon
                };
                if task == "main" && !is_prefetch {
                    (self.template.run, self.template.is_starting, self.template.wait.1) =
                        (run, true, false);
                }
                let fails = |remedy| {
                    TaskUpdate::StartFailed(StartFailure {
                        message: "the pull failed".into(),
                        kind: remedy,
                    })
                };
                let task_update = match () {
                    () if self.does(&task, "name no image") => fails(StartFailureKind::Permanent),
                    () if context.injects_faults && context.rng.u8(..8) == 0 => {
                        fails(StartFailureKind::Transient)
                    }
                    () if is_prefetch
                        && self.does(&task, "find no registry")
                        && run < 3
                        && self.assigned.alloc.previous_allocation.is_empty() =>
                    {
                        fails(StartFailureKind::Transient)
                    }
                    () if is_prefetch => TaskUpdate::Prefetched,
                    () => TaskUpdate::Started(soon),
                };
                let process = Process { has_started: false, next: Some((soon, task_update)) };
                assert!(self.processes.insert(task, process).is_none(), "a task was started twice");
            }
            Effect::Adopt { task, .. } if self.processes.contains_key(&task) => {
                self.step(
                    Event::Task { task: &task, update: TaskUpdate::Started(context.now) },
                    context,
                );
            }
            Effect::Adopt { task, .. } => {
                let next = Some((soon, TaskUpdate::Vanished));
                self.processes.insert(task, Process { has_started: false, next });
            }
            Effect::Stop { task, .. }
                if self.does(&task, "ignore signals") && self.processes[&task].has_started => {}
            Effect::Stop { task, .. } | Effect::Kill { task } => {
                let process = self.processes.get_mut(&task).expect("a dead task was signalled");
                let task_update = if process.has_started {
                    TaskUpdate::Exited(Exit::Signal(15))
                } else {
                    TaskUpdate::Vanished
                };
                process.next = Some((soon, task_update));
            }
        }
    }
}
