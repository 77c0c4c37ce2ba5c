//! Keeps runs of different commits from undoing one another, without a lock.
//!
//! A run writes its commit to the source's record, and then checks that no other record of the
//! source has changed since it planned. Before it touches a resource, it writes that resource's
//! record, and then checks that the source's record is still its own. Of two runs that overlap, at
//! least one therefore sees the other, and plans again.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;

use super::error::ReconcileError;
use super::event::{Report, RolloutResult};
use super::preview_record::PreviewClaim;
use super::records::{Applied, RecordStore};
use crate::api::client::{Client, ClientError};
use crate::api::record::{
    JobRecord, Record, ResourceRecord, SourceRecord, SourceTransition, Waiting, owner_in,
};
use crate::gitops::plan::{BlockReason, Cause, Plan, SeenRecords, SourceUpdate, Step};
use crate::model::{Redactor, Variable};

/// A plan's hold on its source's record.
pub struct SourceClaim<'a> {
    client: &'a Client,
    plan: &'a Plan,
    record: Option<SourceRecord>,
    preview: Option<PreviewClaim<'a>>,
}

impl<'a> SourceClaim<'a> {
    /// Writes the plan's commit. It is a conflict if the plan is outdated.
    pub async fn make(
        client: &'a Client,
        plan: &'a Plan,
        redactor: &Redactor,
    ) -> Result<Self, ReconcileError> {
        let preview = PreviewClaim::make(client, plan).await?;
        let mut claim = Self { client, plan, record: None, preview };
        let Some(SourceUpdate::Apply { namespace, seen, to, obsolete, records, .. }) = &plan.source
        else {
            return Ok(claim);
        };
        let (store, seen) = (RecordStore(client), seen.as_deref());
        let from = seen.map(|record| record.state.clone());
        let is_new = from.as_ref() != Some(to);
        let (owner, namespace) = (plan.owner.clone(), namespace.clone());
        let path = SourceRecord::path_of(&owner);
        let location = Variable { namespace: namespace.clone(), path, ..Variable::default() };
        let apply = SourceTransition::Apply { owner, namespace, from, to: to.clone() };
        match store.apply_to_latest(&location, seen.cloned(), apply).await? {
            Applied::Yes(record) => claim.record = record,
            Applied::No(_) => return Err(ClientError::Conflict.into()),
        }
        for copy in obsolete {
            store.apply(Some(copy), &[SourceTransition::Delete]).await?;
        }
        if is_new && claim.has_other_writes(records).await? {
            return Err(ClientError::Conflict.into());
        }
        claim.set_waiting(None, redactor).await?;
        Ok(claim)
    }

    /// Whether a record of this source has been written or deleted since the plan read it.
    async fn has_other_writes(&self, seen: &SeenRecords) -> Result<bool, ClientError> {
        let prefixes = [
            JobRecord::PATH_PREFIX,
            ResourceRecord::PATH_PREFIX,
            ResourceRecord::VOLUME_PREFIX,
            ResourceRecord::OBJECT_PREFIX,
        ];
        let found = try_join_all(prefixes.map(|it| self.has_other_writes_under(it, seen))).await?;
        Ok(found.contains(&true))
    }

    async fn has_other_writes_under(
        &self,
        prefix: &str,
        seen: &SeenRecords,
    ) -> Result<bool, ClientError> {
        let indexes = seen.indexes_under(prefix);
        let newest = indexes.iter().copied().max().unwrap_or(0);
        let changes = self.client.variables_changed_after(newest, prefix, false).await?;
        let listed = match changes.position {
            Some(position) if position.checksum == indexes.into_iter().collect() => {
                return Ok(false);
            }
            Some(_) => self.client.variables(prefix, false).await?,
            None => changes.items,
        };
        let seen = Vec::from(seen.clone());
        let seen = seen.iter().filter(|it| it.path.starts_with(prefix));
        let mut seen = BTreeMap::from_iter(seen.map(|it| ((&it.namespace, &it.path), it)));
        for variable in &listed {
            let is_ours = match seen.remove(&(&variable.namespace, &variable.path)) {
                Some(seen) if seen.index == variable.modify_index => false,
                Some(seen) if seen.is_own => true,
                _ => {
                    let record = self.client.variable(variable).await?;
                    record.as_ref().and_then(owner_in).as_ref() == Some(&self.plan.owner)
                }
            };
            if is_ours {
                return Ok(true);
            }
        }
        Ok(seen.values().any(|it| it.is_own))
    }

    /// Makes the write to a resource that its record `claim` announces, unless another run has moved
    /// the source on. If it is certain that nothing was written, the claim is withdrawn.
    pub async fn write_if_current<R: Record, T>(
        &self,
        claim: &R,
        withdraw: R::Transition,
        write: impl Future<Output = Result<T, ClientError>>,
    ) -> Result<T, ReconcileError> {
        let error = match self.check().await {
            Err(error) => error,
            Ok(()) => match write.await {
                Err(
                    error @ (ClientError::Conflict
                    | ClientError::Rejected(_)
                    | ClientError::Denied { .. }),
                ) => error.into(),
                written => return Ok(written?),
            },
        };
        match RecordStore(self.client).apply(Some(claim), &[withdraw]).await {
            // Whoever has written the record since has taken it from there.
            Ok(_) | Err(ClientError::Conflict) => Err(error),
            Err(other) => Err(other.into()),
        }
    }

    /// It is a conflict if another run has moved the source on.
    async fn check(&self) -> Result<(), ReconcileError> {
        if let Some(preview) = &self.preview {
            preview.check().await?;
        }
        let Some(own) = &self.record else { return Ok(()) };
        let listed = self.client.variables(&SourceRecord::path_of(&own.owner), false).await?;
        for variable in listed.iter().filter(|it| it.modify_index != own.stamp.index) {
            let now = RecordStore(self.client).read::<SourceRecord>(variable).await?;
            if now.is_none_or(|record| record.state != own.state) {
                return Err(ClientError::Conflict.into());
            }
        }
        if listed.is_empty() { Err(ClientError::Conflict.into()) } else { Ok(()) }
    }

    /// Records what is still waiting, or deletes the record of a source that has been destroyed.
    pub async fn finish(
        mut self,
        reports: &[Report],
        redactor: &Redactor,
    ) -> Result<(), ReconcileError> {
        if let Some(SourceUpdate::Delete(records)) = &self.plan.source
            && reports.iter().all(|report| report.result.is_done())
        {
            for record in records {
                let (store, delete) = (RecordStore(self.client), SourceTransition::Delete);
                store.apply_to_latest(&record.location(), Some(record.clone()), delete).await?;
            }
        }
        self.set_waiting(Some(reports), redactor).await?;
        match &self.preview {
            Some(preview) => preview.finish().await,
            None => Ok(()),
        }
    }

    async fn set_waiting(
        &mut self,
        reports: Option<&[Report]>,
        redactor: &Redactor,
    ) -> Result<(), ReconcileError> {
        let Some((record, transition)) =
            self.record.clone().zip(waiting_transition(self.plan, reports, redactor))
        else {
            return Ok(());
        };
        let store = RecordStore(self.client);
        if let Applied::Yes(record) =
            store.apply_to_latest(&record.location(), Some(record), transition).await?
        {
            self.record = record;
        }
        Ok(())
    }
}

/// Whether carrying the plan out would write to the source's record.
pub fn needs_write(plan: &Plan, redactor: &Redactor) -> bool {
    let Some(SourceUpdate::Apply { seen, to, obsolete, .. }) = &plan.source else { return false };
    let (seen, waiting) = (seen.as_deref(), waiting_transition(plan, None, redactor));
    !obsolete.is_empty()
        || seen.is_none_or(|record| record.state != *to)
        || SourceRecord::after_all(seen, waiting.as_slice()) != Some(seen.cloned())
}

/// The changes of a plan that is refused whole. Such a plan writes no record, so a watcher publishes
/// them in its lock.
pub fn refused_changes(plan: &Plan, redactor: &Redactor) -> Vec<Waiting> {
    let refused =
        plan.changes().filter(|step| plan.source.is_none() && step.cause == Cause::Source);
    let waiting = |step: &Step| {
        let why =
            redactor.redact_for_record(step.blocked_by.as_ref()?.explain(&step.key.to_string()));
        Some(Waiting { resource: step.key.clone(), hash: step.hash.clone(), why })
    };
    Waiting::shortened(&Vec::from_iter(refused.filter_map(waiting)))
}

/// Lists the source's changes that cannot be made at once. With `reports`, it leaves out those that
/// have been made since.
fn waiting_transition(
    plan: &Plan,
    reports: Option<&[Report]>,
    redactor: &Redactor,
) -> Option<SourceTransition> {
    let Some(SourceUpdate::Apply { to, is_whole, .. }) = &plan.source else { return None };
    if !is_whole {
        return Some(SourceTransition::SetWaiting {
            of: to.clone(),
            waiting: plan.waiting.clone()?,
        });
    }
    let results = reports.into_iter().flatten().map(|it| (it.subject.key(), &it.result));
    let results = BTreeMap::from_iter(results);
    let waiting = |step: &Step| {
        let earlier = || Vec::from_iter(step.waits_for.iter().map(ToString::to_string)).join(", ");
        let why = match (&step.blocked_by, results.get(&step.key)) {
            // It is worded like a wait, so that the pass after a failure has nothing to write.
            (Some(BlockReason::After { .. }), _)
            | (None, None | Some(RolloutResult::Skipped { .. }))
                if !step.waits_for.is_empty() =>
            {
                format!("it comes after {}", earlier())
            }
            (Some(reason @ (BlockReason::OutsideWindow | BlockReason::WindowClosed)), _) => {
                let opens = plan
                    .window_opens
                    .map(|at| format!("the next window opens at {:.0}, and ", at.to_timestamp()));
                format!(
                    "{reason}; {}`trueup apply --ignore-windows` deploys now",
                    opens.unwrap_or_default()
                )
            }
            (Some(reason), _) => reason.to_string(),
            (None, Some(RolloutResult::NotReady { after, .. })) => {
                format!("it comes after {after}")
            }
            (None, Some(RolloutResult::Error(error))) => error.to_string(),
            (None, Some(RolloutResult::TimedOut(_) | RolloutResult::Interrupted(_)))
                if !step.waits_for.is_empty() =>
            {
                format!("it comes after {}", earlier())
            }
            _ => return None,
        };
        let (resource, hash) = (step.key.clone(), step.hash.clone());
        Some(Waiting { resource, hash, why: redactor.redact_for_record(why) })
    };
    let is_resumed = |step: &Step| {
        step.blocked_by.is_some() && step.job_record().is_some_and(JobRecord::is_retry_requested)
    };
    let changes = plan.changes().filter(|step| step.cause == Cause::Source || is_resumed(step));
    Some(SourceTransition::SetWaiting {
        of: to.clone(),
        waiting: changes.filter_map(waiting).collect(),
    })
}
