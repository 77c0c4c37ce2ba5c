//! Why a step is not carried out, and what the user can do about it. Saved plans store this type.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::shell::shell_quote;
use crate::model::{JobKey, short_id};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BlockReason {
    NoOwner,
    OtherOwner(String),
    /// This spec failed or was rolled back, so it is not submitted again until it changes.
    Held(String),
    RemovesEveryJob,
    RemovesTooMany {
        count: usize,
        limit: usize,
    },
    OlderCommit {
        applied: String,
    },
    /// A step that this one waits for is blocked. `guard` says whether a guard blocked it.
    After {
        job: JobKey,
        guard: bool,
    },
    /// A watcher is backing off, and will try the step again later.
    Deferred,
    Suspended,
    OutsideWindow,
    NoSelfHeal,
}

impl BlockReason {
    /// Whether a safety guard refused the step, which counts as a failure. The other reasons are
    /// pauses that somebody asked for.
    pub fn is_guard(&self) -> bool {
        match self {
            Self::After { guard, .. } => *guard,
            Self::Deferred | Self::Suspended | Self::OutsideWindow | Self::NoSelfHeal => false,
            _ => true,
        }
    }

    /// How the user can override the block, if there is a way.
    pub fn remedy(&self, job: &JobKey) -> Option<String> {
        Some(match self {
            Self::NoOwner => "--adopt takes it over".to_owned(),
            Self::OtherOwner(owner) => format!("--adopt-from {} takes it over", shell_quote(owner)),
            Self::Held(_) => format!(
                "change the job, or try again with --retry {}",
                shell_quote(&job.to_string())
            ),
            Self::RemovesEveryJob | Self::RemovesTooMany { .. } => {
                "--force-prune allows it".to_owned()
            }
            Self::OlderCommit { .. } => "--allow-older applies it anyway".to_owned(),
            Self::Suspended => {
                format!("`trueup resume {}` ends that", shell_quote(&job.to_string()))
            }
            Self::OutsideWindow | Self::NoSelfHeal => "`trueup apply` does it anyway".to_owned(),
            Self::After { .. } | Self::Deferred => return None,
        })
    }
}

impl fmt::Display for BlockReason {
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
