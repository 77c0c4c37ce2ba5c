//! Every way in which a job's record can change.

use serde::{Deserialize, Serialize};

use super::job::{
    Attempt, Baseline, Commit, JobPhase, JobRecord, OperatorIntent, PATH_PREFIX, Policy, Submission,
};
use super::stored::{Next, Record, Stamp};
use crate::model::{JobKey, Redacted, Time, Variable};

/// The history is as long as the number of versions that a cluster keeps.
const SUBMISSIONS_KEPT: usize = 6;
const MAX_REASON_CHARS: usize = 1000;

/// Saved plans store this type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobTransition {
    SetPolicy(Policy),
    /// Announces that a spec is about to be submitted.
    Claim {
        job: JobKey,
        policy: Policy,
        attempt: Attempt,
    },
    /// The write that was announced has not been made.
    Withdraw,
    Submitted {
        spec_hash: String,
        baseline: Baseline,
        commit: Option<Commit>,
        #[serde(default)]
        undid_drift: bool,
    },
    /// Takes the job as the cluster has it, without submitting anything.
    Assume {
        job: JobKey,
        policy: Policy,
        attempt: Attempt,
    },
    Succeeded {
        job_index: u64,
    },
    Failed {
        job_index: u64,
        reason: Redacted,
        transient: bool,
    },
    /// Announces that the job is about to be stopped.
    BeginRemoval {
        job_index: u64,
        revision: Option<String>,
        committed: Option<Time>,
        /// `destroy` forgets that a batch job has run.
        forgets_run: bool,
    },
    FinishRemoval,
    Delete,
    Suspend,
    Resume {
        lifts_hold: bool,
    },
    RollBack {
        to_version: u64,
    },
    /// An operator has run the batch job again, which gave it a new index.
    RanAgain {
        from_index: u64,
        to_index: u64,
    },
}

impl Record for JobRecord {
    type Transition = JobTransition;
    const PATH_PREFIX: &str = PATH_PREFIX;

    fn next(before: Option<&Self>, transition: &JobTransition) -> Next<Self> {
        use JobTransition as To;
        let mut record = match (before, transition) {
            (Some(before), _) => before.clone(),
            (None, To::Claim { job, .. } | To::Assume { job, .. }) => blank(job),
            (None, _) => return Next::Inapplicable,
        };
        if record.attempt.is_in_flight() {
            record.attempt.claim_index = record.claim_index();
        }
        let is_owned = record.is_owned();
        let Self { policy, operator, attempt, history, .. } = &mut record;
        if !is_owned {
            // A suspension must not outlast its job, since nobody could resume it.
            *operator = OperatorIntent::default();
        }
        let (number, replaced) = (attempt.number + 1, before.map(|_| to_return_to(attempt)));
        let awaits_outcome_of = |job_index: &u64| {
            attempt.baseline.job_index == *job_index
                && matches!(attempt.phase, JobPhase::Rolling | JobPhase::Failed { .. })
        };
        match transition {
            To::SetPolicy(new) => *policy = new.clone(),
            To::Claim { policy: new, attempt: claim, .. } => {
                *policy = new.clone();
                *attempt = Attempt { number, previous: replaced, ..claim.clone() };
            }
            To::Withdraw => match attempt.previous.take() {
                Some(previous) => *attempt = *previous,
                None if attempt.phase == JobPhase::Submitting => return Next::Delete,
                None => return Next::Inapplicable,
            },
            To::Submitted { spec_hash, baseline, commit, undid_drift }
                if attempt.phase == JobPhase::Submitting
                    && attempt.spec_hash == *spec_hash
                    && attempt.base_index <= baseline.job_index =>
            {
                // The cluster saw no change, so a batch job does not run again and has no new
                // outcome to wait for.
                let has_run = attempt.last_settled().is_some_and(|it| {
                    it.runs_once
                        && it.phase == JobPhase::Succeeded
                        && it.baseline.job_index == baseline.job_index
                });
                attempt.baseline = baseline.clone();
                settle(attempt, if has_run { JobPhase::Succeeded } else { JobPhase::Rolling });
                add_to_history(history, baseline.job_index, commit.as_ref(), *undid_drift);
            }
            To::Assume { policy: new, attempt: assumed, .. } => {
                (*policy, *attempt) = (new.clone(), assumed.clone());
            }
            To::Succeeded { job_index } if awaits_outcome_of(job_index) => {
                attempt.phase = JobPhase::Succeeded;
            }
            To::Failed { job_index, reason, transient } if awaits_outcome_of(job_index) => {
                let (reason, transient) = (reason.truncated(MAX_REASON_CHARS), *transient);
                attempt.phase = JobPhase::Failed { reason, transient };
            }
            To::BeginRemoval { job_index, revision, committed, forgets_run } if is_owned => {
                attempt.runs_once &= !forgets_run;
                (attempt.revision, attempt.committed) = (revision.clone(), *committed);
                (attempt.base_index, attempt.previous) = (*job_index, replaced);
                attempt.phase = JobPhase::Removing;
            }
            To::FinishRemoval if attempt.phase == JobPhase::Removing => {
                let has_run = |it: &&Attempt| attempt.runs_once && it.phase == JobPhase::Succeeded;
                let run = attempt.last_settled().filter(has_run).cloned();
                settle(attempt, JobPhase::Removed);
                attempt.previous = run.map(Box::new);
            }
            To::Delete => return Next::Delete,
            To::Suspend if is_owned => operator.suspended = true,
            To::Resume { lifts_hold } if is_owned => {
                let retry = lifts_hold.then_some(attempt.number).or(operator.retry);
                *operator = OperatorIntent { suspended: false, retry };
            }
            To::RollBack { to_version } if is_owned => {
                (attempt.number, attempt.previous) = (number, replaced);
                attempt.phase = JobPhase::RolledBack { to_version: *to_version };
            }
            To::RanAgain { from_index, to_index }
                if attempt.baseline.job_index == *from_index && !attempt.is_in_flight() =>
            {
                attempt.baseline.job_index = *to_index;
                // A run by hand can lift a hold. But if the spec has succeeded before, a failure of
                // this run is not recorded against it.
                if is_owned && attempt.phase != JobPhase::Succeeded {
                    attempt.number = number;
                    settle(attempt, JobPhase::Rolling);
                }
            }
            _ => return Next::Inapplicable,
        }
        Next::Write(record)
    }

    fn location(&self) -> Variable {
        Self::variable_for(&self.job)
    }

    fn stamp(&self) -> Stamp {
        self.stamp
    }

    fn with_stamp(self, stamp: Stamp) -> Self {
        Self { stamp, ..self }
    }
}

fn blank(job: &JobKey) -> JobRecord {
    JobRecord {
        job: job.clone(),
        policy: Policy::default(),
        operator: OperatorIntent::default(),
        attempt: Attempt::default(),
        history: Vec::new(),
        stamp: Stamp::default(),
    }
}

/// An attempt that is in flight may be another run's, which still needs it. Behind it only the last
/// settled one is kept, so that repeated crashes do not make the record grow.
fn to_return_to(attempt: &Attempt) -> Box<Attempt> {
    let settled = attempt.last_settled().filter(|_| attempt.is_in_flight());
    let previous = settled.map(|it| Box::new(Attempt { previous: None, ..it.clone() }));
    Box::new(Attempt { previous, ..attempt.clone() })
}

fn settle(attempt: &mut Attempt, phase: JobPhase) {
    (attempt.phase, attempt.previous, attempt.claim_index) = (phase, None, 0);
}

fn add_to_history(
    history: &mut Vec<Submission>,
    job_index: u64,
    commit: Option<&Commit>,
    undid_drift: bool,
) {
    if let Some(commit) = commit.filter(|_| history.iter().all(|it| it.job_index != job_index)) {
        history.push(Submission { job_index, commit: commit.clone(), undid_drift });
        history.drain(..history.len().saturating_sub(SUBMISSIONS_KEPT));
    }
}
