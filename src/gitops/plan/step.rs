//! What a plan says about one job. Saved plans store these types.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{GroupEffect, Risk};
use crate::api::record::Record;
use crate::model::{Job, JobKey, short_id};
use crate::spec::diff::FieldChange;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub job: JobKey,
    pub action: Action,
    pub cause: Cause,
    /// With secrets masked.
    pub fields: Vec<FieldChange>,
    pub effects: Vec<GroupEffect>,
    pub risks: Vec<Risk>,
    pub fit: Fit,
    pub hindrance: Option<Hindrance>,
    /// The steps that must end well before this one starts.
    pub waits_for: Vec<JobKey>,
    /// What to submit.
    pub spec: Option<Job>,
    /// The job's `JobModifyIndex` when the plan was made; zero if it did not exist.
    pub seen_index: u64,
    pub seen_record: Option<Record>,
    /// The record to write.
    pub record: Record,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Update,
    Remove,
    /// Take over a job that already is as the source says.
    Adopt,
    /// Give up a job without stopping it.
    Release,
    /// Take up the wait for what an earlier run submitted.
    Await,
    /// Submit a spec that is written differently and, as far as can be seen, means the same.
    Restate,
    /// Bring the record up to date.
    Note,
    /// Delete the record of a job that the cluster no longer has.
    Forget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The source has changed.
    Source,
    /// The cluster was changed behind the source's back.
    Drift,
    /// The same spec again, after a failure.
    Retry,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fit {
    #[default]
    NotAsked,
    Fits,
    Lacking(String),
}

/// Why a step is not carried out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hindrance {
    NoOwner,
    OtherOwner(String),
    Held(String),
    RemovesEveryJob,
    RemovesTooMany {
        count: usize,
        limit: usize,
    },
    OlderCommit {
        applied: String,
    },
    /// The step that it waits for is hindered; `guard` says whether by a guard.
    After {
        job: JobKey,
        guard: bool,
    },
    Deferred,
    Suspended,
    OutsideWindow,
    NoSelfHeal,
}

impl Hindrance {
    /// A guard's refusal is a failure. The others are pauses that somebody asked for.
    pub fn is_guard(&self) -> bool {
        match self {
            Self::After { guard, .. } => *guard,
            Self::Deferred | Self::Suspended | Self::OutsideWindow | Self::NoSelfHeal => false,
            _ => true,
        }
    }

    /// What overrides it.
    pub fn remedy(&self, job: &JobKey) -> Option<String> {
        Some(match self {
            Self::NoOwner => "--adopt takes it over".to_owned(),
            Self::OtherOwner(owner) => format!("--adopt-from {} takes it over", shell_word(owner)),
            Self::Held(_) => format!(
                "change the job, or try again with --retry {}",
                shell_word(&job.to_string())
            ),
            Self::RemovesEveryJob | Self::RemovesTooMany { .. } => {
                "--force-prune allows it".to_owned()
            }
            Self::OlderCommit { .. } => "--allow-older applies it anyway".to_owned(),
            Self::Suspended => {
                format!("`trueup resume {}` ends that", shell_word(&job.to_string()))
            }
            Self::OutsideWindow | Self::NoSelfHeal => "`trueup apply` does it anyway".to_owned(),
            Self::After { .. } | Self::Deferred => return None,
        })
    }
}

impl fmt::Display for Hindrance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoOwner => write!(f, "it exists and has no owner"),
            Self::OtherOwner(owner) => write!(f, "it belongs to {owner}"),
            Self::Held(why) => write!(f, "this spec is held, because {why}"),
            Self::RemovesEveryJob => write!(f, "this would remove every job that the source owns"),
            Self::RemovesTooMany { count, limit } => {
                write!(f, "this would remove {count} jobs, and the limit is {limit}")
            }
            Self::OlderCommit { applied } => {
                write!(f, "a later commit, {}, has been applied already", short_id(applied))
            }
            Self::After { job, .. } => write!(f, "it comes after {job}, which is held back"),
            Self::Suspended => write!(f, "it is suspended"),
            Self::OutsideWindow => write!(f, "no deploy window is open"),
            Self::NoSelfHeal => write!(f, "it has drifted, and self_heal is false"),
            Self::Deferred => write!(f, "it is tried again later"),
        }
    }
}

impl Step {
    pub fn is_change(&self) -> bool {
        matches!(
            self.action,
            Action::Create | Action::Update | Action::Remove | Action::Adopt | Action::Release
        )
    }

    /// It concerns only the record.
    pub fn is_bookkeeping(&self) -> bool {
        matches!(self.action, Action::Note | Action::Forget)
    }

    pub fn submits(&self) -> bool {
        matches!(self.action, Action::Create | Action::Update | Action::Restate)
    }

    pub fn replaces_allocations(&self) -> bool {
        self.effects.iter().any(|effect| effect.replaced > 0)
    }

    pub fn is_refused(&self) -> bool {
        self.hindrance.as_ref().is_some_and(Hindrance::is_guard)
    }
}

/// Text as one word of a command that the user may paste.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:@".contains(c);
    match text.chars().all(is_plain) && !text.is_empty() {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
