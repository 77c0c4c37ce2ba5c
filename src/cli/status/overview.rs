//! Draws the status of all jobs, with a row for each.

use console::{Style, style};
use serde_json::{Value, json};

use super::view::View;
use super::{sources, watchers};
use crate::api::JobStub;
use crate::api::client::Client;
use crate::cli::exit::Failure;
use crate::cli::output::{inert, table};
use crate::gitops::health::{ClusterStatus, JobStatus, SyncState};
use crate::gitops::reconcile::Observer;
use crate::gitops::watch::LockState;
use crate::model::short_id;

pub async fn read(client: &Client, observer: &mut Observer) -> Result<View, Failure> {
    let status = ClusterStatus::read(client, observer, None).await?;
    let rows: Vec<_> = status.jobs.iter().map(Row::new).collect();
    let locks = LockState::list(client).await?;
    let json = json!({
        "jobs": rows.iter().map(|row| &row.json).collect::<Vec<_>>(),
        "sources": locks.iter().map(watchers::json).collect::<Vec<_>>(),
        "applied": status.sources.iter().map(sources::json).collect::<Vec<_>>(),
    });
    let notes =
        status.sources.iter().filter_map(sources::text).chain(locks.iter().map(watchers::text));
    let sources: String = notes.map(|note| format!("\n{note}")).collect();
    if rows.is_empty() {
        return Ok(View { text: format!("No jobs.\n{sources}"), json });
    }
    let heading = ["JOB", "TYPE", "SYNC", "HEALTH", "RUNNING", "REVISION", "WHY"];
    let mut cells = vec![heading.map(|title| style(title).dim().to_string()).to_vec()];
    cells.extend(rows.into_iter().map(|row| row.cells));
    Ok(View { text: table(&cells) + &sources, json })
}

pub struct Row {
    pub cells: Vec<String>,
    pub json: Value,
}

impl Row {
    pub fn new(status: &JobStatus) -> Self {
        let JobStatus { subject, view, sync, health, why, .. } = status;
        let (stub, record) = (status.stub.as_ref(), status.record.as_ref());
        let (running, wanted) = (stub.map_or(0, JobStub::running), view.wanted_running());
        let revision = record.and_then(|record| record.attempt.revision.as_deref());
        let kind = stub.map_or("", |stub| match (stub.periodic, stub.parameterized_job) {
            (true, _) => "periodic",
            (_, true) => "parameterized",
            _ => stub.kind.as_str(),
        });
        let tone = |is_good| if is_good { Style::new().green() } else { Style::new().yellow() };
        let cells = vec![
            inert(&subject.to_string()).into_owned(),
            kind.to_owned(),
            tone(*sync == SyncState::InSync).apply_to(sync.as_str()).to_string(),
            tone(health.is_good()).apply_to(health.as_str()).to_string(),
            wanted.map_or(running.to_string(), |wanted| format!("{running}/{wanted}")),
            inert(revision.map_or("-", short_id)).into_owned(),
            inert(why.as_deref().unwrap_or_default()).into_owned(),
        ];
        let json = json!({
            "job": subject.label,
            "namespace": subject.namespace,
            "type": kind,
            "version": view.job.as_ref().map(|job| job.version()),
            "sync": sync.as_str(),
            "health": health.as_str(),
            "why": why,
            "running": running,
            "wanted": wanted,
            "owner": record.map(|record| &record.policy.owner),
            "file": record.map(|record| &record.policy.file),
            "revision": revision,
        });
        Self { cells, json }
    }
}
