//! Faults that earlier releases had. A test puts one back to show that the simulation finds it.
//! The code that asks for one is compiled only for tests.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    EmptyStateFileIsEmptyCluster,
    ServerWithOldLogVotes,
    ReplacementIgnoresOtherNodes,
    WritersAreNotCounted,
    CollectionDeletesStickyData,
    EmptyRecordIsNoRecord,
    ScheduleWaitsForFutureTurn,
}

static PLANTED: OnceLock<Fault> = OnceLock::new();

impl Fault {
    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(&self)
    }

    /// It stays for as long as this process runs.
    pub(super) fn plant(self) {
        PLANTED.set(self).unwrap();
    }
}
