//! Carries out the step of anything but a job. The record is written first, so that a crash at any
//! point leaves a resource that has an owner.

use super::error::ReconcileError;
use super::event::Progress;
use super::event::RolloutResult;
use super::intent::items_of;
use super::namespace_removal;
use super::records::{Applied, RecordStore};
use super::source_record::SourceClaim;
use super::wait::Waiter;
use crate::api::client::ClientError;
use crate::api::client::lacks_csi_plugin;
use crate::api::record::{Record, ResourceRecord, ResourceTransition};
use crate::gitops::plan::{Action, Change, Items, Step};
use crate::gitops::plan::{Purpose, Stage};
use crate::model::Variable;
use crate::model::{ClusterObject, Nanos, ResourceKind, Time};

const PLUGIN_TIMEOUT: Nanos = Nanos::from_secs(60);
const PLUGIN_POLL: std::time::Duration = std::time::Duration::from_millis(500);

type StepResult<T = RolloutResult> = Result<T, ReconcileError>;

pub struct ResourceStep<'a> {
    pub step: &'a Step,
    pub change: &'a Change,
    pub waiter: &'a Waiter,
    pub source: &'a SourceClaim<'a>,
    pub purpose: Purpose,
}

impl ResourceStep<'_> {
    fn store(&self) -> RecordStore<'_> {
        RecordStore(&self.waiter.client)
    }

    fn variable(&self, modify_index: u64, items: Items) -> Variable {
        let (namespace, path) = (self.step.key.namespace.clone(), self.step.key.name.clone());
        Variable { namespace, path, items, modify_index, ..Variable::default() }
    }

    pub async fn run(&self) -> StepResult {
        let Self { step, change, waiter, .. } = *self;
        let items = match change {
            Change::Variable(it) if it.items.is_none() && step.submits() => {
                items_of(&step.file, &it.encrypted, it.values.is_some(), &waiter.events.redactor)?
            }
            Change::Variable(it) => it.items.clone().unwrap_or_default(),
            _ => Items::new(),
        };
        let writes = change.resource_writes().cloned().unwrap_or_default();
        let record = self.store().apply(writes.seen.as_deref(), writes.opening_as_slice()).await?;
        match (step.action, record) {
            (Action::Create | Action::Update, Some(record)) => self.write(record, items).await,
            (Action::Remove | Action::DeleteRecord, Some(record)) => self.remove(record).await,
            _ => Ok(waiter.done("adopted as it is")),
        }
    }

    async fn write(&self, claim: ResourceRecord, items: Items) -> StepResult {
        let Self { step, waiter, .. } = *self;
        let write = async {
            match (
                step.volume().and_then(|it| it.spec.as_ref()),
                step.object().and_then(|it| it.spec.as_ref()),
            ) {
                (Some(volume), _) => waiter.client.put_volume(volume, step.seen_index).await,
                (_, Some(object)) => self.put_object(object).await,
                _ => waiter.client.put_variable(&self.variable(step.seen_index, items)).await,
            }
        };
        let index = self.if_still_wanted(&claim, write).await?;
        let written = ResourceTransition::Written { file_hash: claim.file_hash.clone(), index };
        match self.store().apply_to_latest(&claim.location(), Some(claim), written).await? {
            Applied::Yes(_) if step.action == Action::Create => Ok(waiter.done("created")),
            Applied::Yes(_) => Ok(waiter.done("updated")),
            // A later commit has dropped it while this write was on its way. The next pass sees to
            // anything but a variable.
            Applied::No(Some(record)) if record.removing => {
                if step.key.kind == ResourceKind::Variable {
                    self.delete(index).await?;
                }
                Ok(RolloutResult::Superseded)
            }
            Applied::No(_) => Ok(RolloutResult::Outdated),
        }
    }

    async fn remove(&self, claim: ResourceRecord) -> StepResult {
        let Self { step, waiter, .. } = *self;
        if step.action == Action::Remove {
            self.if_still_wanted(&claim, self.delete(step.seen_index)).await?;
        }
        let finish = ResourceTransition::FinishRemoval;
        self.store().apply_to_latest(&claim.location(), Some(claim), finish).await?;
        Ok(waiter.done("removed"))
    }

    async fn delete(&self, index: u64) -> Result<(), ClientError> {
        let (client, key) = (&self.waiter.client, &self.step.key);
        match key.kind {
            ResourceKind::Variable => {
                client.delete_variable(&self.variable(index, Items::new())).await
            }
            ResourceKind::Namespace => {
                namespace_removal::delete(client, key, index, self.purpose).await
            }
            _ => client.delete_object(key, index).await,
        }
    }

    /// A CSI plugin whose job has just become healthy takes a moment more to announce itself.
    async fn put_object(&self, object: &ClusterObject) -> Result<u64, ClientError> {
        let Self { step, waiter, .. } = *self;
        let gives_up_at = Time::now() + PLUGIN_TIMEOUT;
        let may_wait = || {
            step.stage == Stage::Jobs
                && Time::now() < gives_up_at
                && waiter.reason_to_stop().is_none()
        };
        loop {
            match waiter.client.put_object(object, step.seen_index).await {
                Err(ClientError::Rejected(why)) if lacks_csi_plugin(&why) && may_wait() => {
                    let doing = Progress::new(format!(
                        "waiting for the plugin {}",
                        object.text_at("/PluginID")
                    ));
                    waiter.show(
                        step.key.clone(),
                        Progress { gives_up_at: Some(gives_up_at), ..doing },
                    );
                    tokio::time::sleep(PLUGIN_POLL).await;
                }
                written => return written,
            }
        }
    }

    async fn if_still_wanted<T>(
        &self,
        claim: &ResourceRecord,
        write: impl Future<Output = Result<T, ClientError>>,
    ) -> StepResult<T> {
        let withdraw = ResourceTransition::Withdraw(
            self.change.resource_writes().and_then(|it| it.seen.as_deref().cloned()),
        );
        self.source.write_if_current(claim, withdraw, write).await
    }
}
