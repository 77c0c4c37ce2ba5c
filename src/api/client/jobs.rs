//! The routes for jobs, and for their allocations, evaluations and deployments.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::errors::{ClientError, ClientResult, optional};
use super::stored_job::StoredJob;
use super::transport::Client;
use super::wording;
use crate::api::{
    DispatchRequest, JobPreview, JobStub, JobSummary, JobView, Listing, PlanReply, PreviewRequest,
    RERUN_META, RegisterRequest, RevertRequest, WriteReply,
};
use crate::model::JobSource;
use crate::model::{Allocation, DEFAULT_NAMESPACE, Deployment, Evaluation, Job, JobKey};

/// Nomad never treats a tagged version as unchanged, so a retry sets this tag for a moment to force
/// a new version.
const RETRY_TAG: &str = "/versions/trueup-retry/tag";

#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Versions {
    versions: Vec<StoredJob>,
}

impl Client {
    /// Lists the jobs in every namespace.
    pub async fn jobs(&self) -> ClientResult<Vec<JobStub>> {
        self.list(self.request_for_all_jobs().await?).await
    }

    pub async fn jobs_changed_after(&self, index: u64) -> ClientResult<Listing<JobStub>> {
        self.list_changes(self.request_for_all_jobs().await?, index).await
    }

    async fn request_for_all_jobs(&self) -> ClientResult<RequestBuilder> {
        if let Some(namespace) = &self.0.namespace {
            self.check_can_list_jobs(namespace).await?;
        }
        Ok(self.request(Method::GET, "jobs", "*"))
    }

    /// An index after which certainly no job has been purged or collected. It can be compared with
    /// a variable's `ModifyIndex`. The agent knows it exactly. Nomad and an older agent give only
    /// the index of their job listing, which any change to a job moves.
    pub async fn latest_job_deletion(&self) -> ClientResult<u64> {
        if !self.is_nomad() {
            let exact = self.call(self.agent_request(Method::GET, "latest-job-deletion"));
            if let Some(index) = optional(exact.await)? {
                return Ok(index);
            }
        }
        self.index_of(self.request(Method::GET, "jobs", "*").query(&[("per_page", 1)])).await
    }

    pub async fn job(&self, key: &JobKey) -> ClientResult<Option<Job>> {
        optional(self.existing_job(key).await)
    }

    async fn existing_job(&self, key: &JobKey) -> ClientResult<Job> {
        Ok(self.call::<StoredJob>(self.job_request(Method::GET, key, "")).await?.0)
    }

    /// A view for each key. It is empty if the target is Nomad or an older agent, or if the token may
    /// read only some of what a view has.
    pub async fn job_views(&self, keys: Vec<JobKey>) -> ClientResult<Vec<JobView>> {
        if self.is_nomad() || keys.is_empty() {
            return Ok(Vec::new());
        }
        // The reply is large, so it is decoded in a task of its own, which may have another core.
        let client = self.clone();
        let read = async move {
            client.call(client.agent_request(Method::PUT, "job-views").json(&keys)).await
        };
        let read = AbortOnDropHandle::new(tokio::spawn(read)).await;
        let mut views: Vec<JobView> =
            match read.map_err(|it| ClientError::Rejected(it.to_string()))? {
                Err(ClientError::NotFound(_) | ClientError::Denied { .. }) => Vec::new(),
                views => views?,
            };
        for view in &mut views {
            view.job = view.job.take().map(|job| StoredJob::from(job).0);
            view.deployments.iter_mut().for_each(wording::note_revert);
            view.allocations.iter_mut().for_each(wording::note_awaited_variables);
        }
        Ok(views)
    }

    /// The job's versions, newest first.
    pub async fn versions(&self, key: &JobKey) -> ClientResult<Vec<Job>> {
        let reply: Versions = self.call(self.job_request(Method::GET, key, "/versions")).await?;
        Ok(reply.versions.into_iter().map(|stored| stored.0).collect())
    }

    pub async fn summary(&self, key: &JobKey) -> ClientResult<Option<JobSummary>> {
        optional(self.call(self.job_request(Method::GET, key, "/summary")).await)
    }

    pub async fn allocations(&self, key: &JobKey) -> ClientResult<Vec<Allocation>> {
        self.list_allocations(self.job_request(Method::GET, key, "/allocations")).await
    }

    pub async fn all_allocations(&self) -> ClientResult<Vec<Allocation>> {
        self.list_allocations(self.request(Method::GET, "allocations", "*")).await
    }

    async fn list_allocations(
        &self,
        request: reqwest::RequestBuilder,
    ) -> ClientResult<Vec<Allocation>> {
        let mut allocs: Vec<Allocation> = self.list(request).await?;
        if self.is_nomad() {
            allocs.iter_mut().for_each(wording::reword);
        }
        allocs.iter_mut().for_each(wording::note_awaited_variables);
        Ok(allocs)
    }

    pub async fn evaluations(&self, key: &JobKey) -> ClientResult<Vec<Evaluation>> {
        self.list(self.job_request(Method::GET, key, "/evaluations")).await
    }

    pub async fn deployments(&self, key: &JobKey) -> ClientResult<Vec<Deployment>> {
        let mut deployments: Vec<Deployment> =
            self.list(self.job_request(Method::GET, key, "/deployments")).await?;
        deployments.iter_mut().for_each(wording::note_revert);
        Ok(deployments)
    }

    pub async fn plan(&self, job: &Job) -> ClientResult<PlanReply> {
        self.check_region(job).await?;
        self.check_settings_are_known(job).await?;
        let request = RegisterRequest { job: Some(job.clone()), ..RegisterRequest::default() };
        self.call(self.job_request(Method::PUT, &job.key(), "/plan").json(&request)).await
    }

    /// Plans several changes together. Returns `None` for a target that can plan only one job at a
    /// time.
    pub async fn preview(&self, request: &PreviewRequest) -> ClientResult<Option<Vec<JobPreview>>> {
        if self.is_nomad() {
            return Ok(None);
        }
        optional(self.call(self.agent_request(Method::PUT, "plan").json(request)).await)
    }

    /// Registers the job, provided that it is still at `expect_index`. Zero means that it must not
    /// exist. Returns the job as it is stored, because the index in Nomad's reply can differ from
    /// the job's.
    pub async fn register(
        &self,
        job: &Job,
        source: Option<&JobSource>,
        expect_index: u64,
        force: bool,
    ) -> ClientResult<Job> {
        self.check_region(job).await?;
        self.check_settings_are_known(job).await?;
        self.submit(&job.key(), json!(job), source, expect_index, force).await
    }

    /// Creates a new version of the job exactly as it is stored, including any fields that this
    /// client does not know.
    pub async fn register_again(&self, key: &JobKey, expect_index: u64) -> ClientResult<Job> {
        self.submit(
            key,
            self.call(self.job_request(Method::GET, key, "")).await?,
            None,
            expect_index,
            true,
        )
        .await
    }

    async fn submit(
        &self,
        key: &JobKey,
        mut job: Value,
        source: Option<&JobSource>,
        expect_index: u64,
        force: bool,
    ) -> ClientResult<Job> {
        if force && self.is_nomad() && job["Type"] == "sysbatch" {
            job["Meta"][RERUN_META] = expect_index.to_string().into();
        }
        let mut request = json!({ "Job": job,
            "EnforceIndex": true,
            "JobModifyIndex": expect_index,
            "Force": force,
        });
        // Without a source, Nomad shows the previous version's for the new one.
        if let Some(JobSource { text, variables, is_json }) = source.filter(|_| self.is_nomad()) {
            request["Submission"] = json!({"Source": text, "Variables": variables, "Format": if *is_json { "json" } else { "hcl2" }});
        }
        let stored = self.submit_once(key, &request).await?;
        if !force || stored.job_modify_index() != expect_index {
            return Ok(stored);
        }
        let tag = |method| self.job_request(method, key, RETRY_TAG);
        let set_tag = || {
            self.call_ignoring_reply(tag(Method::PUT).json(&json!({"Version": stored.version()})))
        };
        match set_tag().await {
            // Before 1.9, Nomad has no tags, and takes the route for that of a job.
            Err(ClientError::Rejected(why)) if why.contains("Job must be specified") => {
                request["Job"]["Meta"][RERUN_META] = expect_index.to_string().into();
                return self.submit_once(key, &request).await;
            }
            // The tag may be left over from a run that was interrupted. If it cannot be deleted,
            // that was not the cause.
            Err(rejection @ ClientError::Rejected(_)) => {
                match self.call_ignoring_reply(tag(Method::DELETE)).await {
                    Err(ClientError::Rejected(_) | ClientError::NotFound(_)) => {
                        return Err(rejection);
                    }
                    deleted => deleted?,
                }
                set_tag().await?;
            }
            set => set?,
        }
        let forced = self.submit_once(key, &request).await;
        self.call_ignoring_reply(tag(Method::DELETE)).await.and(forced)
    }

    async fn submit_once(&self, key: &JobKey, request: &Value) -> ClientResult<Job> {
        let reply: WriteReply =
            self.call(self.request(Method::PUT, "jobs", &key.namespace).json(request)).await?;
        let stored = self.existing_job(key).await?;
        if stored.job_modify_index() <= reply.job_modify_index {
            return Ok(stored);
        }
        // An automatic revert or another writer changed the job before it was read back.
        let ours = |version: &Job| version.job_modify_index() <= reply.job_modify_index;
        Ok(self.versions(key).await?.into_iter().find(ours).unwrap_or(stored))
    }

    /// Stops the job and keeps its history.
    pub async fn stop(&self, key: &JobKey) -> ClientResult<()> {
        self.call_ignoring_reply(self.job_request(Method::DELETE, key, "")).await
    }

    /// Makes Nomad forget a stopped job, as it must before it takes the ID for another type. Returns the
    /// index at which the job can be registered.
    pub async fn forget_stopped(&self, key: &JobKey) -> ClientResult<u64> {
        if self.is_nomad() {
            return self.purge_stopped(key).await.map(|()| 0);
        }
        Ok(self.stopped_job(key).await?.map_or(0, |it| it.job_modify_index()))
    }

    pub async fn purge_stopped(&self, key: &JobKey) -> ClientResult<()> {
        if self.stopped_job(key).await?.is_none() {
            return Ok(());
        }
        self.purge(key).await
    }

    /// Stops the job if it runs, and has the target forget it.
    pub async fn purge(&self, key: &JobKey) -> ClientResult<()> {
        let request = self.job_request(Method::DELETE, key, "").query(&[("purge", true)]);
        self.call_ignoring_reply(request).await
    }

    /// It is a conflict if the job runs.
    async fn stopped_job(&self, key: &JobKey) -> ClientResult<Option<Job>> {
        match self.job(key).await? {
            Some(job) if !job.is_stopped() => Err(ClientError::Conflict),
            found => Ok(found),
        }
    }

    /// Only for a job that is stopped, and that the target has said has sticky data.
    pub async fn delete_sticky_data(&self, key: &JobKey) -> ClientResult<()> {
        let request = self.job_request(Method::DELETE, key, "").query(&[("sticky_data", true)]);
        self.call_ignoring_reply(request).await
    }

    pub async fn revert(&self, key: &JobKey, from: u64, to: u64) -> ClientResult<WriteReply> {
        let request = RevertRequest {
            job_id: key.id.clone(),
            job_version: to,
            enforce_prior_version: Some(from),
        };
        self.call(self.job_request(Method::PUT, key, "/revert").json(&request)).await
    }

    pub async fn dispatch(&self, key: &JobKey, request: &DispatchRequest) -> ClientResult<JobKey> {
        let reply: WriteReply =
            self.call(self.job_request(Method::PUT, key, "/dispatch").json(request)).await?;
        Ok(JobKey::new(&key.namespace, reply.dispatched_job_id))
    }

    pub async fn force_periodic(&self, key: &JobKey) -> ClientResult<JobKey> {
        let reply: WriteReply =
            self.call(self.job_request(Method::PUT, key, "/periodic/force")).await?;
        let route = format!("evaluation/{}", reply.eval_id);
        let eval: Evaluation = self.call(self.request(Method::GET, &route, &key.namespace)).await?;
        Ok(JobKey::new(eval.namespace, eval.job_id))
    }

    pub async fn promote(&self, deployment: &Deployment) -> ClientResult<()> {
        self.update_deployment("promote", deployment).await
    }

    pub async fn fail(&self, deployment: &Deployment) -> ClientResult<()> {
        self.update_deployment("fail", deployment).await
    }

    async fn update_deployment(&self, verb: &str, deployment: &Deployment) -> ClientResult<()> {
        let request = self.request(
            Method::PUT,
            &format!("deployment/{verb}/{}", deployment.id),
            &deployment.namespace,
        );
        self.call_ignoring_reply(request.json(&json!({"DeploymentID": deployment.id, "All": true})))
            .await
    }

    pub async fn restart(&self, alloc: &Allocation) -> ClientResult<()> {
        let route = format!("client/allocation/{}/restart", alloc.id);
        self.call_ignoring_reply(
            self.request(Method::PUT, &route, &alloc.namespace).json(&json!({})),
        )
        .await
    }

    /// Starts an allocation that waits out a restart delay. Nomad cannot cut that short, so there the
    /// allocation is replaced.
    pub async fn start_now(&self, alloc: &Allocation) -> ClientResult<()> {
        if !self.is_nomad() {
            return self.restart(alloc).await;
        }
        let route = format!("allocation/{}/stop", alloc.id);
        self.call_ignoring_reply(
            self.request(Method::PUT, &route, &alloc.namespace).json(&json!({})),
        )
        .await
    }

    pub fn delays_outlast_versions(&self) -> bool {
        self.is_nomad()
    }

    /// Replaces the job's failed allocations now, whatever its `reschedule` policy says.
    pub async fn force_reschedule(&self, key: &JobKey) -> ClientResult<()> {
        let body = json!({"JobID": key.id, "EvalOptions": {"ForceReschedule": true}});
        self.call_ignoring_reply(self.job_request(Method::PUT, key, "/evaluate").json(&body)).await
    }

    pub async fn collect_garbage(&self) -> ClientResult<()> {
        self.call_ignoring_reply(self.request(Method::PUT, "system/gc", DEFAULT_NAMESPACE)).await
    }
}
