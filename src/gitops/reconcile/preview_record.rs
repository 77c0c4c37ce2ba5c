//! Keeps the list of a source's previews true while runs open and remove them.
//!
//! A run changes the preview's entry before anything else, and checks that entry again before it touches
//! a resource. So nothing is created in a preview that is not listed, and nothing is removed from one that
//! has been opened again.

use super::error::ReconcileError;
use super::event_store;
use super::observe::Observer;
use super::records::RecordStore;
use crate::api::client::{Client, ClientError};
use crate::api::record::{JobTransition, PreviewChange, PreviewTransition, PreviewsRecord, Record};
use crate::gitops::plan::{Intent, Plan, PreviewState, PreviewUpdate, PreviewUpdateKind};
use crate::model::Time;

/// All of a source's previews write to one record, and each conflict means that another has succeeded.
const MAX_TRIES: usize = 50;

pub struct PreviewClaim<'a> {
    client: &'a Client,
    owner: &'a str,
    update: &'a PreviewUpdate,
}

impl<'a> PreviewClaim<'a> {
    /// It is a conflict if the plan is outdated.
    pub async fn make(client: &'a Client, plan: &'a Plan) -> Result<Option<Self>, ReconcileError> {
        let Some(update) = &plan.preview else { return Ok(None) };
        let claim = Self { client, owner: &plan.owner, update };
        let change = match update.kind {
            PreviewUpdateKind::Open { .. } => PreviewChange::Open,
            PreviewUpdateKind::Destroy => PreviewChange::BeginRemoval,
            PreviewUpdateKind::Expire => PreviewChange::Expire,
        };
        // Whatever a removal has done by now can be seen, and it can do no more.
        match (update.kind, claim.change(change).await?) {
            (_, None)
            | (PreviewUpdateKind::Open { .. }, Some(PreviewState::Removing))
            | (PreviewUpdateKind::Open { seen: PreviewState::Removing }, _)
            | (PreviewUpdateKind::Open { seen: PreviewState::Open }, Some(PreviewState::Absent)) => {
                Err(ClientError::Conflict.into())
            }
            _ => Ok(Some(claim)),
        }
    }

    async fn read(&self) -> Result<(Option<PreviewsRecord>, PreviewState), ReconcileError> {
        let preview = &self.update.preview;
        let location = PreviewsRecord::variable_for(&preview.source);
        let record = RecordStore(self.client).read::<PreviewsRecord>(&location).await?;
        let state = PreviewState::of(record.as_ref().and_then(|it| it.previews.get(&preview.name)));
        Ok((record, state))
    }

    /// Returns the state before the change, or `None` if the change does not apply.
    async fn change(&self, change: PreviewChange) -> Result<Option<PreviewState>, ReconcileError> {
        for _ in 0..MAX_TRIES {
            let (record, state) = self.read().await?;
            let (preview, owner) = (self.update.preview.clone(), self.owner.to_owned());
            let transition = [PreviewTransition { preview, owner, now: Time::now(), change }];
            match PreviewsRecord::after_all(record.as_ref(), &transition) {
                None => return Ok(None),
                Some(after) if after == record => return Ok(Some(state)),
                Some(_) => {}
            }
            match RecordStore(self.client).apply(record.as_ref(), &transition).await {
                Err(ClientError::Conflict) => {}
                written => return Ok(written.map(|_| Some(state))?),
            }
        }
        Err(ClientError::Conflict.into())
    }

    fn is_opening(&self) -> bool {
        matches!(self.update.kind, PreviewUpdateKind::Open { .. })
    }

    /// It is a conflict if another run has turned the preview the other way.
    pub async fn check(&self) -> Result<(), ReconcileError> {
        let is_open = self.read().await?.1 == PreviewState::Open;
        if is_open == self.is_opening() { Ok(()) } else { Err(ClientError::Conflict.into()) }
    }

    /// Starts the `ttl` from now, or takes the preview off the list if nothing of it is left.
    pub async fn finish(&self) -> Result<(), ReconcileError> {
        if self.is_opening() {
            // A removal has overtaken this run, which has stored its events since.
            return match self.change(PreviewChange::Renew).await? {
                None => self.delete_events().await,
                Some(_) => Ok(()),
            };
        }
        match self.delete_traces().await {
            Ok(true) => self.change(PreviewChange::FinishRemoval).await.map(drop),
            Ok(false) | Err(ReconcileError::Client(ClientError::Conflict)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// No later pass of this owner comes to delete its stopped jobs and their records. Returns whether it
    /// has nothing left.
    async fn delete_traces(&self) -> Result<bool, ReconcileError> {
        let Self { client, owner, update } = *self;
        let intent = Intent::to_destroy_in(&update.preview, owner);
        let observed = Observer::default().observe(client, &intent).await?;
        if observed.records_of(owner).any(|it| it.is_owned()) || !observed.sources.is_empty() {
            return Ok(false);
        }
        for record in observed.records_of(owner) {
            self.check().await?;
            if observed.jobs.get(&record.job).is_some_and(|it| it.stop) {
                client.purge_stopped(&record.job).await?;
            }
            RecordStore(client).apply(Some(record), &[JobTransition::Delete]).await?;
        }
        let name = &update.preview.name;
        let is_shared = observed
            .records
            .values()
            .any(|it| it.job.namespace == *name && it.policy.owner != owner);
        if !is_shared {
            // Launches have no record, and nor has a job whose late creation was taken back.
            let ended = observed.jobs.iter().filter(|(job, it)| {
                job.namespace == *name
                    && !observed.records.contains_key(job)
                    && (it.stop || it.status == "dead")
            });
            for (job, _) in ended {
                if client.job(job).await?.is_some_and(|it| it.is_preview()) {
                    self.check().await?;
                    client.purge(job).await?;
                }
            }
            self.delete_events().await?;
        }
        Ok(observed.resource_records().all(|it| it.owner != owner))
    }

    async fn delete_events(&self) -> Result<(), ReconcileError> {
        for page in self.client.variables(event_store::PATH_PREFIX, false).await? {
            if page.namespace == self.update.preview.name {
                self.client.delete_variable(&page).await?;
            }
        }
        Ok(())
    }
}
