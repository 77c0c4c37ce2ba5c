//! One allocation's runner: it feeds `lifecycle`, stores the state, and only then performs the
//! effects and reports.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::DropGuard;
use tokio_util::task::AbortOnDropHandle;

use super::launch::{self, Launcher};
use super::running::Running;
use super::store::{Record, RunRecord};
use super::tracked::{Tracked, View, Word};
use super::{Context, folders, probe};
use crate::agent::node::driver::{Control, Driver, Order, Run, passing};
use crate::agent::node::lifecycle::{
    AllocLife, CheckResult, Effect, Event, Exit, ProbeId, Request, TaskNews,
};
use crate::api::{AllocReport, Assigned};
use crate::model::{AllocId, TaskPhase, Time};

/// How soon a state that a full disk refused is offered again.
const SAVE_RETRY: Duration = Duration::from_secs(2);

pub enum Message {
    Task(String, TaskNews),
    Checked(ProbeId, CheckResult),
    Asked { task: String, run: u32, request: Request },
}

struct Active {
    running: Running,
    orders: watch::Sender<Order>,
    _work: AbortOnDropHandle<()>,
    _ends_what_runs_beside: DropGuard,
}

struct Runner {
    context: Arc<Context>,
    id: AllocId,
    tracked: Arc<Tracked>,
    launcher: Arc<Launcher>,
    record: Record,
    saved: Vec<u8>,
    reported: Option<AllocReport>,
    /// Decided, and waiting for the state to be stored.
    effects: Vec<Effect>,
    to_release: Vec<String>,
    active: BTreeMap<String, Active>,
    /// A task's next run waits for the release of its last.
    releasing: BTreeMap<String, AbortOnDropHandle<()>>,
    probes: BTreeMap<ProbeId, AbortOnDropHandle<()>>,
    /// An allocation that must end before this one starts.
    blocker: Option<Arc<Tracked>>,
    messages: mpsc::UnboundedSender<Message>,
}

pub async fn run(
    context: Arc<Context>,
    id: AllocId,
    tracked: Arc<Tracked>,
    stored: Option<Record>,
) {
    let mut words = tracked.word.subscribe();
    let is_restored = stored.is_some();
    let Some(record) = stored.or_else(|| tracked.assigned().map(|it| new_record(&it, &tracked)))
    else {
        tracked.mark_ended();
        return context.sweep_due.notify_one();
    };
    let (messages, mut inbox) = mpsc::unbounded_channel();
    let stopping = context.stopping.clone();
    let mut runner = Runner {
        launcher: Arc::new(Launcher::new(context.clone(), id.clone(), tracked.clone(), &record)),
        to_release: Vec::new(),
        context,
        id,
        tracked,
        record,
        saved: Vec::new(),
        reported: None,
        effects: Vec::new(),
        active: BTreeMap::new(),
        releasing: BTreeMap::new(),
        probes: BTreeMap::new(),
        blocker: None,
        messages,
    };
    if is_restored {
        runner.restore();
    }
    runner.listen_to_server();
    loop {
        let is_saved = runner.act().await;
        if runner.record.life.has_ended() {
            stopping.run_until_cancelled(runner.finish()).await;
            return;
        }
        runner.publish();
        let due = runner.record.life.wake_at().map(|time| (time - Time::now()).to_std());
        let pause = due.into_iter().chain((!is_saved).then_some(SAVE_RETRY)).min();
        let blocker = runner.blocker.clone();
        tokio::select! {
            () = stopping.cancelled() => return,
            _ = words.changed() => runner.listen_to_server(),
            Some(()) = async { blocker?.ended().await; Some(()) } => runner.listen_to_server(),
            Some(()) = async { tokio::time::sleep(pause?).await; Some(()) } => runner.step(Event::Tick),
            Some(message) = inbox.recv() => runner.take(message),
        }
        // What has piled up is stored and reported in one go, unless something is to be done first.
        while runner.effects.is_empty()
            && let Ok(message) = inbox.try_recv()
        {
            runner.take(message);
        }
    }
}

fn new_record(assigned: &Assigned, tracked: &Tracked) -> Record {
    let life = AllocLife::new(&assigned.alloc, &assigned.job, Time::now());
    Record::new(life, tracked.ports.clone(), launch::bridge_driver(assigned))
}

impl Runner {
    fn step(&mut self, event: Event) {
        self.effects.extend(self.record.life.step(event, Time::now()));
    }

    /// The last agent may have died between storing an exit and releasing the run.
    fn restore(&mut self) {
        self.step(Event::Restored);
        let is_adopted = |name: &String| {
            self.effects.iter().any(|it| matches!(it, Effect::Adopt { task, .. } if task == name))
        };
        self.to_release =
            self.record.runs.keys().filter(|name| !is_adopted(name)).cloned().collect();
    }

    fn listen_to_server(&mut self) {
        let Some(Word { assigned, ancestors }) = self.tracked.word.borrow().clone() else {
            self.blocker = None;
            return self.step(Event::Dropped);
        };
        let earlier = assigned.alloc.starts_after.iter().chain(&ancestors);
        self.blocker = earlier.filter_map(|id| self.context.tracked(id)).find(|it| !it.has_ended());
        let blocked = self.blocker.is_some();
        self.step(Event::Assigned { alloc: &assigned.alloc, job: &assigned.job, blocked });
    }

    fn take(&mut self, message: Message) {
        match message {
            Message::Checked(probe, result) => self.step(Event::Checked { probe, result }),
            Message::Asked { task, run, request } => {
                self.step(Event::Asked { task: &task, run, request });
            }
            Message::Task(task, news) => {
                let is_last = !matches!(news, TaskNews::Waiting(_) | TaskNews::Started(_));
                if is_last && self.active.remove(&task).is_some() {
                    self.to_release.push(task.clone());
                }
                self.step(Event::Task { task: &task, news });
            }
        }
    }

    /// Returns whether the state is stored.
    async fn act(&mut self) -> bool {
        // Taken before the records of new runs replace those of the old.
        let ended = std::mem::take(&mut self.to_release);
        let ended: Vec<_> = ended.iter().filter_map(|task| self.find(task)).collect();
        let word = self.tracked.word.borrow().clone();
        for effect in &self.effects {
            if let (Effect::Start { task, run }, Some(word)) = (effect, &word) {
                let record = launch::run_record(&word.assigned, task, *run);
                self.record.runs.extend(record.map(|record| (task.clone(), record)));
            }
        }
        let saved = self.save().await;
        ended.into_iter().for_each(|(driver, run)| self.release(driver, run));
        for effect in std::mem::take(&mut self.effects) {
            match (effect, &saved) {
                (Effect::Start { task, .. }, Err(error)) => {
                    let failure = passing(format!("cannot write to the data folder: {error}"));
                    self.send(task, TaskNews::StartFailed(failure));
                }
                (Effect::Start { task, .. }, Ok(())) if word.is_none() => {
                    self.send(task, TaskNews::Vanished)
                }
                (Effect::Start { task, .. }, Ok(())) => self.begin(task, word.clone()),
                (Effect::Adopt { task, .. }, _) => self.begin(task, None),
                (Effect::Stop { task, signal }, _) => self.order(&task, Order::Stop(signal)),
                (Effect::Kill { task }, _) => self.order(&task, Order::Kill),
            }
        }
        saved.is_ok()
    }

    async fn save(&mut self) -> std::io::Result<()> {
        let text = serde_json::to_vec(&self.record)?;
        if text != self.saved {
            let (context, id) = (self.context.clone(), self.id.clone());
            let save = move || context.store.save(&id, &text).map(|()| text);
            self.saved = tokio::task::spawn_blocking(save).await??;
        }
        Ok(())
    }

    fn send(&self, task: String, news: TaskNews) {
        let _ = self.messages.send(Message::Task(task, news));
    }

    fn order(&self, task: &str, order: Order) {
        if let Some(active) = self.active.get(task) {
            active.orders.send_replace(order);
        }
    }

    fn find(&self, task: &str) -> Option<(Arc<dyn Driver>, Arc<Run>)> {
        let RunRecord { number, driver, log_limits } = self.record.runs.get(task)?;
        let run = Run {
            alloc: self.id.clone(),
            task: task.to_owned(),
            number: *number,
            records: self.context.store.records_of_task(&self.id, task),
            alloc_folder: self.context.store.folder_of(&self.id),
            log_limits: *log_limits,
            endpoint: Default::default(),
        };
        Some((self.context.drivers.get(driver)?, Arc::new(run)))
    }

    /// With `word` a new run, and without it one to adopt.
    fn begin(&mut self, task: String, word: Option<Word>) {
        let Some((driver, run)) = self.find(&task) else {
            let failure =
                crate::agent::node::driver::permanent("this node does not have the task's driver");
            return self.send(task, TaskNews::StartFailed(failure));
        };
        let (orders, their_orders) = watch::channel(Order::Run);
        let (messages, name) = (self.messages.clone(), task.clone());
        let tell = move |news| drop(messages.send(Message::Task(name.clone(), news)));
        let mut control = Control::new(their_orders.clone(), tell);
        let running = Running {
            driver,
            run,
            orders: their_orders,
            messages: self.messages.clone(),
            over: self.context.stopping.child_token(),
            downloads: self.context.downloads.clone(),
        };
        let last_release = self.releasing.remove(&task);
        let has_run = self.record.life.task(&task).is_some_and(|it| it.started_at.is_some());
        let (launcher, own) = (self.launcher.clone(), running.clone());
        let work =
            tokio::spawn(async move {
                let life = async {
                    if let Some(release) = last_release {
                        let _ = release.await;
                    }
                    let spec = match word {
                        Some(word) => match launcher.prepare(&word, &own, has_run).await {
                            Ok(spec) => Some(spec),
                            Err(_) if control.is_called_off() => return TaskNews::Vanished,
                            Err(failure) => return TaskNews::StartFailed(failure),
                        },
                        None => {
                            launcher.resume(&own);
                            None
                        }
                    };
                    own.driver.run(&own.run, spec, &mut control).await
                };
                let news = AssertUnwindSafe(life).catch_unwind().await;
                control.tell(news.unwrap_or_else(|_| {
                    TaskNews::Exited(Exit::Unknown("its driver panicked".into()))
                }));
            });
        let _ends_what_runs_beside = running.over.clone().drop_guard();
        let _work = AbortOnDropHandle::new(work);
        self.active.insert(task, Active { running, orders, _work, _ends_what_runs_beside });
    }

    fn release(&mut self, driver: Arc<dyn Driver>, run: Arc<Run>) {
        let task = run.task.clone();
        let is_dead = self.record.life.task(&task).is_none_or(|it| it.state == TaskPhase::Dead);
        let context = self.context.clone();
        let work = tokio::spawn(async move {
            driver.release(&run).await;
            if is_dead {
                super::inputs::retire(&context, &run.alloc, &run.task).await;
                let _ = tokio::task::spawn_blocking(move || {
                    folders::release_secrets(&run.task_folder())
                })
                .await;
            }
        });
        self.releasing.insert(task, AbortOnDropHandle::new(work));
    }

    fn publish(&mut self) {
        let checks = self.record.life.checks();
        self.probes.retain(|id, _| checks.iter().any(|check| check.probe == Some(*id)));
        let report = self.record.life.report();
        let is_up =
            |name: &str| report.tasks.get(name).is_some_and(|it| it.state == TaskPhase::Running);
        let running = self.active.iter().filter(|(name, _)| is_up(name));
        let running =
            running.map(|(name, active)| (name.clone(), active.running.clone())).collect();
        self.tracked.view.send_replace(View {
            has_ended: false,
            checks: checks.to_vec(),
            running,
            serving: self.record.life.serving().map(String::from).collect(),
            group_is_serving: self.record.life.group_is_serving(),
        });
        for check in checks {
            if let Some(id) = check.probe {
                self.probes.entry(id).or_insert_with(|| {
                    let probing =
                        probe::run(self.launcher.clone(), id, check.clone(), self.messages.clone());
                    AbortOnDropHandle::new(tokio::spawn(probing))
                });
            }
        }
        let report = AllocReport { services: super::services::publish(&self.launcher), ..report };
        if self.reported.as_ref() != Some(&report) {
            self.context.outbox.post(report.clone());
            self.reported = Some(report);
        }
    }

    /// An allocation is reported as ended only once its ports and mounts are free.
    async fn finish(mut self) {
        self.probes.clear();
        futures_util::future::join_all(self.releasing.into_values()).await;
        self.launcher.close(&self.id, self.record.runs.into_keys().collect()).await;
        self.tracked.mark_ended();
        self.context.outbox.post(self.record.life.report());
        if self.tracked.assigned().is_none() {
            self.context.sweep_due.notify_one();
        }
    }
}
