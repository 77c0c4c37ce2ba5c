//! The record of one source: the commit that it last applied, and what of that is still waiting.

use serde::{Deserialize, Serialize};

use super::rollback::SourceRollback;
use super::stored::{Next, Record, Stamp, short_hash};
use crate::model::{Redacted, ResourceKey, SourceOrigin, Time, Variable};

/// These limits keep the record within a variable's size.
const MAX_WAITING_BYTES: usize = 30 << 10;
const MAX_WHY_CHARS: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceRecord {
    pub owner: String,
    /// The namespace that holds this record. It is one that the source uses, because a token need
    /// have no rights in any other.
    pub namespace: String,
    #[serde(flatten)]
    pub state: SourceState,
    pub waiting: Vec<Waiting>,
    /// How many more changes are waiting than are listed.
    #[serde(default, skip_serializing_if = "super::stored::is_default")]
    pub unlisted: usize,
    #[serde(flatten)]
    pub stamp: Stamp,
}

/// What a run must find unchanged in order to go on writing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceState {
    /// The commit that was last applied, even by a pass that changed nothing. There are several if
    /// commits on different branches asked for the same thing, as after a squash merge.
    pub applied: Vec<AppliedCommit>,
    /// The namespace of the jobs that name none.
    pub default_namespace: String,
    /// The places that a source with a `name` has been applied from. They are all the same source, as
    /// a repository and its mirror are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<SourceOrigin>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<SourceRollback>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppliedCommit {
    pub id: String,
    pub committed: Option<Time>,
}

/// A change that the source asks for and that has not been made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub resource: ResourceKey,
    /// The hash of the wanted spec or file, or `None` for a removal.
    pub hash: Option<String>,
    pub why: Redacted,
}

#[derive(Clone, Debug)]
pub enum SourceTransition {
    /// Moves the source on, unless another run has moved it elsewhere since `from` was read.
    Apply {
        owner: String,
        namespace: String,
        from: Option<SourceState>,
        to: SourceState,
    },
    /// Replaces what is waiting, unless another run has moved the source on from `of`.
    SetWaiting {
        of: SourceState,
        waiting: Vec<Waiting>,
    },
    /// Ends the rollback's hold on one resource, or on all.
    Resume(Option<ResourceKey>),
    Delete,
}

impl Waiting {
    /// As much of the list as a variable has room for.
    pub fn shortened(all: &[Self]) -> Vec<Self> {
        let mut room = MAX_WAITING_BYTES;
        let shortened =
            all.iter().map(|it| Self { why: it.why.truncated(MAX_WHY_CHARS), ..it.clone() });
        let fitting = shortened.take_while(|it| {
            room = room.saturating_sub(serde_json::to_vec(it).map_or(0, |json| json.len() + 1));
            room > 0
        });
        fitting.collect()
    }
}

impl SourceRecord {
    /// Where the watchers of sources keep their locks.
    pub const LOCK_PREFIX: &str = "trueup/watchers/";

    pub fn path_of(owner: &str) -> String {
        format!("{}{}", Self::PATH_PREFIX, short_hash(owner))
    }
}

impl Record for SourceRecord {
    type Transition = SourceTransition;
    const PATH_PREFIX: &str = "trueup/sources/";

    fn next(before: Option<&Self>, transition: &SourceTransition) -> Next<Self> {
        let state = before.map(|record| &record.state);
        match (before, transition) {
            (_, SourceTransition::Apply { owner, namespace, from, to })
                if state == from.as_ref() || state == Some(to) =>
            {
                Next::Write(Self {
                    owner: owner.clone(),
                    namespace: namespace.clone(),
                    state: to.clone(),
                    waiting: before.map(|record| record.waiting.clone()).unwrap_or_default(),
                    unlisted: before.map_or(0, |record| record.unlisted),
                    stamp: before.map(Self::stamp).unwrap_or_default(),
                })
            }
            (Some(record), SourceTransition::SetWaiting { of, waiting }) if record.state == *of => {
                let listed = Waiting::shortened(waiting);
                let unlisted = waiting.len() - listed.len();
                Next::Write(Self { waiting: listed, unlisted, ..record.clone() })
            }
            (Some(record), SourceTransition::Resume(only)) => {
                let mut record = record.clone();
                let rest = record.state.rollback.take().zip(only.as_ref());
                record.state.rollback = rest.and_then(|(mut rollback, resource)| {
                    rollback.release(resource);
                    rollback.unless_empty()
                });
                Next::Write(record)
            }
            (_, SourceTransition::Delete) => Next::Delete,
            _ => Next::Inapplicable,
        }
    }

    fn location(&self) -> Variable {
        let (namespace, path) = (self.namespace.clone(), Self::path_of(&self.owner));
        Variable { namespace, path, ..Variable::default() }
    }

    fn stamp(&self) -> Stamp {
        self.stamp
    }

    fn with_stamp(self, stamp: Stamp) -> Self {
        Self { stamp, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_still_opens() {
        let sample = include_str!("../../../testdata/stored/source-record-1.json");
        let record = SourceRecord::from_variable(&serde_json::from_str(sample).unwrap()).unwrap();
        assert_eq!((&*record.owner, &*record.state.default_namespace), ("shop", "default"));
        assert!(record.state.applied[0].id.starts_with("021c5799"));
        assert_eq!((&*record.waiting[0].resource.name, record.stamp.index), ("clock", 3));
    }
}
