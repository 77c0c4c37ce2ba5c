//! Deletes a namespace. Nomad refuses that while it has a variable, and trueup's records are variables.

use crate::api::client::{Client, ClientError, ClientResult};
use crate::api::record::{JobPhase, JobRecord, Record, SourceRecord};
use crate::gitops::plan::Purpose;
use crate::model::{ResourceKey, Variable};

use super::event_store;

/// The pass stores its events meanwhile, so a page may be written after the namespace was emptied.
const MAX_TRIES: usize = 4;

pub async fn delete(
    client: &Client,
    namespace: &ResourceKey,
    index: u64,
    purpose: Purpose,
) -> ClientResult<()> {
    if !client.deletes_only_empty_namespaces() {
        return client.delete_object(namespace, index).await;
    }
    let attempt = async || {
        for variable in client
            .variables(Variable::RESERVED_PREFIX, false)
            .await?
            .iter()
            .filter(|it| it.namespace == namespace.name)
        {
            if may_be_deleted(client, variable, purpose).await? {
                client.delete_variable(variable).await?;
            }
        }
        client.delete_object(namespace, index).await
    };
    for _ in 1..MAX_TRIES {
        match attempt().await {
            Err(ClientError::Conflict | ClientError::Rejected(_)) => {}
            ended => return ended,
        }
    }
    attempt().await
}

/// Only what tells of the past goes. A stopped job goes with its record, or it would seem to have no owner
/// if the namespace came back.
async fn may_be_deleted(
    client: &Client,
    variable: &Variable,
    purpose: Purpose,
) -> ClientResult<bool> {
    let is_under = |prefix| variable.path.starts_with(prefix);
    if !is_under(JobRecord::PATH_PREFIX) {
        let is_of_source =
            is_under(SourceRecord::PATH_PREFIX) || is_under(SourceRecord::LOCK_PREFIX);
        return Ok(
            is_under(event_store::PATH_PREFIX) || is_of_source && purpose == Purpose::Destroy
        );
    }
    let record = client.variable(variable).await?.and_then(|it| JobRecord::from_variable(&it).ok());
    let Some(record) = record.filter(|it| it.attempt.phase == JobPhase::Removed) else {
        return Ok(false);
    };
    client.forget_stopped(&record.job).await.map(|_| true)
}
