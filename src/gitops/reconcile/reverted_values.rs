//! A job is healthy again once the cluster has reverted a value that it failed with. That is no success.

use super::event::{RolloutFailure, RolloutResult};
use super::wait::Waiter;
use crate::api::client::ClientError;
use crate::gitops::plan::Step;

impl Waiter {
    /// Turns a job's result into a failure if the cluster has undone the write of one of these steps.
    pub(super) async fn unless_reverted(
        &self,
        result: RolloutResult,
        variables: Vec<&Step>,
    ) -> Result<RolloutResult, ClientError> {
        use RolloutResult::{AwaitsPromotion, Done, Failed, TimedOut};
        if !matches!(result, Done(_) | Failed(_) | AwaitsPromotion | TimedOut(_)) {
            return Ok(result);
        }
        let mut reasons = Vec::new();
        for Step { key, seen_index, .. } in variables {
            let mut listed = self.client.variables(&key.name, false).await?.into_iter();
            let own = listed.find(|it| (&it.namespace, &it.path) == (&key.namespace, &key.name));
            let reversion = own.and_then(|it| it.reverted).filter(|it| it.from_index > *seen_index);
            reasons.extend(reversion.map(|it| it.describe(&key.name)));
        }
        let why = reasons.join("; ");
        Ok(match result {
            _ if why.is_empty() => result,
            Failed(mut failure) => {
                failure.cause = self.redact(format!("{}; {why}", failure.cause));
                Failed(failure)
            }
            // The job itself is not reverted, so a new version goes on serving.
            Done(state) => Failed(Box::new(RolloutFailure {
                cause: self.redact(format!("{why}; with the earlier value, the job is {state}")),
                summary: Some(why),
                ..RolloutFailure::default()
            })),
            _ => Failed(Box::new(RolloutFailure {
                cause: self.redact(&why),
                summary: Some(why),
                revert: Some(result),
                ..RolloutFailure::default()
            })),
        })
    }
}
