//! The versions of a job that a cluster keeps, each with its rollout and the commit behind it.

use super::reconcile::{ReconcileError, RecordStore, learn_job_secrets};
use crate::api::client::Client;
use crate::api::record::{Commit, JobRecord, Policy};
use crate::model::{DeploymentStatus, Job, JobKey, Redactor};
use crate::spec::diff::{self, FieldChange};

const FIELDS_NAMED: usize = 3;

pub struct JobVersion {
    pub job: Job,
    pub rollout: Option<DeploymentStatus>,
    pub commit: Option<Commit>,
    /// It only put back what `commit` had deployed.
    pub undid_drift: bool,
    /// The fields that differ from the version before, or `None` for the oldest version. Only their
    /// names are given, because a value may be a secret.
    pub changed: Option<Vec<String>>,
}

impl JobVersion {
    pub fn rollout_in_words(&self) -> Option<&'static str> {
        Some(match self.rollout {
            None => return self.job.is_stopped().then_some("stopped"),
            Some(DeploymentStatus::Running) => "running",
            Some(DeploymentStatus::Paused) => "paused",
            Some(DeploymentStatus::Successful) => "succeeded",
            Some(DeploymentStatus::Failed) => "failed",
            Some(DeploymentStatus::Cancelled) => "cancelled",
        })
    }

    pub fn changes_in_words(&self) -> Option<String> {
        let fields = self.changed.as_ref()?;
        Some(match fields.split_at_checked(FIELDS_NAMED) {
            _ if fields.is_empty() => "nothing".to_owned(),
            Some((first, more)) if !more.is_empty() => {
                format!("{} and {} more", first.join(", "), more.len())
            }
            _ => fields.join(", "),
        })
    }
}

/// The fields that have changed since the version which the record is about, masked as in a plan. It needs no
/// source, and is empty if the cluster has dropped that version.
pub async fn drift(
    client: &Client,
    record: &JobRecord,
    versions: &[JobVersion],
    redactor: &Redactor,
) -> Vec<FieldChange> {
    let applied = versions
        .iter()
        .skip(1)
        .find(|it| it.job.job_modify_index() == record.attempt.baseline.job_index);
    let (Some(applied), Some(live)) = (applied, versions.first()) else { return Vec::new() };
    let (mut fields, Policy { sensitive, once_sensitive, .. }) =
        (diff::between(&applied.job, &live.job), &record.policy);
    learn_job_secrets(client, record, redactor).await;
    redactor.learn(|secrets| {
        [applied, live].iter().for_each(|it| secrets.learn_from(&it.job));
        secrets.mask(&mut fields, &[&sensitive[..], once_sensitive].concat());
    });
    for field in &mut fields {
        field.forces_replacement = false;
        let path = &mut field.path;
        for name in path.group.iter_mut().chain(&mut path.task).chain([&mut path.field]) {
            *name = redactor.redact(&*name).to_string();
        }
    }
    fields
}

/// Returns the versions, newest first.
pub async fn read(client: &Client, key: &JobKey) -> Result<Vec<JobVersion>, ReconcileError> {
    let (mut versions, deployments) =
        tokio::try_join!(client.versions(key), client.deployments(key))?;
    versions.iter_mut().for_each(Job::canonicalize);
    let record = RecordStore(client).get(key).await?;
    let describe = |(nth, job): (usize, &Job)| {
        let index = job.job_modify_index();
        let rollout = deployments.iter().find(|it| it.job_spec_modify_index == index);
        let submission = record.iter().flat_map(|it| &it.history).find(|it| it.job_index == index);
        let changes = versions.get(nth + 1).map(|before| diff::between(before, job));
        JobVersion {
            job: job.clone(),
            rollout: rollout.map(|it| it.status),
            commit: submission.map(|it| it.commit.clone()),
            undid_drift: submission.is_some_and(|it| it.undid_drift),
            changed: changes.map(|changes| changes.into_iter().map(|it| it.path.field).collect()),
        }
    };
    Ok(versions.iter().enumerate().map(describe).collect())
}
