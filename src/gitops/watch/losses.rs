//! Decides when something that has vanished from a folder is really gone. An editor's save, or a
//! deploy by `rm` and `cp`, leaves a file missing for a moment.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

use crate::gitops::plan::Intent;
use crate::model::ResourceKey;

/// How long something must stay missing.
pub const GRACE: Duration = Duration::from_secs(5);

/// A part of a source whose loss would remove something, or lift a protection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Settings,
    Resource(ResourceKey),
}

impl Part {
    pub fn all_of(intent: &Intent, has_settings: bool) -> BTreeSet<Self> {
        intent
            .resources()
            .filter(|it| !it.kind.holds_data())
            .map(Self::Resource)
            .chain(has_settings.then_some(Self::Settings))
            .collect()
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Settings => f.write_str("trueup.hcl"),
            Self::Resource(key) if key.as_job().is_some() => write!(f, "job {key}"),
            Self::Resource(key) => f.write_str(&key.label()),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Accept {
        may_remove: bool,
    },
    /// The revision in force stays. `newly_lost` is what the previous read still had.
    Hold {
        newly_lost: Vec<Part>,
    },
}

/// What the reads in a row have lacked.
#[derive(Default)]
pub struct Losses {
    /// For each missing part, the time from which a read that lacks it confirms the loss.
    due: BTreeMap<Part, Instant>,
    /// The same for whatever the first read lacks, since there was nothing to compare it with.
    first_read_due: Option<Instant>,
}

impl Losses {
    /// Judges a read of a folder. `lost` is what it lacks of the revision in force, and
    /// `is_confirmed` is false if that revision may not remove anything, or there is none.
    pub fn judge(
        &mut self,
        lost: BTreeSet<Part>,
        is_confirmed: bool,
        began: Instant,
        ended: Instant,
    ) -> Verdict {
        self.due.retain(|part, _| lost.contains(part));
        let newly_lost: Vec<_> = lost.into_iter().filter(|it| !self.due.contains_key(it)).collect();
        self.due.extend(newly_lost.iter().map(|part| (part.clone(), ended + GRACE)));
        self.first_read_due = (!is_confirmed).then(|| self.first_read_due.unwrap_or(ended + GRACE));
        if self.due.values().any(|due| began < *due) {
            return Verdict::Hold { newly_lost };
        }
        Verdict::Accept { may_remove: self.first_read_due.is_none_or(|due| began >= due) }
    }

    /// When to read again, so as to confirm what a read that began at `began` could not.
    pub fn next_read(&self, began: Instant) -> Option<Instant> {
        self.due.values().copied().chain(self.first_read_due).filter(|due| began < *due).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ACCEPT: Verdict = Verdict::Accept { may_remove: true };

    fn jobs<T: FromIterator<Part>>(ids: &str) -> T {
        ids.chars()
            .map(|id| Part::Resource((&crate::model::JobKey::new("default", id)).into()))
            .collect()
    }

    fn hold(ids: &str) -> Verdict {
        Verdict::Hold { newly_lost: jobs(ids) }
    }

    /// Each read is the seconds at which it began and ended, the jobs it lacks, and its verdict.
    #[track_caller]
    fn check(is_confirmed: bool, reads: &[(u64, u64, &str, Verdict)]) {
        let (start, mut losses) = (Instant::now(), Losses::default());
        let at = |seconds: &u64| start + Duration::from_secs(*seconds);
        for (began, ended, lost, expected) in reads {
            let verdict = losses.judge(jobs(lost), is_confirmed, at(began), at(ended));
            assert_eq!(verdict, *expected, "at {began}");
            assert_eq!(losses.next_read(at(began)).is_none(), verdict == ACCEPT, "at {began}");
        }
    }

    #[test]
    fn a_loss_is_confirmed_only_by_a_read_that_begins_after_the_grace() {
        check(true, &[(0, 1, "a", hold("a")), (5, 9, "a", hold("")), (9, 9, "a", ACCEPT)]);
    }

    #[test]
    fn a_part_that_returns_gets_a_new_grace() {
        check(true, &[(0, 0, "a", hold("a")), (1, 1, "", ACCEPT), (6, 6, "a", hold("a"))]);
    }

    #[test]
    fn each_part_has_its_own_grace() {
        check(
            true,
            &[
                (0, 0, "a", hold("a")),
                (4, 4, "ab", hold("b")),
                (6, 6, "ab", hold("")),
                (7, 7, "a", ACCEPT),
            ],
        );
    }

    #[test]
    fn the_first_read_is_accepted_at_once_and_may_remove_later() {
        let early = || Verdict::Accept { may_remove: false };
        check(false, &[(0, 0, "", early()), (4, 6, "", early()), (6, 6, "", ACCEPT)]);
    }
}
