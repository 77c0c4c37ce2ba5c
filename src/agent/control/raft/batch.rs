//! The commands that one log entry carries.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::agent::control::state::{ApplyResult, Command, State};
use crate::model::Time;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    /// The leader's clock, so that every server applies the entry with the same time.
    pub at: Time,
    /// The entry does nothing if it is logged in any other term. A write that has not been applied
    /// by the start of the next term therefore never will be, and is safe to send again.
    pub term: u64,
    pub commands: Vec<Command>,
    /// The tags by which senders find the outcomes of their commands. They belong to the last
    /// commands in the list; any earlier ones have no tag.
    pub tags: Vec<u64>,
}

impl Batch {
    /// Returns the outcome for each tag. `term` is the term in which the entry was logged.
    pub(super) fn apply_to(self, state: &mut State, term: u64) -> Vec<(u64, ApplyResult)> {
        if term != self.term {
            return Vec::new();
        }
        let apply = |command| state.apply(command, self.at);
        let outcomes: Vec<_> = self.commands.into_iter().map(apply).collect();
        self.tags.into_iter().rev().zip(outcomes.into_iter().rev()).collect()
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} commands", self.commands.len())
    }
}
