//! The versions of a job that a cluster keeps, each with its rollout and the commit behind it.

use super::reconcile::{ReconcileError, RecordStore};
use crate::api::client::Client;
use crate::api::record::Commit;
use crate::model::{DeploymentStatus, Job, JobKey};
use crate::spec::diff;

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
