//! Checks that the client can reach a job's namespace and region. Nomad reports no error when it
//! cannot: it leaves the namespace out of a listing, or sends the job to another region.

use reqwest::Method;
use serde::de::IgnoredAny;

use super::errors::{ClientError, ClientResult, optional};
use super::transport::Client;
use crate::model::{DEFAULT_NAMESPACE, Job};

impl Client {
    /// Fails if a listing of all namespaces would leave out this one's jobs.
    pub async fn check_can_list_jobs(&self, namespace: &str) -> ClientResult<()> {
        if !self.is_nomad() {
            return Ok(());
        }
        self.call_ignoring_reply(
            self.request(Method::GET, "jobs", namespace).query(&[("per_page", 1)]),
        )
        .await
    }

    /// Fails if a listing would leave out this namespace's variables under `prefix`. Nomad filters
    /// a listing silently, so this reads one variable, which it does refuse.
    pub async fn check_can_list_variables(
        &self,
        namespace: &str,
        prefix: &str,
    ) -> ClientResult<()> {
        if !self.is_nomad() {
            return Ok(());
        }
        let request = self.request(Method::GET, &format!("var/{prefix}any"), namespace);
        optional(self.call::<IgnoredAny>(request).await).map(drop)
    }

    /// Fails if the job is for another region, since a run works in only one. To Nomad, `global` in
    /// a job means whichever region that is.
    pub(super) async fn check_region(&self, job: &Job) -> ClientResult<()> {
        let wanted = job.region();
        if wanted == Job::default().region() || !self.is_nomad() {
            return Ok(());
        }
        let regions: Vec<String> = match &self.0.region {
            Some(region) => vec![region.clone()],
            None => self.list(self.request(Method::GET, "regions", DEFAULT_NAMESPACE)).await?,
        };
        match &regions[..] {
            [only] if only == wanted => Ok(()),
            [only] => Err(ClientError::Rejected(format!(
                "its region is {wanted}, and the target's is {only}"
            ))),
            _ => Err(ClientError::Rejected(format!(
                "its region is {wanted}, and the cluster has several; choose one with NOMAD_REGION"
            ))),
        }
    }
}
