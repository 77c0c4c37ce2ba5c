//! Whether this client reaches the place where a job belongs. Nomad does not complain where it
//! does not: it leaves a namespace out of a listing, or sends a job to another region.

use reqwest::Method;
use serde::de::IgnoredAny;

use super::errors::{Answer, ClientError, optional};
use super::transport::Client;
use crate::model::{DEFAULT_NAMESPACE, Job};

impl Client {
    /// Fails if a listing of all namespaces would leave out this one's jobs.
    pub async fn check_sight_of_jobs(&self, namespace: &str) -> Answer<()> {
        if !self.is_nomad() {
            return Ok(());
        }
        self.perform(self.request(Method::GET, "jobs", namespace).query(&[("per_page", 1)])).await
    }

    /// The same for the variables under `prefix`. Only reading one is refused openly.
    pub async fn check_sight_of_variables(&self, namespace: &str, prefix: &str) -> Answer<()> {
        if !self.is_nomad() {
            return Ok(());
        }
        let request = self.request(Method::GET, &format!("var/{prefix}any"), namespace);
        optional(self.call::<IgnoredAny>(request).await).map(drop)
    }

    /// A run works in one region. To Nomad, `global` in a job means whichever that is.
    pub(super) async fn check_region(&self, job: &Job) -> Answer<()> {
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
