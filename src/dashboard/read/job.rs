//! What a job's page needs besides its status: its versions, its drift, its checks' output and its launches.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;

use super::cluster::FollowedJob;
use crate::api::JobStub;
use crate::dashboard::feed::Reader;
use crate::gitops::diagnosis::CheckOutput;
use crate::gitops::history::{self, JobVersion};
use crate::gitops::plan_text::{self, Line};
use crate::gitops::reconcile::{Health, HealthFacts, JobView, ReconcileError, is_way_back};
use crate::gitops::status::JobStatus;
use crate::model::{AllocId, Redacted, Time};

const LAUNCHES_SHOWN: usize = 10;
const INTERVAL: Duration = Duration::from_secs(5);

pub struct JobDetails {
    pub versions: Vec<JobVersion>,
    /// What something else has changed since the source's last submission.
    pub drift: Vec<Line>,
    /// The version that a rollback goes to unless it names one.
    pub way_back: Option<u64>,
    pub checks: Vec<CheckOutput>,
    /// Newest first.
    pub launches: Vec<Launch>,
}

#[derive(Clone)]
pub struct Launch {
    pub name: Redacted,
    pub at: Option<Time>,
    pub health: Health,
    /// Its newest allocation that has run.
    pub alloc: Option<AllocId>,
}

pub struct JobReader {
    job: FollowedJob,
    seen: Option<Indexes>,
    /// By ID, with the listing that each was judged for.
    launches: BTreeMap<String, (JobStub, Launch)>,
}

/// They move whenever the details do.
type Indexes = (Vec<JobStub>, Vec<u64>, usize);

fn indexes(status: &JobStatus) -> Indexes {
    let facts = &status.reading.facts;
    let stubs = status.stub.as_deref().into_iter().chain(status.launches()).cloned().collect();
    let rollouts = facts.view.deployments.iter().map(|it| it.modify_index);
    (
        stubs,
        rollouts.chain(status.record.iter().map(|it| it.stamp.index)).collect(),
        facts.failing_checks.len(),
    )
}

impl JobReader {
    pub fn new(job: FollowedJob) -> Self {
        Self { job, seen: None, launches: BTreeMap::new() }
    }

    async fn details(&mut self, status: &JobStatus) -> Result<JobDetails, ReconcileError> {
        let (client, redactor) = (&self.job.target.client, &self.job.target.redactor);
        let versions = match status.stub {
            Some(_) => history::read(client, &self.job.key).await?,
            None => Vec::new(),
        };
        let drift = match &status.record {
            Some(record) => {
                plan_text::fields(&history::drift(client, record, &versions, redactor).await)
            }
            None => Vec::new(),
        };
        let way_back = versions
            .iter()
            .skip(1)
            .find(|it| is_way_back(&it.job, &versions[0].job))
            .map(|it| it.job.version());
        let mut newest = Vec::from_iter(status.launches());
        newest.sort_by_key(|it| std::cmp::Reverse(it.create_index));
        let (mut known, mut launches) = (std::mem::take(&mut self.launches), Vec::new());
        for stub in newest.into_iter().take(LAUNCHES_SHOWN) {
            let launch =
                match known.remove(&stub.id).filter(|it| it.0 == *stub && stub.status == "dead") {
                    Some((_, launch)) => launch,
                    None => {
                        let view = JobView::read(client, &stub.key()).await?;
                        let facts = HealthFacts::with_checks(client, view).await;
                        let ran = facts
                            .allocations()
                            .filter(|it| it.has_run())
                            .max_by_key(|it| it.create_index);
                        Launch {
                            name: redactor.redact(stub.id.rsplit('/').next().unwrap_or_default()),
                            at: facts.view.job.as_ref().and_then(|it| it.submit_time),
                            health: facts.judge(Time::now()).health,
                            alloc: ran.map(|it| it.id.clone()),
                        }
                    }
                };
            self.launches.insert(stub.id.clone(), (stub.clone(), launch.clone()));
            launches.push(launch);
        }
        Ok(JobDetails {
            versions,
            drift,
            way_back,
            checks: status.check_outputs(client, redactor).await,
            launches,
        })
    }
}

#[async_trait(?Send)]
impl Reader for JobReader {
    type Value = JobDetails;

    async fn read(&mut self) -> Result<JobDetails, Redacted> {
        let status = self.job.status()?;
        self.seen = Some(indexes(&status));
        self.details(&status).await.map_err(|it| self.job.target.failure(it))
    }

    fn interval(&self, _: Duration) -> Duration {
        INTERVAL
    }

    async fn changed(&mut self) {
        while self.job.status().ok().is_none_or(|it| Some(indexes(&it)) == self.seen) {
            if self.job.cluster.changed().await.is_err() {
                return;
            }
        }
    }
}
