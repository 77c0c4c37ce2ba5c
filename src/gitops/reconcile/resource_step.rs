//! Carries out the step of a variable or a volume. The record is written first, so that a crash at any
//! point leaves a resource that has an owner.

use super::error::ReconcileError;
use super::event::RolloutResult;
use super::intent::decrypt;
use super::records::{Applied, RecordStore};
use super::source_record::SourceClaim;
use super::wait::Waiter;
use crate::api::client::ClientError;
use crate::api::record::{Record, ResourceRecord, ResourceTransition};
use crate::gitops::plan::{Action, Change, Items, Step};
use crate::model::Variable;

type StepResult<T = RolloutResult> = Result<T, ReconcileError>;

pub struct ResourceStep<'a> {
    pub step: &'a Step,
    pub change: &'a Change,
    pub waiter: &'a Waiter,
    pub source: &'a SourceClaim<'a>,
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
                decrypt(&step.file, &it.encrypted, &waiter.events.redactor)?
            }
            Change::Variable(it) => it.items.clone().unwrap_or_default(),
            _ => Items::new(),
        };
        let writes = change.resource_writes().cloned().unwrap_or_default();
        let record = self.store().apply(writes.seen.as_ref(), writes.opening.as_slice()).await?;
        match (step.action, record) {
            (Action::Create | Action::Update, Some(record)) => self.write(record, items).await,
            (Action::Remove | Action::DeleteRecord, Some(record)) => self.remove(record).await,
            _ => Ok(waiter.done("adopted as it is")),
        }
    }

    async fn write(&self, claim: ResourceRecord, items: Items) -> StepResult {
        let Self { step, waiter, .. } = *self;
        let volume = if let Change::Volume(it) = self.change { it.spec.as_ref() } else { None };
        let write = async {
            match volume {
                Some(volume) => waiter.client.put_volume(volume, step.seen_index).await,
                None => waiter.client.put_variable(&self.variable(step.seen_index, items)).await,
            }
        };
        let index = self.if_still_wanted(&claim, write).await?;
        let written = ResourceTransition::Written { file_hash: claim.file_hash.clone(), index };
        match self.store().apply_to_latest(&claim.location(), Some(claim), written).await? {
            Applied::Yes(_) if step.action == Action::Create => Ok(waiter.done("created")),
            Applied::Yes(_) => Ok(waiter.done("updated")),
            // A later commit has dropped it while this write was on its way. A volume stays.
            Applied::No(Some(record)) if record.removing => {
                if volume.is_none() {
                    waiter.client.delete_variable(&self.variable(index, Items::new())).await?;
                }
                Ok(RolloutResult::Superseded)
            }
            Applied::No(_) => Ok(RolloutResult::Outdated),
        }
    }

    async fn remove(&self, claim: ResourceRecord) -> StepResult {
        let Self { step, waiter, .. } = *self;
        if step.action == Action::Remove {
            let variable = self.variable(step.seen_index, Items::new());
            self.if_still_wanted(&claim, waiter.client.delete_variable(&variable)).await?;
        }
        let finish = ResourceTransition::FinishRemoval;
        self.store().apply_to_latest(&claim.location(), Some(claim), finish).await?;
        Ok(waiter.done("removed"))
    }

    async fn if_still_wanted<T>(
        &self,
        claim: &ResourceRecord,
        write: impl Future<Output = Result<T, ClientError>>,
    ) -> StepResult<T> {
        let withdraw = ResourceTransition::Withdraw(
            self.change.resource_writes().and_then(|it| it.seen.clone()),
        );
        self.source.write_if_current(claim, withdraw, write).await
    }
}
