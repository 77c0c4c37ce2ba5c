//! Faults that earlier releases had. A test puts one back to show that the model finds it. Outside
//! tests none can be planted, and the compiler drops their code.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    RefusedPlanStillCreates,
    RemovalIgnoresSuccessor,
    AfterIsNotTransitive,
    UnchangedCommitIsNotRecorded,
    UnseenBatchJobRunsAgain,
}

#[cfg(test)]
thread_local! {
    static PLANTED: std::cell::Cell<Option<Fault>> = const { std::cell::Cell::new(None) };
}

impl Fault {
    #[cfg(not(test))]
    pub(super) const fn is_planted(self) -> bool {
        false
    }

    #[cfg(test)]
    pub(super) fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }

    /// It stays for as long as this thread runs.
    #[cfg(all(test, feature = "agent"))]
    pub fn plant(self) {
        PLANTED.set(Some(self));
    }
}
