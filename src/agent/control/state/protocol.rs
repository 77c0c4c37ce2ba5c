//! Protocol levels, which let members of two releases share a log. A server replays a log to the
//! same state as an earlier release does, until the cluster's level has been raised past that one's.

use super::{Command, Decision, State};

/// The highest level that this release knows.
pub const PROTOCOL_LEVEL: u32 = 2;

const FIRST_LEVEL: u32 = 1;

impl Command {
    /// The level that the cluster must have before this command may go in its log.
    pub fn protocol_level(&self) -> u32 {
        match self {
            Self::DeleteDisks { .. }
            | Self::ForceReschedule { .. }
            | Self::ShiftDeadlines { .. }
            | Self::StraysEnded { .. }
            | Self::PutVolume { .. }
            | Self::ReleaseVolume { .. }
            | Self::DeleteVolume { .. }
            | Self::ReportVolumes { .. } => 2,
            Self::Decide { jobs, .. } => {
                let mut decisions = jobs.iter().flat_map(|(_, decisions)| decisions);
                match decisions.any(|it| {
                    matches!(it, Decision::StopLaunch { .. } | Decision::GrantTurn { .. })
                        || matches!(it, Decision::Place(alloc) if alloc.is_prefetching)
                }) {
                    true => 2,
                    false => FIRST_LEVEL,
                }
            }
            _ => FIRST_LEVEL,
        }
    }
}

impl State {
    /// The level that every member knows. It never falls.
    pub fn protocol_level(&self) -> u32 {
        self.protocol_level.max(FIRST_LEVEL)
    }

    /// Whether the rules of level 2 apply.
    pub fn is_past_first_level(&self) -> bool {
        self.protocol_level > FIRST_LEVEL
    }

    pub(super) fn raise_protocol_level(&mut self, level: u32) {
        let had_disks = self.is_past_first_level();
        self.protocol_level = self.protocol_level.max(level);
        if !had_disks && self.is_past_first_level() {
            self.attach_disks_to_earlier_allocs();
            self.claim_volumes_of_earlier_allocs();
            self.offer_turns_to_earlier_allocs();
        }
    }
}
