//! How a job in the cluster stands to its record. This is the only definition of drift: a plan
//! decides from it, and `status` shows it.

use super::block_reason::Hold;
use super::observed::{JobDetail, Observed};
use crate::api::record::{JobPhase, JobRecord};
use crate::model::{Deployment, DeploymentStatus};

#[derive(Clone, Debug, PartialEq)]
pub enum JobState {
    InSync,
    Drifted(Drift),
    /// A submission was announced, and the job has not been written since.
    Unsubmitted,
    /// A submission was announced and the job has been written since, perhaps by that submission.
    Unconfirmed,
    /// The job was submitted, and nobody has seen the outcome.
    Rolling,
    /// The spec failed, and the job has become healthy since.
    Recovered,
    /// The spec failed for a transient reason, or an operator has lifted its hold.
    Retrying,
    Held(Hold),
    Removing,
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drift {
    Changed,
    Stopped,
    Purged,
}

impl JobState {
    /// `observed` must have the job's detail, unless its index is the record's and it has
    /// succeeded.
    pub fn of(record: &JobRecord, observed: &Observed) -> Self {
        match Self::before_retry(record, observed) {
            Self::Held(_) if record.is_retry_requested() => Self::Retrying,
            state => state,
        }
    }

    fn before_retry(record: &JobRecord, observed: &Observed) -> Self {
        let attempt = &record.attempt;
        let (stub, detail) = (observed.jobs.get(&record.job), observed.details.get(&record.job));
        let index = stub.map(|stub| stub.job_modify_index);
        let drift = Drift::of(record, observed);
        let rollout = detail.and_then(|detail| rollout_of(detail, attempt.baseline.job_index));
        let rollout_is = |status| rollout.is_some_and(|rollout| rollout.status == status);
        let unknown = Self::Held(Hold::OutcomeUnknown);
        match (&attempt.phase, drift) {
            (JobPhase::Removed, _) => Self::Removed,
            (JobPhase::Removing, _) => Self::Removing,

            (JobPhase::Submitting, _) => match index {
                Some(index) if index != attempt.base_index => Self::Unconfirmed,
                // It may have been submitted, have run, and have been collected.
                None if attempt.runs_once
                    && observed.latest_job_deletion > record.claim_index() =>
                {
                    unknown
                }
                _ => Self::Unsubmitted,
            },

            (JobPhase::Rolling, _) if rollout.is_some_and(|it| it.may_resume) => Self::Retrying,
            (JobPhase::Rolling, None) => Self::Rolling,
            // A rollout that failed and was reverted while no run was watching is no drift.
            (JobPhase::Rolling, _) if rollout_is(DeploymentStatus::Failed) => Self::Rolling,
            (JobPhase::Rolling, _) if attempt.runs_once => unknown,
            (JobPhase::Rolling, Some(drift)) => Self::Drifted(drift),

            (JobPhase::Succeeded, None) => Self::InSync,
            (JobPhase::Succeeded, Some(Drift::Stopped | Drift::Purged)) if attempt.runs_once => {
                Self::InSync
            }
            (JobPhase::Succeeded, Some(drift)) => Self::Drifted(drift),

            (JobPhase::Failed { .. }, None)
                if index == Some(attempt.baseline.job_index)
                    && rollout_is(DeploymentStatus::Successful)
                    && runs_in_full(record, observed) =>
            {
                Self::Recovered
            }
            (JobPhase::Failed { transient: true, .. }, _) => Self::Retrying,
            (JobPhase::Failed { reason, .. }, _) => Self::Held(Hold::Failed(reason.clone())),
            (&JobPhase::RolledBack { to_version }, _) => {
                Self::Held(Hold::RolledBack { to_version })
            }
        }
    }
}

impl Drift {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Changed => "it was changed by something else",
            Self::Stopped => "it was stopped by something else",
            Self::Purged => "it was purged by something else",
        }
    }

    /// How the job differs from what its record says was stored, if it does.
    pub fn of(record: &JobRecord, observed: &Observed) -> Option<Self> {
        let Some(stub) = observed.jobs.get(&record.job) else { return Some(Self::Purged) };
        let detail = observed.details.get(&record.job);
        let is_intact = stub.job_modify_index == record.attempt.baseline.job_index
            || detail.is_some_and(|detail| record.attempt.has_content_of(&detail.job));
        (!is_intact).then_some(if stub.stop { Self::Stopped } else { Self::Changed })
    }
}

fn runs_in_full(record: &JobRecord, observed: &Observed) -> bool {
    let (stub, detail) = (observed.jobs.get(&record.job), observed.details.get(&record.job));
    stub.zip(detail).is_some_and(|(stub, detail)| {
        stub.running() >= detail.job.task_groups.iter().map(|group| group.count()).sum()
    })
}

fn rollout_of(detail: &JobDetail, job_index: u64) -> Option<&Deployment> {
    let own = detail.deployments.iter().filter(|it| it.job_spec_modify_index == job_index);
    own.max_by_key(|deployment| deployment.create_index)
}
