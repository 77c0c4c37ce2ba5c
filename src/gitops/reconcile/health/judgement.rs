//! A job's health, and what is behind it.

use crate::model::{AllocId, Time};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Healthy,
    /// A periodic or parameterized job is registered.
    Ready,
    Succeeded,
    /// A batch job has not ended, or a service runs and has checks that only Consul can judge.
    Running,
    Progressing,
    Blocked,
    Degraded,
    Failed,
    Stopped,
    Missing,
    /// Its checks cannot be read.
    Unknown,
}

impl Health {
    pub fn is_good(self) -> bool {
        matches!(self, Self::Healthy | Self::Ready | Self::Succeeded | Self::Running)
    }

    pub fn is_bad(self) -> bool {
        matches!(self, Self::Blocked | Self::Degraded | Self::Failed)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Ready => "ready",
            Self::Succeeded => "succeeded",
            Self::Running => "running",
            Self::Progressing => "progressing",
            Self::Blocked => "blocked",
            Self::Degraded => "degraded",
            Self::Failed => "failed",
            Self::Stopped => "stopped",
            Self::Missing => "missing",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Judgement {
    pub health: Health,
    /// It may quote a task, and has not been redacted.
    pub why: Option<String>,
    pub trouble: Option<Trouble>,
    /// When it is healthy again, if nothing else happens.
    pub settles_at: Option<Time>,
    /// Its rollout has failed, and the earlier version goes on working.
    pub is_still_serving: bool,
}

/// The cause to look into. Its text quotes nothing but names, so it cannot hold a secret.
#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    /// `log` is the allocation that has a log of the failure, if any has.
    Task {
        summary: String,
        log: Option<AllocId>,
    },
    Check {
        summary: String,
        alloc: AllocId,
    },
    LostNode {
        name: String,
    },
    Placement,
    MissingVariable {
        path: String,
    },
    /// What failed has been collected, so only the history tells of it.
    Collected {
        summary: String,
    },
}

impl Judgement {
    pub(super) fn plain(health: Health) -> Self {
        Self { health, why: None, trouble: None, settles_at: None, is_still_serving: false }
    }

    pub(super) fn because(
        health: Health,
        why: impl Into<String>,
        trouble: Option<Trouble>,
    ) -> Self {
        Self { why: Some(why.into()), trouble, ..Self::plain(health) }
    }
}

impl Trouble {
    /// The allocation whose log tells of it.
    pub fn allocation(&self) -> Option<&AllocId> {
        match self {
            Self::Task { log, .. } => log.as_ref(),
            Self::Check { alloc, .. } => Some(alloc),
            _ => None,
        }
    }

    /// Something has certainly gone wrong. The other causes also occur for a moment in the normal
    /// course of things.
    pub fn is_certain(&self) -> bool {
        matches!(self, Self::Task { .. } | Self::Collected { .. })
    }

    pub fn summary(&self) -> String {
        match self {
            Self::Task { summary, .. }
            | Self::Check { summary, .. }
            | Self::Collected { summary } => summary.clone(),
            Self::LostNode { name } => format!("its node {name} was lost"),
            Self::Placement => "it is waiting for a node".to_owned(),
            Self::MissingVariable { path } => format!("it is waiting for variable {path}"),
        }
    }
}
