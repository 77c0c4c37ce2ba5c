//! Reading and writing the variables that a source keeps as encrypted files.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;

use super::{Event, Events, Lookout, ReconcileError, Report, Verdict};
use crate::api::client::{Answer, Client, ClientError};
use crate::gitops::plan::{
    Action, Hindrance, Intent, Plan, SeenVariable, SeenVariables, VariableChange, VariableRecord,
};
use crate::gitops::sops;
use crate::model::{Nanos, Variable};

/// A variable is read only where its record leaves a doubt.
pub async fn observe(
    lookout: &dyn Lookout,
    intent: &Intent,
) -> Result<SeenVariables, ReconcileError> {
    let listed = lookout.variables_under(VariableRecord::PATH_PREFIX).await?;
    let mut seen = SeenVariables::new();
    for stored in try_join_all(listed.iter().map(|it| lookout.items_of(it))).await?.iter().flatten()
    {
        let record = VariableRecord::from_variable(stored)?;
        let place = (record.namespace.clone(), record.path.clone());
        seen.entry(place).or_default().record = Some(record);
    }
    let wanted: BTreeMap<_, _> =
        intent.variables.iter().map(|it| ((it.namespace.clone(), it.path.clone()), it)).collect();
    seen.retain(|place, it| {
        wanted.contains_key(place) || it.record.as_ref().is_some_and(|it| it.owner == intent.owner)
    });
    wanted.keys().for_each(|place| _ = seen.entry(place.clone()).or_default());
    let wanted = &wanted;
    let looks = seen.iter_mut().map(|(place, seen): (_, &mut SeenVariable)| async move {
        let listed = lookout.variables_under(&place.1).await?;
        let Some(found) =
            listed.iter().find(|it| (&it.namespace, &it.path) == (&place.0, &place.1))
        else {
            return Ok(());
        };
        seen.index = found.modify_index;
        if seen
            .record
            .as_ref()
            .zip(wanted.get(place))
            .is_some_and(|(record, it)| record.proves_in_sync(it, seen.index))
        {
            return Ok(());
        }
        match lookout.items_of(found).await {
            // A token that only plans need not be able to read secrets.
            Err(ClientError::Denied { .. }) => {}
            read => {
                (seen.index, seen.items) =
                    read?.map_or((0, None), |it| (it.modify_index, Some(it.items)))
            }
        }
        Ok::<_, ClientError>(())
    });
    try_join_all(looks).await?;
    Ok(seen)
}

fn is_removal(change: &VariableChange) -> bool {
    matches!(change.action, Action::Remove | Action::Forget)
}

/// Carries out a plan's changes to variables, around `jobs`: a job finds its variables when it
/// starts, and keeps them until it has stopped. If one cannot be written, no job is touched.
pub async fn around(
    plan: &Plan,
    client: &Client,
    events: &Events,
    jobs: impl Future<Output = Vec<Report>>,
) -> Vec<Report> {
    let conclude = |change: &VariableChange, verdict: Verdict| {
        let report = Report { job: change.name(), verdict, took: Nanos::ZERO };
        (change.is_change() || !report.verdict.is_done())
            .then_some(report)
            .inspect(|it| events(Event::Finished(it.clone())))
    };
    let (removals, writes): (Vec<_>, Vec<_>) = plan.variables.iter().partition(|it| is_removal(it));
    let mut contents = Vec::new();
    for change in &writes {
        match decrypt(change) {
            Ok(items) => contents.push(items),
            Err(error) => return Vec::from_iter(conclude(change, Verdict::Error(error))),
        }
    }
    let mut reports = Vec::new();
    for (change, items) in writes.into_iter().zip(contents) {
        let verdict = verdict_of(change, write(client, change, items)).await;
        let has_failed = matches!(verdict, Verdict::Error(_) | Verdict::Superseded);
        reports.extend(conclude(change, verdict));
        if has_failed {
            return reports;
        }
    }
    let of_jobs = jobs.await;
    let unfinished =
        of_jobs.iter().find(|it| !matches!(it.verdict, Verdict::Done(_) | Verdict::Detached));
    let unfinished = unfinished.map(|it| it.job.clone());
    reports.extend(of_jobs);
    for change in removals {
        let verdict =
            match unfinished.clone().filter(|_| change.is_change() && change.hindrance.is_none()) {
                Some(after) => Verdict::Skipped { after },
                None => verdict_of(change, remove(client, change)).await,
            };
        reports.extend(conclude(change, verdict));
    }
    reports
}

/// For a watcher, whose passes carry only jobs: does what can be done now, and takes the variables
/// out of the plan. What is held back becomes a warning.
pub async fn tend(plan: &mut Plan, client: &Client, events: &Events) -> Result<(), ReconcileError> {
    let jobs_are_settled =
        plan.steps.iter().all(|step| matches!(step.action, Action::Note | Action::Forget));
    let changes = std::mem::take(&mut plan.variables);
    let contents = changes.iter().map(decrypt).collect::<Answer<Vec<_>>>()?;
    for (change, items) in changes.iter().zip(contents) {
        let name = change.name();
        let done = match &change.hindrance {
            Some(Hindrance::Deferred) => continue,
            Some(hindrance) => {
                let remedy =
                    hindrance.remedy(&name).map(|it| format!("; {it}")).unwrap_or_default();
                plan.warnings.push(format!("{name} is left alone: {hindrance}{remedy}"));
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

async fn verdict_of(
    change: &VariableChange,
    act: impl Future<Output = Answer<&'static str>>,
) -> Verdict {
    if let Some(hindrance) = &change.hindrance {
        return Verdict::Hindered(hindrance.clone());
    }
    match act.await {
        Ok(done) => Verdict::Done(done.into()),
        Err(ClientError::Conflict) => Verdict::Superseded,
        Err(error) => Verdict::Error(error),
    }
}

/// A plan holds only the encrypted file, so that it can be saved.
fn decrypt(change: &VariableChange) -> Answer<Option<BTreeMap<String, String>>> {
    if change.hindrance.is_some() || !matches!(change.action, Action::Create | Action::Update) {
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

/// The record goes first, so that a crash leaves a variable that has an owner.
async fn write(
    client: &Client,
    change: &VariableChange,
    items: Option<BTreeMap<String, String>>,
) -> Answer<&'static str> {
    let mut record = change.record.clone();
    record.index = client.put_variable(&record.to_variable()).await?;
    let Some(items) = items else { return Ok("adopted as it is") };
    let written = client.put_variable(&Variable { items, ..variable_of(change) }).await;
    if let Err(ClientError::Conflict | ClientError::Rejected(_) | ClientError::Denied { .. }) =
        written
    {
        // It was not written, so the claim on it goes too.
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

async fn remove(client: &Client, change: &VariableChange) -> Answer<&'static str> {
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
