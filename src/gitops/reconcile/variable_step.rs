//! Carries out one variable's step. The record is written before the variable, so that a crash at
//! any point leaves a variable that has an owner.

use super::error::ReconcileError;
use super::event::RolloutResult;
use super::intent::decrypt;
use super::records::{Applied, RecordStore};
use super::source_record::SourceClaim;
use super::wait::Waiter;
use crate::api::client::ClientError;
use crate::api::record::{Record, VariableRecord, VariableTransition};
use crate::gitops::plan::{Action, Items, Step, VariableChange};
use crate::model::Variable;

type StepResult<T = RolloutResult> = Result<T, ReconcileError>;

pub struct VariableStep<'a> {
    pub step: &'a Step,
    pub change: &'a VariableChange,
    pub waiter: &'a Waiter,
    pub source: &'a SourceClaim<'a>,
}

impl VariableStep<'_> {
    fn store(&self) -> RecordStore<'_> {
        RecordStore(&self.waiter.client)
    }

    fn variable(&self, modify_index: u64, items: Items) -> Variable {
        let (namespace, path) = (self.step.key.namespace.clone(), self.step.key.name.clone());
        Variable { namespace, path, items, modify_index, ..Variable::default() }
    }

    pub async fn run(&self) -> StepResult {
        let Self { step, change, waiter, .. } = *self;
        let items = match &change.items {
            None if step.submits() => {
                decrypt(&step.file, &change.encrypted, &waiter.events.redactor)?
            }
            items => items.clone().unwrap_or_default(),
        };
        let record = self
            .store()
            .apply(change.record.seen.as_ref(), change.record.opening.as_slice())
            .await?;
        match (step.action, record) {
            (Action::Create | Action::Update, Some(record)) => self.write(record, items).await,
            (Action::Remove | Action::DeleteRecord, Some(record)) => self.remove(record).await,
            _ => Ok(waiter.done("adopted as it is")),
        }
    }

    async fn write(&self, claim: VariableRecord, items: Items) -> StepResult {
        let Self { step, waiter, .. } = *self;
        let variable = self.variable(step.seen_index, items);
        let index = self.if_still_wanted(&claim, waiter.client.put_variable(&variable)).await?;
        let written = VariableTransition::Written { file_hash: claim.file_hash.clone(), index };
        match self.store().apply_to_latest(&claim.location(), Some(claim), written).await? {
            Applied::Yes(_) if step.action == Action::Create => Ok(waiter.done("created")),
            Applied::Yes(_) => Ok(waiter.done("updated")),
            // A later commit has dropped the variable while this write was on its way.
            Applied::No(Some(record)) if record.removing => {
                waiter.client.delete_variable(&self.variable(index, Items::new())).await?;
                Ok(RolloutResult::Superseded)
            }
            Applied::No(_) => Ok(RolloutResult::Outdated),
        }
    }

    async fn remove(&self, claim: VariableRecord) -> StepResult {
        let Self { step, waiter, .. } = *self;
        if step.action == Action::Remove {
            let variable = self.variable(step.seen_index, Items::new());
            self.if_still_wanted(&claim, waiter.client.delete_variable(&variable)).await?;
        }
        let finish = VariableTransition::FinishRemoval;
        self.store().apply_to_latest(&claim.location(), Some(claim), finish).await?;
        Ok(waiter.done("removed"))
    }

    async fn if_still_wanted<T>(
        &self,
        claim: &VariableRecord,
        write: impl Future<Output = Result<T, ClientError>>,
    ) -> StepResult<T> {
        let withdraw = VariableTransition::Withdraw(self.change.record.seen.clone());
        self.source.write_if_current(claim, withdraw, write).await
    }
}
