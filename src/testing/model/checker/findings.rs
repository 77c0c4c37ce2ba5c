//! The checks that make up the eleven invariants, how often each was made, and the first that
//! failed.

use std::collections::BTreeMap;
use std::fmt;

macro_rules! checks {
    ($($invariant:literal: $($check:ident),*;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Check { $($($check,)*)* }

        impl Check {
            pub const ALL: &[Self] = &[$($(Self::$check,)*)*];

            pub fn invariant(self) -> u8 {
                match self { $($(Self::$check)|* => $invariant,)* }
            }
        }
    };
}

checks! {
    1: RefusedAgain, MassRemovalIsRefused, RefusedPlanWritesNothing, RollbackIsHeld, PreviewsStayWithinMax;
    2: ProtectedJobIsKept, SuspendedJobIsLeftAlone, ExcludedJobIsKept, UnreadFolderStopsNothing, OtherNamespaceStopsNothing,
        WritesOnlyWhatItOwns, ClaimsOnlyWhatItMay, WritesOnlyWhatIsAsked, VolumeKeepsItsOwner,
        PreviewTouchesOnlyItsOwn, PreviewIsKeptWithinTtl;
    3: RemovalsComeLast, RemovalWaitsForSuccessor, MakesWayOnlyIfNeeded, VariableOutlivesItsReaders, NamespaceOutlivesItsJobs, PoolOutlivesItsJobs;
    4: WaitsForDependency, WaitsForIndirectDependency, WaitsForVariable, WaitsForNamespace, WaitsForPool, WaitsForPolicy;
    5: BatchRunsOnce, RenamedBatchRunsOnce, RollbackRunsNoBatchJob;
    6: OlderCommitChangesNothing, LaterWorkIsNotUndone, WatcherReadsAgainFirst, NewestCommitWins;
    7: SuccessIsTrue, ExitZeroIsTrue, InSyncIsTrue, HealthyIsTrue, StatusAndPlanAgree,
        DownIsTrue, RevisionIsTrue, RollbackIsComplete, NotificationIsTrue, NotifiedOnce, DeployIsInEvents,
        AppliedPreviewRuns, DestroyedPreviewIsGone;
    8: NoSecretInOutput, NoSecretInRecords;
    9: RemedyWorks, NoDeadEnd, NeverPanicsOrHangs, PreviewIsListed;
    10: UntroubledIsDeployed, TroubleStaysContained, UntroubledIsRemoved, RefusesWholeOnlyWithCause,
        ExpiredPreviewIsRemoved, PreviewWithRoomIsApplied;
    11: WatcherMatchesOneShotRuns;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub check: Check,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invariant {}, {:?}: {}", self.check.invariant(), self.check, self.detail)
    }
}

#[derive(Clone, Default)]
pub struct Findings {
    pub violation: Option<Violation>,
    /// How often each check was made in a situation in which it could have failed.
    pub counts: BTreeMap<Check, u64>,
}

impl Findings {
    pub fn require(&mut self, check: Check, holds: bool, detail: impl FnOnce() -> String) {
        *self.counts.entry(check).or_default() += 1;
        if !holds && self.violation.is_none() {
            self.violation = Some(Violation { check, detail: detail() });
        }
    }

    pub fn add(&mut self, other: Self) {
        self.violation = self.violation.take().or(other.violation);
        for (check, count) in other.counts {
            *self.counts.entry(check).or_default() += count;
        }
    }
}
