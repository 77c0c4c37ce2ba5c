//! What `trueup events` shows, and the bound on how much of it is kept. The agent's state and the
//! reconciler's variables both store these types.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::record::Commit;
use crate::model::ResourceKind;
use crate::model::{
    Allocation, ClientStatus, JobKey, Nanos, Redacted, Redactor, TaskEvent, TaskEventKind, Time,
    short_id,
};

const MAX_MESSAGE_CHARS: usize = 600;
const MAX_FOR_ONE_SUBJECT: usize = 100;
/// A subject with no more events than this loses one only when it is the oldest of all.
const FAIR_SHARE: usize = 10;

/// Each kind is bounded by itself, so that a flood of one pushes out none of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Command,
    Deploy,
    Drift,
    Node,
    Lost,
    Restart,
    Failure,
    Launch,
    Rollout,
    Health,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum About {
    Job(String),
    Variable(String),
    Volume(String),
    /// A namespace, a node pool, an ACL policy or a CSI volume.
    Object(ResourceKind, String),
    Node(String),
    Source(String),
    Cluster,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoggedEvent {
    pub time: Time,
    pub kind: EventKind,
    /// It is empty for an event about a node or the cluster.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub about: About,
    pub message: Redacted,
    /// A launch has failed, or a job has turned unhealthy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_trouble: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Commit>,
    /// The names of the fields that were changed or put back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<Redacted>,
    /// Who ran the command, as its environment says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

impl EventKind {
    pub const ALL: [Self; 10] = [
        Self::Deploy,
        Self::Rollout,
        Self::Drift,
        Self::Restart,
        Self::Failure,
        Self::Launch,
        Self::Lost,
        Self::Health,
        Self::Command,
        Self::Node,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::Deploy => "deploy",
            Self::Drift => "drift",
            Self::Node => "node",
            Self::Lost => "lost",
            Self::Restart => "restart",
            Self::Failure => "failure",
            Self::Launch => "launch",
            Self::Rollout => "rollout",
            Self::Health => "health",
        }
    }
}

impl LoggedEvent {
    pub fn new(time: Time, kind: EventKind, about: About, message: &Redacted) -> Self {
        Self {
            time,
            kind,
            namespace: String::new(),
            about,
            message: message.truncated(MAX_MESSAGE_CHARS),
            is_trouble: false,
            owner: None,
            commit: None,
            fields: Vec::new(),
            user: None,
        }
    }

    /// `message` must quote nothing that a job or a task supplies, except names.
    pub fn of_job(time: Time, kind: EventKind, job: &JobKey, message: &str) -> Self {
        let event =
            Self::new(time, kind, About::Job(job.id.clone()), &Redactor::default().redact(message));
        Self { namespace: job.namespace.clone(), ..event }
    }

    pub fn of_node(time: Time, name: &str, message: &str) -> Self {
        Self::new(
            time,
            EventKind::Node,
            About::Node(name.to_owned()),
            &Redactor::default().redact(message),
        )
    }

    /// `failure` comes from [`Allocation::failure_summary`].
    pub fn of_launch(time: Time, parent: &JobKey, launch: &str, failure: Option<&str>) -> Self {
        let message = match failure {
            Some(why) => format!("the launch {launch} failed: {why}"),
            None => format!("the launch {launch} succeeded"),
        };
        Self {
            is_trouble: failure.is_some(),
            ..Self::of_job(time, EventKind::Launch, parent, &message)
        }
    }

    /// The restarts and failures that an allocation still tells of. A launch's count as its parent's.
    pub fn of_allocation(alloc: &Allocation) -> Vec<Self> {
        let event = |time, kind, what: String| {
            let message =
                format!("{what} (allocation {} on {})", short_id(&alloc.id), alloc.node_name);
            Self::of_job(time, kind, &alloc.top_job_key(), &message)
        };
        let mut events = Vec::new();
        for (name, task) in &alloc.task_states {
            let vanished =
                task.events.iter().filter(|it| it.display_message == TaskEvent::VANISHED);
            events.extend(vanished.map(|it| {
                let what = format!("task {name} is gone without an exit status, and is restarted");
                event(it.time, EventKind::Restart, what)
            }));
            if !task.failed && task.restarts == 0 {
                continue;
            }
            events.extend(task.crashes().into_iter().map(|crash| {
                let (time, what) =
                    (crash.cause.time, format!("task {name} {}", crash.cause.summary()));
                match crash.is_restarted {
                    true => event(time, EventKind::Restart, format!("{what}, and is restarted")),
                    false => event(time, EventKind::Failure, what),
                }
            }));
            let asked = task
                .events
                .iter()
                .filter(|it| it.kind == TaskEventKind::RestartSignaled && !it.fails_task);
            events.extend(asked.map(|it| {
                let what = format!("task {name} is restarted by a command or a changed template");
                event(it.time, EventKind::Restart, what)
            }));
        }
        if alloc.client_status == ClientStatus::Lost {
            events.push(event(alloc.modify_time, EventKind::Lost, "its node was lost".to_owned()));
        }
        events
    }

    pub fn job(&self) -> Option<JobKey> {
        if let About::Job(id) = &self.about { Some(JobKey::new(&self.namespace, id)) } else { None }
    }

    /// Two sightings of one event have the same identity. Nomad keeps no time for a loss or a launch's
    /// end, but their messages name what they are about.
    pub fn identity(&self) -> (EventKind, &str, &About, &str, Option<Time>) {
        let has_time = !matches!(self.kind, EventKind::Lost | EventKind::Launch);
        (self.kind, &self.namespace, &self.about, &self.message, has_time.then_some(self.time))
    }
}

/// Events of one kind. Each subject's are in the order in which they happened.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<LoggedEvent>", into = "Vec<LoggedEvent>")]
pub struct EventLog(BTreeMap<(String, About), Vec<LoggedEvent>>);

impl EventLog {
    pub fn events(&self) -> impl Iterator<Item = &LoggedEvent> {
        self.0.values().flatten()
    }

    /// An event that is there already is left out. So is a launch's success, unless it follows a failure.
    pub fn add(&mut self, event: LoggedEvent) {
        let subject = (event.namespace.clone(), event.about.clone());
        let known = self.0.get(&subject).map_or(&[][..], Vec::as_slice);
        let is_routine = event.kind == EventKind::Launch
            && !event.is_trouble
            && known.last().is_none_or(|last| !last.is_trouble);
        // A pipeline and a watcher may both wait for one rollout.
        let is_echo = |last: &LoggedEvent| {
            last.message == event.message
                && (event.time - last.time).0.abs() < Nanos::from_secs(1).0
        };
        let is_seen_twice = event.kind == EventKind::Rollout && known.last().is_some_and(is_echo);
        if is_routine || is_seen_twice || known.iter().any(|it| it.identity() == event.identity()) {
            return;
        }
        let events = self.0.entry(subject).or_default();
        events.insert(events.partition_point(|it| it.time <= event.time), event);
        events.drain(..events.len().saturating_sub(MAX_FOR_ONE_SUBJECT));
    }

    /// Drops events until their sizes add up to no more than `limit`. A subject that has had a flood of
    /// events gives them up first.
    pub fn shrink_to(&mut self, limit: usize, size: impl Fn(&LoggedEvent) -> usize) {
        let mut total: usize = self.events().map(&size).sum();
        while total > limit {
            let worth = |events: &[LoggedEvent]| {
                (std::cmp::Reverse(events.len().max(FAIR_SHARE)), events[0].time)
            };
            let Some((subject, events)) = self.0.iter_mut().min_by_key(|(_, events)| worth(events))
            else {
                return;
            };
            total -= size(&events.remove(0));
            if events.is_empty() {
                let subject = subject.clone();
                self.0.remove(&subject);
            }
        }
    }
}

impl From<Vec<LoggedEvent>> for EventLog {
    fn from(events: Vec<LoggedEvent>) -> Self {
        let mut log = Self::default();
        for event in events {
            log.0.entry((event.namespace.clone(), event.about.clone())).or_default().push(event);
        }
        log
    }
}

impl From<EventLog> for Vec<LoggedEvent> {
    fn from(log: EventLog) -> Self {
        log.0.into_values().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restart(job: &str, second: i64) -> LoggedEvent {
        LoggedEvent::of_job(Time(second), EventKind::Restart, &JobKey::new("default", job), "")
    }

    #[test]
    fn one_jobs_flood_pushes_out_no_other_jobs_events() {
        let mut log = EventLog::default();
        (0..5).for_each(|second| log.add(restart("quiet", second)));
        for second in 5..500 {
            log.add(restart(["loud", "louder"][second as usize % 2], second));
            log.shrink_to(45, |_| 1);
        }
        let times = |job: &str| {
            Vec::from_iter(
                log.events().filter(|it| it.job().unwrap().id == job).map(|it| it.time.0),
            )
        };
        assert_eq!(times("quiet"), [0, 1, 2, 3, 4]);
        assert_eq!((times("loud").len(), times("louder").last()), (20, Some(&499)));
    }

    #[test]
    fn among_many_quiet_jobs_the_oldest_event_goes() {
        let mut log = EventLog::default();
        (0..30).for_each(|nth| log.add(restart(&format!("job-{}", nth.min(25)), nth)));
        log.shrink_to(10, |_| 1);
        assert_eq!(log.events().map(|it| it.time.0).min(), Some(20));
    }

    #[test]
    fn an_event_is_kept_once_and_a_launch_only_when_it_is_news() {
        let (mut log, job) = (EventLog::default(), JobKey::new("default", "backup"));
        for (second, launch, failure) in [
            (1, "a", None),
            (2, "b", Some("x")),
            (3, "b", Some("x")),
            (4, "c", None),
            (5, "d", None),
        ] {
            log.add(LoggedEvent::of_launch(Time(second), &job, launch, failure));
        }
        assert_eq!(Vec::from_iter(log.events().map(|it| it.time.0)), [2, 4]);
    }
}
