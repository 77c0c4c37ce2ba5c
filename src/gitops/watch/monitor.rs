//! Keeps looking at the source's jobs after their rollouts. It feeds the metrics, tells of jobs that turn
//! unhealthy or recover, and on Nomad stores the events that the cluster would forget.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::alert::{Alert, Condition};
use super::controller::ControllerSettings;
use super::notice::{HealthChange, Notice};
use crate::api::record::JobPhase;
use crate::api::{EventKind, LoggedEvent};
use crate::gitops::reconcile::{EventStore, Health, PassError, ReconcileError, Trouble};
use crate::gitops::status::{JobReading, JobStatus, Selection, StatusChanges, StatusReader};
use crate::gitops::status_cache::StatusCache;
use crate::model::{JobKey, NodeId, Time};

const MIN_PAUSE: Duration = Duration::from_secs(1);
/// On a large cluster, looking takes no more than a fifth of the time.
const PAUSE_PER_LOOK: u32 = 4;
const RETRY_DELAY: Duration = Duration::from_secs(5);
const MAX_UNSTORED: usize = 10_000;

pub struct Monitor<'a> {
    settings: &'a ControllerSettings,
    selection: Selection,
    reader: StatusReader,
    cache: Option<StatusCache>,
    jobs: BTreeMap<JobKey, Watched>,
    /// The modify index at which each node's events were last read.
    nodes: BTreeMap<NodeId, u64>,
    unstored: Vec<LoggedEvent>,
    has_recalled: bool,
}

#[derive(Default)]
struct Watched {
    alert: Alert,
    /// The number of the attempt after which the job was last seen working.
    healthy_after: Option<u64>,
    last_reading: Option<Arc<JobReading>>,
    known_events: Vec<LoggedEvent>,
}

impl<'a> Monitor<'a> {
    pub fn new(settings: &'a ControllerSettings, owner: &str) -> Self {
        Self {
            settings,
            selection: Selection { owners: vec![owner.to_owned()], ..Selection::default() },
            reader: StatusReader::for_watching(settings.events.redactor.clone()),
            cache: None,
            jobs: BTreeMap::new(),
            nodes: BTreeMap::new(),
            unstored: Vec::new(),
            has_recalled: false,
        }
    }

    /// Runs until it is dropped.
    pub async fn run(mut self) {
        let ControllerSettings { client, events, metrics, .. } = self.settings;
        let (mut changes, mut last_warning) = (client.changes_of_cluster(), None);
        loop {
            let began = Instant::now();
            let looked = self.look().await;
            let pause = MIN_PAUSE.max(began.elapsed() * PAUSE_PER_LOOK);
            let (due, warning) = match looked {
                Ok(due) => (
                    due,
                    self.store()
                        .await
                        .err()
                        .map(|it| format!("`trueup events` will not show some events: {it}")),
                ),
                Err(error) => {
                    metrics.update(|it| it.record_jobs(&[], None));
                    // The controller tells of a target that does not answer.
                    let is_news = metrics.reaches_target();
                    (
                        Some(Instant::now() + RETRY_DELAY),
                        is_news.then(|| format!("the jobs' health cannot be read: {error}")),
                    )
                }
            };
            if std::mem::replace(&mut last_warning, warning.clone()) != warning {
                warning.into_iter().for_each(|it| events.warn(it));
            }
            let poll = Instant::now()
                + client.poll_interval().unwrap_or(Duration::MAX).min(self.settings.interval);
            sleep(pause.min(RETRY_DELAY * PAUSE_PER_LOOK)).await;
            tokio::select! {
                biased;
                () = changes.next() => {}
                () = sleep_until(due.map_or(poll, |at| at.min(poll))) => {}
            }
        }
    }

    /// Returns when to look again although nothing has changed.
    async fn look(&mut self) -> Result<Option<Instant>, PassError> {
        let ControllerSettings { client, events, metrics, notices, .. } = self.settings;
        self.recall_alerts().await.map_err(|error| PassError::new(error, &events.redactor))?;
        let StatusChanges { jobs, only, mut cache } =
            self.reader.read_changes(client, &self.selection, self.cache.take()).await?;
        metrics.update(|it| it.record_jobs(&jobs, only.as_ref()));
        let mut before = match only {
            Some(keys) => keys.iter().filter_map(|it| self.jobs.remove_entry(it)).collect(),
            None => std::mem::take(&mut self.jobs),
        };
        let (mut raised, mut cleared, mut due) = (Vec::new(), Vec::new(), Vec::new());
        for job in &jobs {
            let Some(key) = job.subject.key().as_job() else { continue };
            let mut watched = before.remove(&key).unwrap_or_default();
            if !client.keeps_events() {
                self.unstored.extend(watched.new_events(&job.reading));
            }
            let condition = watched.condition(job);
            if watched.alert.update(condition, Instant::now()) {
                let change = self.tell(&key, job, watched.alert.is_raised);
                match watched.alert.is_raised {
                    true if watched.is_told_by_pass(job) => {}
                    true => raised.push(change),
                    false => cleared.push(change),
                }
            }
            let settles_at = job.reading.judgement.settles_at;
            let settles_at = settles_at.map(|at| Instant::now() + (at - Time::now()).to_std());
            if let Some(at) = settles_at.into_iter().chain(watched.alert.due).min() {
                due.push(at);
                cache.dirty.insert(key.clone());
            }
            self.jobs.insert(key, watched);
        }
        self.cache = Some(cache);
        // A job that comes back healthy has recovered.
        for (key, Watched { alert, .. }) in before.into_iter().filter(|it| it.1.alert.is_raised) {
            self.jobs.insert(key, Watched { alert: alert.without_wait(), ..Watched::default() });
        }
        for (is_trouble, jobs) in
            [(true, raised), (false, cleared)].into_iter().filter(|it| !it.1.is_empty())
        {
            notices.send(Notice::HealthChanged { is_trouble, jobs });
        }
        Ok(due.into_iter().min())
    }

    /// A watcher that has been restarted does not tell again what has been told.
    async fn recall_alerts(&mut self) -> Result<(), ReconcileError> {
        if !self.has_recalled {
            let stored =
                EventStore(&self.settings.client).read(Some(EventKind::Health), &mut 0).await?;
            let own = stored
                .events
                .iter()
                .filter(|it| it.owner.as_ref() == self.selection.owners.first());
            for (job, event) in own.filter_map(|it| Some((it.job()?, it))) {
                let ago = (Time::now() - event.time).to_std();
                self.jobs.entry(job).or_default().alert.recall(event.is_trouble, ago);
            }
            self.has_recalled = true;
        }
        Ok(())
    }

    fn tell(&mut self, key: &JobKey, job: &JobStatus, is_trouble: bool) -> HealthChange {
        let (events, health) = (&self.settings.events, job.health.as_str());
        let with = |why: Option<&str>| match why {
            _ if !is_trouble => format!("{health} again"),
            Some(why) => format!("{health}: {why}"),
            None => health.to_owned(),
        };
        let trouble = job.reading.judgement.trouble.as_ref();
        let summary = with(trouble.map(Trouble::summary).as_deref());
        // What a task or its check has said stays out of a chat.
        let message = match trouble {
            Some(Trouble::Task { .. } | Trouble::Check { .. }) => summary.clone(),
            _ => with(job.why.as_deref()),
        };
        let line = format!("{}: {message}", job.subject);
        if is_trouble {
            events.warn(line)
        } else {
            events.info(line)
        }
        let event = LoggedEvent::of_job(
            Time::now(),
            EventKind::Health,
            key,
            &events.redactor.redact_for_record(summary),
        );
        self.unstored.push(LoggedEvent {
            is_trouble,
            owner: self.selection.owners.first().cloned(),
            ..event
        });
        HealthChange {
            subject: job.subject.clone(),
            health: job.health,
            message: events.redactor.redact(message),
        }
    }

    async fn store(&mut self) -> Result<(), ReconcileError> {
        let client = &self.settings.client;
        self.unstored.drain(..self.unstored.len().saturating_sub(MAX_UNSTORED));
        if !client.keeps_events() {
            let nodes = client.visible_nodes().await?;
            for node in nodes.iter().filter(|it| self.nodes.get(&it.id) != Some(&it.modify_index)) {
                self.unstored.extend(client.events_of_node(node).await?);
            }
            self.nodes = nodes.into_iter().map(|it| (it.id, it.modify_index)).collect();
        }
        EventStore(client).add(&self.unstored).await?;
        self.unstored.clear();
        Ok(())
    }
}

impl Watched {
    fn condition(&mut self, job: &JobStatus) -> Condition {
        let Some(attempt) = job.record.as_ref().map(|it| &it.attempt) else {
            return Condition::Undecided;
        };
        let trouble = job.reading.judgement.trouble.as_ref();
        if job.health.is_good() && trouble.is_none() {
            // A batch job that is still running has proved nothing.
            let is_proven = !attempt.runs_once || attempt.phase == JobPhase::Succeeded;
            self.healthy_after = is_proven.then_some(attempt.number).or(self.healthy_after);
            return if is_proven { Condition::Good } else { Condition::Undecided };
        }
        let is_serving = job.reading.judgement.is_still_serving;
        self.healthy_after = is_serving.then_some(attempt.number).or(self.healthy_after);
        let is_rolling = attempt.is_in_flight()
            || (attempt.phase == JobPhase::Rolling && job.health != Health::Degraded);
        match job.is_down && !is_rolling && !is_serving {
            true => Condition::Bad {
                is_certain: attempt.phase != JobPhase::Rolling
                    && trouble.is_some_and(|it| it.is_certain()),
            },
            false => Condition::Undecided,
        }
    }

    /// Whether the trouble is a rollout's failure, which its pass has told of.
    fn is_told_by_pass(&self, job: &JobStatus) -> bool {
        let attempt = job.record.as_ref().map(|it| &it.attempt);
        attempt.is_some_and(|it| {
            matches!(it.phase, JobPhase::Failed { .. }) && self.healthy_after != Some(it.number)
        })
    }

    fn new_events(&mut self, reading: &Arc<JobReading>) -> Vec<LoggedEvent> {
        if self
            .last_reading
            .replace(reading.clone())
            .is_some_and(|last| Arc::ptr_eq(&last, reading))
        {
            return Vec::new();
        }
        let before = std::mem::replace(&mut self.known_events, reading.facts.events());
        self.known_events.iter().filter(|it| !before.contains(it)).cloned().collect()
    }
}
