//! Learns the secrets that only the cluster has: those of earlier versions, and all of them for a
//! command that reads no source. What cannot be read stays unknown, and stops nothing.

use futures_util::future::join_all;

use super::reader::ClusterReader;
use crate::api::client::Client;
use crate::api::record::{JobRecord, Policy, Record, VariableRecord};
use crate::model::{Redactor, Variable};
use crate::spec::diff;

/// A message can quote any version that still has an allocation, or that a revert brings back.
pub async fn learn_job_secrets(client: &Client, record: &JobRecord, redactor: &Redactor) {
    let Policy { sensitive, once_sensitive, .. } = &record.policy;
    if sensitive.is_empty() && once_sensitive.is_empty() {
        return;
    }
    let mut versions = client.versions(&record.job).await.unwrap_or_default();
    versions.iter_mut().for_each(|job| job.canonicalize());
    let Some(newest) = versions.first() else { return };
    // After a rollback or a revert, the newest version may itself be an earlier one.
    let is_as_recorded = newest.job_modify_index() == record.attempt.baseline.job_index;
    redactor.learn(|secrets| {
        // A secret that is known is masked exactly. In any other field, all that could be one is.
        let known = secrets.fields_of(newest);
        for job in &versions {
            let changed = Vec::from_iter(diff::between(job, newest).into_iter().map(|it| it.path));
            let unknown = sensitive.iter().filter(|it| !known.contains(it) || changed.contains(it));
            let earlier =
                once_sensitive.iter().filter(|it| !is_as_recorded || changed.contains(it));
            let unknown = unknown.chain(earlier);
            secrets.learn_from(job);
            secrets.learn_from_fields(job, &Vec::from_iter(unknown.cloned()));
        }
    });
}

/// Learns the values of every variable that a source keeps as an encrypted file.
pub async fn learn_variable_secrets(reader: &dyn ClusterReader, redactor: &Redactor) {
    let listed = reader.variables_under(VariableRecord::PATH_PREFIX, false).await;
    let learn = async |location: &Variable| {
        let record = reader.with_items(location).await.ok()??;
        let VariableRecord { namespace, path, .. } = VariableRecord::from_variable(&record).ok()?;
        let variable = Variable { namespace, path, ..Variable::default() };
        let items = reader.with_items(&variable).await.ok()??.items;
        redactor.learn(|secrets| secrets.hide_in_messages(items.into_values()));
        Some(())
    };
    join_all(listed.iter().flatten().map(learn)).await;
}
