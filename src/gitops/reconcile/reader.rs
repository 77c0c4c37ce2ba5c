//! The reads that planning needs, so that it can work on a live cluster or on stored state.

use async_trait::async_trait;
use futures_util::future::try_join_all;

use crate::api::client::{Client, ClientError, ClientResult};
use crate::api::client::{object_in, variable_of_object, warnings_in};
use crate::api::record::{JobRecord, Record};
use crate::api::{JobPreview, JobStub, PreviewRequest};
use crate::gitops::plan::JobDetail;
use crate::model::ClusterObject;
use crate::model::{DynamicVolume, JobKey, ResourceKey, Variable};

pub struct Previews {
    pub jobs: Vec<JobPreview>,
    /// False for Nomad, which previews each job alone and cannot leave a running job out.
    pub counts_removals: bool,
}

/// Reads a cluster's state, from its API or from a stopped agent's data folder.
#[async_trait]
pub trait ClusterReader: Send + Sync {
    async fn jobs(&self) -> ClientResult<Vec<JobStub>>;
    /// The variables under a prefix, in every namespace. Their items may be left out, even if they
    /// are wanted.
    async fn variables_under(&self, prefix: &str, want_items: bool) -> ClientResult<Vec<Variable>>;
    /// An index after which no job has been purged or collected.
    async fn latest_job_deletion(&self) -> ClientResult<u64>;
    /// Those of the dynamic volumes that exist.
    async fn volumes(&self, keys: &[ResourceKey]) -> ClientResult<Vec<DynamicVolume>>;

    async fn object(&self, key: &ResourceKey) -> ClientResult<Option<ClusterObject>> {
        let listed = self.variables_under(&variable_of_object(key).path, true).await?;
        Ok(listed.iter().find(|it| it.namespace == key.namespace).map(|it| object_in(key, it)))
    }

    /// Whether the target itself answers what jobs ask of Consul.
    async fn emulates_consul(&self) -> bool;
    /// Reads a listed variable in full. Returns `None` if it has been deleted meanwhile.
    async fn with_items(&self, variable: &Variable) -> ClientResult<Option<Variable>>;
    /// The job, with its deployments. They may be left out unless `wants_deployments` is set.
    async fn detail(
        &self,
        job: &JobKey,
        wants_deployments: bool,
    ) -> ClientResult<Option<JobDetail>>;
    /// The nodes that lack a system job's allocation. It is empty if the reader does not know what
    /// runs.
    async fn nodes_missing(&self, _system_job: &JobKey) -> ClientResult<Vec<String>> {
        Ok(Vec::new())
    }
    /// Why the target would refuse to store a variable or a volume of this name.
    async fn rejection_of(&self, _key: &ResourceKey) -> ClientResult<Option<String>> {
        Ok(None)
    }

    /// Whether a variable that is not listed may exist all the same.
    async fn may_hide(&self, _variable: &Variable) -> ClientResult<bool> {
        Ok(false)
    }

    /// Fails if the listings leave this namespace out, which would make it look empty.
    async fn check_visibility(&self, _namespace: &str) -> ClientResult<()> {
        Ok(())
    }
    /// Asks the target's scheduler whether these changes would fit, without making them.
    async fn preview(&self, request: PreviewRequest) -> ClientResult<Previews>;
}

#[async_trait]
impl ClusterReader for Client {
    async fn jobs(&self) -> ClientResult<Vec<JobStub>> {
        Client::jobs(self).await
    }

    async fn variables_under(&self, prefix: &str, want_items: bool) -> ClientResult<Vec<Variable>> {
        self.variables(prefix, want_items).await
    }

    async fn latest_job_deletion(&self) -> ClientResult<u64> {
        Client::latest_job_deletion(self).await
    }

    async fn volumes(&self, keys: &[ResourceKey]) -> ClientResult<Vec<DynamicVolume>> {
        Client::volumes(self, keys).await
    }

    async fn object(&self, key: &ResourceKey) -> ClientResult<Option<ClusterObject>> {
        Client::object(self, key).await
    }

    async fn emulates_consul(&self) -> bool {
        Client::emulates_consul(self).await
    }

    async fn with_items(&self, variable: &Variable) -> ClientResult<Option<Variable>> {
        self.variable(variable).await
    }

    async fn nodes_missing(&self, system_job: &JobKey) -> ClientResult<Vec<String>> {
        super::missing_allocations::nodes_missing(self, system_job).await
    }

    async fn may_hide(&self, variable: &Variable) -> ClientResult<bool> {
        Client::may_hide(self, variable).await
    }

    async fn check_visibility(&self, namespace: &str) -> ClientResult<()> {
        self.check_can_list_jobs(namespace).await?;
        self.check_can_list_variables(namespace, JobRecord::PATH_PREFIX).await
    }

    async fn detail(
        &self,
        key: &JobKey,
        wants_deployments: bool,
    ) -> ClientResult<Option<JobDetail>> {
        // The job is read first. If it has been reverted, the deployments then show the failure
        // that caused it, and the revert is not taken for drift.
        let Some(job) = self.job(key).await? else { return Ok(None) };
        let deployments = if wants_deployments { self.deployments(key).await? } else { Vec::new() };
        Ok(Some(JobDetail { job, deployments }))
    }

    async fn rejection_of(&self, key: &ResourceKey) -> ClientResult<Option<String>> {
        Client::rejection_of(self, key).await
    }

    async fn preview(&self, request: PreviewRequest) -> ClientResult<Previews> {
        if let Some(together) = Client::preview(self, &request).await? {
            return Ok(Previews { jobs: together, counts_removals: true });
        }
        let alone = request.register.iter().map(|job| async {
            match self.plan(job).await {
                Ok(reply) => Ok(JobPreview {
                    warnings: warnings_in(&reply.warnings),
                    ..JobPreview::new(job.key(), reply.placement_failures)
                }),
                Err(ClientError::Rejected(why)) => Ok(JobPreview::rejected(job.key(), why)),
                Err(error) => Err(error),
            }
        });
        Ok(Previews { jobs: try_join_all(alone).await?, counts_removals: false })
    }
}
