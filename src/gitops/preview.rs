//! What a preview's command checks against its target, and what it can say of the preview afterwards.

use super::reconcile::{PassError, RecordStore};
use super::source::LoadedSource;
use super::status::{Selection, StatusReader};
use super::sync::SyncState;
use crate::api::client::Client;
use crate::api::record::{PreviewEntry, PreviewsRecord, Record};
use crate::model::{Preview, Redactor, Time};
use crate::spec::jobspec::{Diagnostic, preview};

/// The errors that a preview has only on a target with a real Consul.
pub async fn consul_errors(desired: &LoadedSource, client: &Client) -> Vec<Diagnostic> {
    let jobs = desired.selected_jobs().filter(|_| desired.settings.preview.is_some());
    let errors = Vec::from_iter(jobs.flat_map(|it| {
        let refusals = preview::consul_refusals(&it.job).into_iter();
        refusals.map(|refusal| refusal.into_error(&it.places, &it.secrets))
    }));
    if errors.is_empty() || client.emulates_consul().await { Vec::new() } else { errors }
}

pub async fn entry_of(
    client: &Client,
    preview: &Preview,
) -> Result<Option<PreviewEntry>, PassError> {
    let location = PreviewsRecord::variable_for(&preview.source);
    let record = RecordStore(client).read::<PreviewsRecord>(&location).await;
    let record = record.map_err(|it| PassError::new(it, &Redactor::default()))?;
    Ok(record.and_then(|mut it| it.previews.remove(&preview.name)))
}

/// A preview as the cluster has it now. It holds nothing from a job, so it may be public.
pub enum PreviewStatus {
    Absent,
    /// The source with this name has a preview of the same name.
    OfAnother(String),
    Removing,
    Open {
        expires: Time,
        jobs: usize,
        working: usize,
    },
}

impl PreviewStatus {
    pub async fn read(client: &Client, preview: &Preview) -> Result<Self, PassError> {
        let Some(entry) = entry_of(client, preview).await? else {
            let failure = |it| PassError::new(it, &Redactor::default());
            for listed in
                client.variables(PreviewsRecord::PATH_PREFIX, false).await.map_err(failure)?
            {
                let record =
                    RecordStore(client).read::<PreviewsRecord>(&listed).await.ok().flatten();
                if let Some(other) = record.filter(|it| it.previews.contains_key(&preview.name)) {
                    return Ok(Self::OfAnother(other.source));
                }
            }
            return Ok(Self::Absent);
        };
        if entry.removing {
            return Ok(Self::Removing);
        }
        let selection = Selection { owners: Vec::from_iter(entry.owners), ..Selection::default() };
        let mut jobs = StatusReader::default().read(client, &selection).await?.jobs;
        jobs.retain(|it| it.record.as_ref().is_none_or(|it| it.is_owned()));
        let working = jobs.iter().filter(|it| it.health.is_good() && it.sync == SyncState::InSync);
        Ok(Self::Open { expires: entry.expires, jobs: jobs.len(), working: working.count() })
    }
}
