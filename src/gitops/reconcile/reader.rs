//! The reads that planning needs, so that it can work on a live cluster or on stored state.

use async_trait::async_trait;
use futures_util::future::try_join_all;

use crate::api::client::{Client, ClientError, ClientResult};
use crate::api::client::{object_in, variable_of_object, warnings_in};
use crate::api::record::{JobRecord, Record};
use crate::api::{JobPreview, JobStub, JobView, Listing, PreviewRequest};
use crate::gitops::plan::JobDetail;
use crate::model::ClusterObject;
use crate::model::{DynamicVolume, JobKey, ResourceKey, Variable};

const FEWEST_IN_A_BATCH: usize = 16;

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
    /// Whether the next two can leave out what has not changed.
    fn lists_changes(&self) -> bool {
        false
    }

    async fn jobs_changed_after(&self, _index: u64) -> ClientResult<Listing<JobStub>> {
        self.jobs().await.map(Listing::whole)
    }

    async fn variables_changed_after(
        &self,
        _index: u64,
        prefix: &str,
        want_items: bool,
    ) -> ClientResult<Listing<Variable>> {
        self.variables_under(prefix, want_items).await.map(Listing::whole)
    }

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
    /// The same for many jobs.
    async fn details(&self, jobs: &[(JobKey, bool)]) -> ClientResult<Vec<Option<JobDetail>>> {
        one_by_one(self, jobs).await
    }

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

async fn one_by_one(
    reader: &(impl ClusterReader + ?Sized),
    jobs: &[(JobKey, bool)],
) -> ClientResult<Vec<Option<JobDetail>>> {
    try_join_all(jobs.iter().map(|(key, wants_deployments)| reader.detail(key, *wants_deployments)))
        .await
}

#[async_trait]
impl ClusterReader for Client {
    fn lists_changes(&self) -> bool {
        Client::lists_changes(self)
    }

    async fn jobs_changed_after(&self, index: u64) -> ClientResult<Listing<JobStub>> {
        Client::jobs_changed_after(self, index).await
    }

    async fn variables_changed_after(
        &self,
        index: u64,
        prefix: &str,
        want_items: bool,
    ) -> ClientResult<Listing<Variable>> {
        Client::variables_changed_after(self, index, prefix, want_items).await
    }

    async fn details(&self, jobs: &[(JobKey, bool)]) -> ClientResult<Vec<Option<JobDetail>>> {
        let read = |batch: &[(JobKey, bool)]| {
            let batch = batch.to_vec();
            async move {
                // A view has the allocations too, which for a few jobs costs more than it saves.
                let keys = batch
                    .iter()
                    .filter(|_| batch.len() >= FEWEST_IN_A_BATCH)
                    .map(|it| it.0.clone());
                let views = self.job_views(keys.collect()).await?;
                if views.is_empty() {
                    return one_by_one(self, &batch).await;
                }
                let detail = |(view, (_, wants_deployments)): (JobView, &(JobKey, bool))| {
                    let deployments =
                        if *wants_deployments { view.deployments } else { Vec::new() };
                    Some(JobDetail { job: view.job?, deployments })
                };
                Ok(views.into_iter().zip(&batch).map(detail).collect())
            }
        };
        let batches = try_join_all(jobs.chunks(JobView::MOST_IN_ONE_REQUEST).map(read)).await?;
        Ok(batches.into_iter().flatten().collect())
    }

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
