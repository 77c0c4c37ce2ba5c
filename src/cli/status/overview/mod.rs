//! A row for each job.

mod watchers;

use console::{Style, style};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::Picture;
use crate::api::JobStub;
use crate::api::client::{Answer, Client};
use crate::api::record::{Record, Standing};
use crate::cli::exit::Failure;
use crate::cli::output::{inert, table};
use crate::gitops::plan::Intent;
use crate::gitops::reconcile::{Health, JobView, Observer};
use crate::gitops::watch::Post;
use crate::model::short_id;

pub async fn look(client: &Client, observer: &mut Observer) -> Result<Picture, Failure> {
    let observed = observer.observe(client, &Intent::default()).await?;
    let is_owned = |record: &&Record| record.standing != Standing::Removed;
    let mut keys: Vec<_> =
        observed.records.values().filter(is_owned).map(|record| &record.job).collect();
    keys.extend(
        observed
            .jobs
            .iter()
            .filter(|(_, it)| it.parent_id.is_empty() && !it.stop)
            .map(|(key, _)| key),
    );
    keys.sort();
    keys.dedup();
    let row = async |key| -> Answer<Row> {
        let (stub, record) = (observed.jobs.get(key), observed.records.get(key).filter(is_owned));
        Ok(Row::new(key, stub, record, &JobView::read(client, key).await?))
    };
    let rows = try_join_all(keys.into_iter().map(row)).await?;
    let posts = Post::list(client).await?;
    let json = json!({
        "jobs": rows.iter().map(|row| &row.json).collect::<Vec<_>>(),
        "sources": posts.iter().map(watchers::json).collect::<Vec<_>>(),
    });
    let sources: String = posts.iter().map(|post| format!("\n{}", watchers::text(post))).collect();
    if rows.is_empty() {
        return Ok(Picture { text: format!("No jobs.\n{sources}"), json });
    }
    let heading = ["JOB", "TYPE", "SYNC", "HEALTH", "RUNNING", "REVISION", "WHY"];
    let mut cells = vec![heading.map(|title| style(title).dim().to_string()).to_vec()];
    cells.extend(rows.into_iter().map(|row| row.cells));
    Ok(Picture { text: table(&cells) + &sources, json })
}

pub struct Row {
    pub cells: Vec<String>,
    pub json: Value,
}

impl Row {
    pub fn new(
        key: &crate::model::JobKey,
        stub: Option<&JobStub>,
        record: Option<&Record>,
        view: &JobView,
    ) -> Self {
        let (sync, why_not) = sync_of(stub, record, view);
        let ran_once = stub.is_none() && sync == IN_SYNC;
        let Health { state, is_good, why } =
            if ran_once { Health::good("succeeded") } else { view.health() };
        let why = why_not.or(why);
        let (running, wanted) = (stub.map_or(0, JobStub::running), view.wanted_running());
        let revision = record.and_then(|record| record.revision.as_deref());
        let kind = stub.map_or("", |stub| match (stub.periodic, stub.parameterized_job) {
            (true, _) => "periodic",
            (_, true) => "parameterized",
            _ => stub.kind.as_str(),
        });
        let tone = |is_good| if is_good { Style::new().green() } else { Style::new().yellow() };
        let cells = vec![
            inert(&key.to_string()).into_owned(),
            kind.to_owned(),
            tone(sync == IN_SYNC).apply_to(sync).to_string(),
            tone(is_good).apply_to(state).to_string(),
            wanted.map_or(running.to_string(), |wanted| format!("{running}/{wanted}")),
            inert(revision.map_or("-", short_id)).into_owned(),
            inert(why.as_deref().unwrap_or_default()).into_owned(),
        ];
        let json = json!({
            "job": key.id,
            "namespace": key.namespace,
            "type": kind,
            "version": view.job.as_ref().map(|job| job.version()),
            "sync": sync,
            "health": state,
            "why": why,
            "running": running,
            "wanted": wanted,
            "owner": record.map(|record| &record.owner),
            "file": record.map(|record| &record.file),
            "revision": revision,
        });
        Self { cells, json }
    }
}

const IN_SYNC: &str = "in sync";

/// Whether the job is what was last applied, and why not.
fn sync_of(
    stub: Option<&JobStub>,
    record: Option<&Record>,
    view: &JobView,
) -> (&'static str, Option<String>) {
    let Some(record) = record else { return ("unmanaged", None) };
    let drift = |why: &str| ("drifted", Some(why.to_owned()));
    match (&record.standing, stub) {
        _ if record.suspended => ("suspended", None),
        (standing, _) if standing.hold().is_some() => ("held", standing.hold()),
        (Standing::Submitting, _) => ("pending", Some("its submission was cut short".to_owned())),
        (Standing::Removing | Standing::Removed, _) => ("removing", None),
        (Standing::Succeeded, None) if record.runs_once => (IN_SYNC, None),
        (_, None) => drift("it was purged by something else"),
        (_, Some(stub)) if stub.job_modify_index == record.job_index => (IN_SYNC, None),
        _ if view.job.as_ref().is_some_and(|job| record.is_only_scaled(job)) => (IN_SYNC, None),
        (Standing::Failed { reason, .. }, _) => ("reverted", Some(reason.clone())),
        (_, Some(stub)) if stub.stop => drift("it was stopped by something else"),
        _ => drift("it was changed by something else"),
    }
}
