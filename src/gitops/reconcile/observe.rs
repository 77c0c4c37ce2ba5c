//! Reads as much of a cluster as a plan needs. Jobs that are in sync cost no request of their own.

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures_util::future::try_join_all;

use super::ReconcileError;
use crate::api::client::{Answer, Client, ClientError};
use crate::api::record::{Record, Standing};
use crate::api::{JobPreview, JobStub, PreviewRequest};
use crate::gitops::plan::{self, Action, Detail, Fit, Intent, Observed, Plan};
use crate::model::{JobKey, JobKind, Variable, explain_shortfalls};

/// Where a cluster's state is read from: its API, or a stopped agent's data folder.
#[async_trait]
pub trait Lookout: Send + Sync {
    async fn jobs(&self) -> Answer<Vec<JobStub>>;
    /// The variables that hold records. Their items may be left out.
    async fn records(&self, want_items: bool) -> Answer<Vec<Variable>>;
    /// In every namespace, perhaps without their items.
    async fn variables_under(&self, prefix: &str) -> Answer<Vec<Variable>>;
    async fn stands_in_for_consul(&self) -> bool;
    async fn items_of(&self, variable: &Variable) -> Answer<Option<Variable>>;
    /// Its deployments may be left out unless they are wanted.
    async fn detail(&self, job: &JobKey, wants_deployments: bool) -> Answer<Option<Detail>>;
    /// Empty where nothing is known of what runs.
    async fn nodes_without(&self, _system_job: &JobKey) -> Answer<Vec<String>> {
        Ok(Vec::new())
    }
    /// Fails if the listings leave this namespace out, which would make it look empty.
    async fn check_sight(&self, _namespace: &str) -> Answer<()> {
        Ok(())
    }
    async fn preview(&self, request: PreviewRequest) -> Answer<Vec<JobPreview>>;
}

#[async_trait]
impl Lookout for Client {
    async fn jobs(&self) -> Answer<Vec<JobStub>> {
        Client::jobs(self).await
    }

    async fn records(&self, want_items: bool) -> Answer<Vec<Variable>> {
        self.variables(Record::PATH_PREFIX, want_items).await
    }

    async fn variables_under(&self, prefix: &str) -> Answer<Vec<Variable>> {
        self.variables(prefix, false).await
    }

    async fn stands_in_for_consul(&self) -> bool {
        Client::stands_in_for_consul(self).await
    }

    async fn items_of(&self, variable: &Variable) -> Answer<Option<Variable>> {
        self.variable(variable).await
    }

    async fn nodes_without(&self, system_job: &JobKey) -> Answer<Vec<String>> {
        super::absences::nodes_without(self, system_job).await
    }

    async fn check_sight(&self, namespace: &str) -> Answer<()> {
        self.check_sight_of_jobs(namespace).await?;
        self.check_sight_of_variables(namespace, Record::PATH_PREFIX).await
    }

    async fn detail(&self, key: &JobKey, wants_deployments: bool) -> Answer<Option<Detail>> {
        // The job is read first. If it has been reverted, the deployments then show the failure
        // that caused it, and the revert is not taken for drift.
        let Some(job) = self.job(key).await? else { return Ok(None) };
        let deployments = if wants_deployments { self.deployments(key).await? } else { Vec::new() };
        Ok(Some(Detail { job, deployments }))
    }

    async fn preview(&self, request: PreviewRequest) -> Answer<Vec<JobPreview>> {
        if let Some(together) = Client::preview(self, &request).await? {
            return Ok(together);
        }
        let alone = request.register.iter().map(|job| async {
            let (shortfalls, rejection) = match self.plan(job).await {
                Ok(reply) => (reply.shortfalls, None),
                Err(ClientError::Rejected(why)) => (Default::default(), Some(why)),
                Err(error) => return Err(error),
            };
            Ok(JobPreview { job: job.key(), shortfalls, rejection })
        });
        try_join_all(alone).await
    }
}

/// Remembers records between passes, and reads again only those that have changed.
#[derive(Default)]
pub struct Observer {
    known: BTreeMap<(String, String), Record>,
}

impl Observer {
    pub async fn observe(
        &mut self,
        lookout: &dyn Lookout,
        intent: &Intent,
    ) -> Result<Observed, ReconcileError> {
        // Records first: a job that is registered in between then looks newer than its record,
        // which is checked, rather than missing, which would be acted on.
        let records = self.records(lookout).await?;
        let keys = intent.jobs.keys().chain(records.keys());
        let namespaces = std::collections::BTreeSet::from_iter(keys.map(|key| &*key.namespace));
        try_join_all(namespaces.into_iter().map(|name| lookout.check_sight(name))).await?;
        let jobs = lookout.jobs().await?.into_iter().map(|stub| (stub.key(), stub)).collect();
        let variables = super::variables::observe(lookout, intent).await?;
        let mut observed = Observed { jobs, records, variables, details: BTreeMap::new() };
        let open: Vec<JobKey> = plan::needs_detail(intent, &observed).cloned().collect();
        let is_unsettled =
            |key| observed.records.get(key).is_some_and(|it| it.standing != Standing::Succeeded);
        let details =
            try_join_all(open.iter().map(|key| lookout.detail(key, is_unsettled(key)))).await?;
        for (key, detail) in open.into_iter().zip(details) {
            match (detail, observed.jobs.get_mut(&key)) {
                (Some(detail), Some(stub)) => {
                    // The plan compares with this version, so this is the one that it may replace.
                    (stub.job_modify_index, stub.stop) =
                        (detail.job.job_modify_index(), detail.job.is_stopped());
                    observed.details.insert(key, detail);
                }
                _ => drop(observed.jobs.remove(&key)),
            }
        }
        Ok(observed)
    }

    async fn records(
        &mut self,
        lookout: &dyn Lookout,
    ) -> Result<BTreeMap<JobKey, Record>, ReconcileError> {
        let listed = lookout.records(self.known.is_empty()).await?;
        let known = &self.known;
        let read = listed.into_iter().map(|variable| async move {
            let place = (variable.namespace.clone(), variable.path.clone());
            let record =
                match known.get(&place).filter(|record| record.index == variable.modify_index) {
                    Some(record) => Some(record.clone()),
                    None if !variable.items.is_empty() => Some(Record::from_variable(&variable)?),
                    None => lookout
                        .items_of(&variable)
                        .await?
                        .as_ref()
                        .map(Record::from_variable)
                        .transpose()?,
                };
            Ok::<_, ReconcileError>(record.map(|record| (place, record)))
        });
        self.known = try_join_all(read).await?.into_iter().flatten().collect();
        Ok(self.known.values().map(|record| (record.job.clone(), record.clone())).collect())
    }

    async fn warn_of_absences(
        lookout: &dyn Lookout,
        intent: &Intent,
        plan: &mut Plan,
    ) -> Answer<()> {
        let system_jobs = intent.jobs.iter().filter(|(_, it)| it.job.kind() == JobKind::System);
        let is_unchanged = |job: &&JobKey| {
            plan.steps.iter().all(|step| step.job != **job || step.is_bookkeeping())
        };
        let jobs: Vec<_> = system_jobs.map(|(job, _)| job).filter(is_unchanged).collect();
        let absences = try_join_all(jobs.iter().map(|job| lookout.nodes_without(job))).await?;
        for (job, nodes) in jobs.iter().zip(absences).filter(|(_, nodes)| !nodes.is_empty()) {
            plan.warnings.push(format!(
                "{job} is unchanged, but its allocation is missing on {}",
                nodes.join(", ")
            ));
        }
        Ok(())
    }

    /// Asks the target's own scheduler whether the plan's changes fit.
    pub async fn check_fit(
        lookout: &dyn Lookout,
        intent: &Intent,
        plan: &mut Plan,
    ) -> Result<(), ReconcileError> {
        super::consul_note::add_to(plan, lookout).await;
        Self::warn_of_absences(lookout, intent, plan).await?;
        let request = PreviewRequest {
            register: plan
                .unhindered()
                .filter(|it| it.submits())
                .filter_map(|it| it.spec.clone())
                .collect(),
            remove: plan
                .unhindered()
                .filter(|it| it.action == Action::Remove)
                .map(|it| it.job.clone())
                .collect(),
        };
        if request.register.is_empty() {
            return Ok(());
        }
        let previews = lookout.preview(request).await?;
        let mut previews: BTreeMap<_, _> =
            previews.into_iter().map(|it| (it.job.clone(), it)).collect();
        for step in &mut plan.steps {
            let (Some(preview), Some(spec)) = (previews.remove(&step.job), &step.spec) else {
                continue;
            };
            if let Some(why) = preview.rejection {
                return Err(ReconcileError::Rejected {
                    job: preview.job,
                    why: intent.secrets.scrub(&why),
                });
            }
            step.fit = match explain_shortfalls(&preview.shortfalls, spec.task_groups.len()) {
                _ if spec.is_launcher() => Fit::NotAsked,
                why if why.is_empty() => Fit::Fits,
                why => Fit::Lacking(intent.secrets.scrub(&why)),
            };
        }
        Ok(())
    }
}
