//! How close a cluster is to losing its quorum.

use super::{ClusterStatus, MemberKind};

pub struct Quorum {
    pub voters: usize,
    pub alive: usize,
}

impl Quorum {
    pub fn of(status: &ClusterStatus) -> Self {
        let voters = || status.members.iter().filter(|it| it.kind <= MemberKind::Voter);
        Self {
            voters: voters().count(),
            alive: voters().filter(|it| it.alive == Some(true)).count(),
        }
    }

    /// How many more voters may fail while a majority stays alive.
    pub fn failure_tolerance(&self) -> usize {
        self.alive.saturating_sub(self.voters / 2 + 1)
    }
}
