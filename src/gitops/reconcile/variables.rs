//! Reads and writes the cluster variables that a source keeps as encrypted files.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;

use super::{ClusterReader, Event, Events, ReconcileError, Report, RolloutResult};
use crate::api::client::{Client, ClientError, ClientResult};
use crate::gitops::plan::{
    Action, BlockReason, Intent, Plan, SeenVariable, SeenVariables, VariableChange, VariableRecord,
};
use crate::gitops::sops;
use crate::model::{Nanos, Variable};

/// A variable's items are read only if its record does not prove that it is in sync.
pub async fn observe(
    reader: &dyn ClusterReader,
    intent: &Intent,
) -> Result<SeenVariables, ReconcileError> {
    let listed = reader.variables_under(VariableRecord::PATH_PREFIX).await?;
    let mut seen = SeenVariables::new();
    for stored in
        try_join_all(listed.iter().map(|it| reader.with_items(it))).await?.iter().flatten()
    {
        let record = VariableRecord::from_variable(stored)?;
        let key = (record.namespace.clone(), record.path.clone());
        seen.entry(key).or_default().record = Some(record);
    }
    let wanted: BTreeMap<_, _> =
        intent.variables.iter().map(|it| ((it.namespace.clone(), it.path.clone()), it)).collect();
    seen.retain(|key, it| {
        wanted.contains_key(key) || it.record.as_ref().is_some_and(|it| it.owner == intent.owner)
    });
    wanted.keys().for_each(|key| _ = seen.entry(key.clone()).or_default());
    let wanted = &wanted;
    let reads = seen.iter_mut().map(|(key, seen): (_, &mut SeenVariable)| async move {
        let listed = reader.variables_under(&key.1).await?;
        let Some(found) = listed.iter().find(|it| (&it.namespace, &it.path) == (&key.0, &key.1))
        else {
            return Ok(());
        };
        seen.index = found.modify_index;
        if seen
            .record
            .as_ref()
            .zip(wanted.get(key))
            .is_some_and(|(record, it)| record.proves_in_sync(it, seen.index))
        {
            return Ok(());
        }
        match reader.with_items(found).await {
            // A token that only plans need not be able to read secrets.
            Err(ClientError::Denied { .. }) => {}
            read => {
                (seen.index, seen.items) =
                    read?.map_or((0, None), |it| (it.modify_index, Some(it.items)))
            }
        }
        Ok::<_, ClientError>(())
    });
    try_join_all(reads).await?;
    Ok(seen)
}

fn is_removal(change: &VariableChange) -> bool {
    matches!(change.action, Action::Remove | Action::DeleteRecord)
}

/// Writes the plan's variables, runs `jobs`, and then removes the variables that the plan removes.
/// A job thus finds its variables when it starts, and keeps them until it has stopped. If a
/// variable cannot be written, no job is touched.
pub async fn apply_around(
    plan: &Plan,
    client: &Client,
    events: &Events,
    jobs: impl Future<Output = Vec<Report>>,
) -> Vec<Report> {
    let finish = |change: &VariableChange, result: RolloutResult| {
        let report = Report { job: change.name(), result, took: Nanos::ZERO };
        (change.is_change() || !report.result.is_done())
            .then_some(report)
            .inspect(|it| events(Event::Finished(it.clone())))
    };
    let (removals, writes): (Vec<_>, Vec<_>) = plan.variables.iter().partition(|it| is_removal(it));
    let mut contents = Vec::new();
    for change in &writes {
        match decrypt(change) {
            Ok(items) => contents.push(items),
            Err(error) => return Vec::from_iter(finish(change, RolloutResult::Error(error))),
        }
    }
    let mut reports = Vec::new();
    for (change, items) in writes.into_iter().zip(contents) {
        let result = result_of(change, write(client, change, items)).await;
        let has_failed = matches!(result, RolloutResult::Error(_) | RolloutResult::Superseded);
        reports.extend(finish(change, result));
        if has_failed {
            return reports;
        }
    }
    let of_jobs = jobs.await;
    let unfinished = of_jobs
        .iter()
        .find(|it| !matches!(it.result, RolloutResult::Done(_) | RolloutResult::Detached));
    let unfinished = unfinished.map(|it| it.job.clone());
    reports.extend(of_jobs);
    for change in removals {
        let result = match unfinished
            .clone()
            .filter(|_| change.is_change() && change.blocked_by.is_none())
        {
            Some(after) => RolloutResult::Skipped { after },
            None => result_of(change, remove(client, change)).await,
        };
        reports.extend(finish(change, result));
    }
    reports
}

/// Makes the changes to variables that can be made now, and takes all variables out of the plan. A
/// watcher uses this, because its passes handle only jobs. A blocked change becomes a warning.
pub async fn sync_now(
    plan: &mut Plan,
    client: &Client,
    events: &Events,
) -> Result<(), ReconcileError> {
    let jobs_are_settled = plan
        .steps
        .iter()
        .all(|step| matches!(step.action, Action::UpdateRecord | Action::DeleteRecord));
    let changes = std::mem::take(&mut plan.variables);
    let contents = changes.iter().map(decrypt).collect::<ClientResult<Vec<_>>>()?;
    for (change, items) in changes.iter().zip(contents) {
        let name = change.name();
        let done = match &change.blocked_by {
            Some(BlockReason::Deferred) => continue,
            Some(reason) => {
                let remedy = reason.remedy(&name).map(|it| format!("; {it}")).unwrap_or_default();
                plan.warnings.push(format!("{name} is left alone: {reason}{remedy}"));
                continue;
            }
            None if !is_removal(change) => write(client, change, items).await?,
            None if jobs_are_settled => remove(client, change).await?,
            None => continue,
        };
        if change.is_change() {
            events(Event::Info(format!("{name}: {done}")));
        }
    }
    Ok(())
}

async fn result_of(
    change: &VariableChange,
    act: impl Future<Output = ClientResult<&'static str>>,
) -> RolloutResult {
    if let Some(reason) = &change.blocked_by {
        return RolloutResult::Blocked(reason.clone());
    }
    match act.await {
        Ok(done) => RolloutResult::Done(done.into()),
        Err(ClientError::Conflict) => RolloutResult::Superseded,
        Err(error) => RolloutResult::Error(error),
    }
}

/// A plan holds only the encrypted file, so that it can be saved.
fn decrypt(change: &VariableChange) -> ClientResult<Option<BTreeMap<String, String>>> {
    if change.blocked_by.is_some() || !matches!(change.action, Action::Create | Action::Update) {
        return Ok(None);
    }
    let plain =
        sops::decrypt(&change.record.file, &change.encrypted, &sops::Keys::from_environment());
    Ok(Some(
        plain
            .map_err(|error| ClientError::Rejected(format!("{error}; nothing was changed")))?
            .into_items(),
    ))
}

fn variable_of(change: &VariableChange) -> Variable {
    let VariableRecord { namespace, path, .. } = change.record.clone();
    Variable { namespace, path, modify_index: change.seen_index, ..Variable::default() }
}

/// The record is written first, so that a crash leaves a variable that has an owner.
async fn write(
    client: &Client,
    change: &VariableChange,
    items: Option<BTreeMap<String, String>>,
) -> ClientResult<&'static str> {
    let mut record = change.record.clone();
    record.index = client.put_variable(&record.to_variable()).await?;
    let Some(items) = items else { return Ok("adopted as it is") };
    let written = client.put_variable(&Variable { items, ..variable_of(change) }).await;
    if let Err(ClientError::Conflict | ClientError::Rejected(_) | ClientError::Denied { .. }) =
        written
    {
        // The variable was not written, so its record is put back as it was.
        match change.seen_record.clone() {
            Some(before) => drop(
                client
                    .put_variable(&VariableRecord { index: record.index, ..before }.to_variable())
                    .await?,
            ),
            None => client.delete_variable(&record.to_variable()).await?,
        }
    }
    record.written_index = written?;
    client.put_variable(&record.to_variable()).await?;
    Ok(if change.action == Action::Create { "created" } else { "updated" })
}

async fn remove(client: &Client, change: &VariableChange) -> ClientResult<&'static str> {
    // This write proves that the variable is still ours.
    let index = client.put_variable(&change.record.to_variable()).await?;
    if change.action == Action::Remove {
        client.delete_variable(&variable_of(change)).await?;
    }
    client
        .delete_variable(&VariableRecord { index, ..change.record.clone() }.to_variable())
        .await?;
    Ok("removed")
}
