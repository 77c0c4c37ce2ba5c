//! The events that the reconciler emits while it works, and the result of each step. All of their
//! text is [`Redacted`].

use std::fmt::{self, Display};
use std::sync::Arc;

use super::error::PassError;
use crate::gitops::plan::{Action, BlockReason, Cause};
use crate::model::{DEFAULT_NAMESPACE, Nanos, Redacted, Redactor, ResourceKey, ResourceKind, Time};

/// Where events go as they happen, and the redactor that their text passes through.
#[derive(Clone)]
pub struct Events {
    sink: Arc<dyn Fn(Event) + Send + Sync>,
    pub redactor: Redactor,
}

impl Events {
    pub fn new(redactor: Redactor, sink: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { sink: Arc::new(sink), redactor }
    }

    pub fn send(&self, event: Event) {
        (self.sink)(event);
    }

    pub fn info(&self, text: impl Display) {
        self.send(Event::Info(self.redactor.redact(text)));
    }

    pub fn warn(&self, text: impl Display) {
        self.send(Event::Warning(self.redactor.redact(text)));
    }
}

#[derive(Clone, Debug)]
pub enum Event {
    Info(Redacted),
    Warning(Redacted),
    /// A write is about to be made.
    Acting {
        subject: Subject,
        action: Action,
        cause: Cause,
        revision: Option<String>,
        /// What had drifted, if that is the cause.
        drift: Option<Redacted>,
    },
    /// This replaces the subject's earlier progress.
    Progress {
        subject: Subject,
        progress: Progress<Redacted>,
    },
    Finished(Report),
    /// The subject is no longer waited for, because another plan takes over.
    Dropped(Subject),
}

/// The resource that an event is about. Its name can be computed from a secret just as a value can.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    key: ResourceKey,
    /// A job's id, or another resource's kind and name.
    pub label: Redacted,
    pub namespace: Redacted,
}

impl Subject {
    pub fn new(key: impl Into<ResourceKey>, redactor: &Redactor) -> Self {
        let key = key.into();
        let namespace = match &*key.namespace {
            DEFAULT_NAMESPACE => Redactor::default().redact(DEFAULT_NAMESPACE),
            named => redactor.redact(named),
        };
        Self { label: redactor.redact(key.label()), namespace, key }
    }

    pub fn kind(&self) -> ResourceKind {
        self.key.kind
    }

    pub fn is(&self, key: &ResourceKey) -> bool {
        self.key == *key
    }

    pub(in crate::gitops) fn key(&self) -> &ResourceKey {
        &self.key
    }
}

impl Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            DEFAULT_NAMESPACE => f.pad(&self.label),
            namespace => f.pad(&format!("{namespace}/{}", self.label)),
        }
    }
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

/// What a job is waiting for. It is worked out with plain text, and redacted to be shown.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress<Text = String> {
    pub doing: Text,
    pub amount: Option<Amount>,
    /// Why it is not further along.
    pub detail: Option<Text>,
    /// It is set if this wait has an earlier deadline than the whole command.
    pub gives_up_at: Option<Time>,
}

impl Progress {
    pub fn new(doing: impl Into<String>) -> Self {
        Self { doing: doing.into(), ..Self::default() }
    }

    pub fn redacted(self, redactor: &Redactor) -> Progress<Redacted> {
        let Self { doing, amount, detail, gives_up_at } = self;
        let detail = detail.map(|detail| redactor.redact(detail));
        Progress { doing: redactor.redact(doing), amount, detail, gives_up_at }
    }
}

impl<Text: Display> Progress<Text> {
    /// The progress in words, without the figures that change from moment to moment.
    pub fn reason(&self) -> String {
        let count = match &self.amount {
            Some(Amount::Allocations { done, wanted, state }) => {
                format!(", {done}/{wanted} {state}")
            }
            _ => String::new(),
        };
        let detail = self.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        format!("{}{count}{detail}", self.doing)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Allocations { done: u32, wanted: u32, state: &'static str },
    Bytes { done: u64, total: Option<u64> },
}

/// The result of one step, and how long it took.
#[derive(Clone, Debug)]
pub struct Report {
    pub subject: Subject,
    pub result: RolloutResult,
    pub took: Nanos,
}

/// How a step ended.
#[derive(Clone, Debug)]
pub enum RolloutResult {
    /// It holds the state that was seen, such as "healthy at version 3".
    Done(Redacted),
    /// The job was submitted, and nobody has waited for the outcome.
    Detached,
    Blocked(BlockReason),
    /// The step that this one comes after did not succeed.
    Skipped {
        after: Subject,
    },
    /// A job that this step comes after is not healthy now. `state` is how the wait for it ended.
    NotReady {
        after: Subject,
        state: Box<Self>,
    },
    AwaitsPromotion,
    Unplaced(Redacted),
    Failed(Box<RolloutFailure>),
    /// Somebody else wrote between the plan and this step, which has changed nothing.
    Outdated,
    /// Somebody else wrote to the resource after this step had.
    Superseded,
    /// This and `Interrupted` hold what the step was waiting for.
    TimedOut(Redacted),
    Interrupted(Redacted),
    Error(PassError),
}

impl RolloutResult {
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done(_))
    }

    /// Whether the step went wrong. A step that was paused on purpose, detached, or left awaiting
    /// promotion is neither done nor a failure. Nor is a skipped step, because the failure belongs
    /// to the step that it comes after.
    pub fn is_failure(&self) -> bool {
        match self {
            Self::Done(_) | Self::Detached | Self::Skipped { .. } | Self::AwaitsPromotion => false,
            Self::Blocked(reason) => reason.is_guard(),
            Self::NotReady { state, .. } => state.is_failure(),
            Self::Unplaced(_)
            | Self::Failed(_)
            | Self::Outdated
            | Self::Superseded
            | Self::TimedOut(_)
            | Self::Interrupted(_)
            | Self::Error(_) => true,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct RolloutFailure {
    pub cause: Redacted,
    /// The cause in words that cannot hold a secret, if a task has failed.
    pub summary: Option<String>,
    /// The cause lies outside the spec, such as a registry that is down, so a retry may succeed.
    pub transient: bool,
    /// The last lines of the task's log, each stream under its name.
    pub logs: Vec<(&'static str, Vec<Redacted>)>,
    /// How the automatic revert went, if there was one.
    pub revert: Option<RolloutResult>,
}
