//! Reads as much of a cluster as a plan needs. Jobs that are in sync cost no request of their own.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;

use super::{ClusterReader, ReconcileError};
use crate::api::PreviewRequest;
use crate::api::client::ClientResult;
use crate::api::record::{JobPhase, JobRecord};
use crate::gitops::plan::{self, Action, Fit, Intent, Observed, Plan};
use crate::model::{JobKey, JobKind, explain_placement_failures};

/// Remembers records between passes, and reads again only those that have changed.
#[derive(Default)]
pub struct Observer {
    known: BTreeMap<(String, String), JobRecord>,
}

impl Observer {
    pub async fn observe(
        &mut self,
        reader: &dyn ClusterReader,
        intent: &Intent,
    ) -> Result<Observed, ReconcileError> {
        // Records are read before jobs. A job that is registered in between then looks newer than
        // its record, which is checked, rather than missing, which would be acted on.
        let records = self.records(reader).await?;
        let keys = intent.jobs.keys().chain(records.keys());
        let namespaces = std::collections::BTreeSet::from_iter(keys.map(|key| &*key.namespace));
        try_join_all(namespaces.into_iter().map(|name| reader.check_visibility(name))).await?;
        let jobs = reader.jobs().await?.into_iter().map(|stub| (stub.key(), stub)).collect();
        let variables = super::variables::observe(reader, intent).await?;
        let mut observed = Observed { jobs, records, variables, details: BTreeMap::new() };
        let open: Vec<JobKey> = plan::needs_detail(intent, &observed).cloned().collect();
        let is_unsettled =
            |key| observed.records.get(key).is_some_and(|it| it.phase != JobPhase::Succeeded);
        let details =
            try_join_all(open.iter().map(|key| reader.detail(key, is_unsettled(key)))).await?;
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
        reader: &dyn ClusterReader,
    ) -> Result<BTreeMap<JobKey, JobRecord>, ReconcileError> {
        let listed = reader.records(self.known.is_empty()).await?;
        let known = &self.known;
        let read = listed.into_iter().map(|variable| async move {
            let key = (variable.namespace.clone(), variable.path.clone());
            let record = match known
                .get(&key)
                .filter(|record| record.index == variable.modify_index)
            {
                Some(record) => Some(record.clone()),
                None if !variable.items.is_empty() => Some(JobRecord::from_variable(&variable)?),
                None => reader
                    .with_items(&variable)
                    .await?
                    .as_ref()
                    .map(JobRecord::from_variable)
                    .transpose()?,
            };
            Ok::<_, ReconcileError>(record.map(|record| (key, record)))
        });
        self.known = try_join_all(read).await?.into_iter().flatten().collect();
        Ok(self.known.values().map(|record| (record.job.clone(), record.clone())).collect())
    }

    async fn warn_of_missing_allocations(
        reader: &dyn ClusterReader,
        intent: &Intent,
        plan: &mut Plan,
    ) -> ClientResult<()> {
        let system_jobs = intent.jobs.iter().filter(|(_, it)| it.job.kind() == JobKind::System);
        let is_unchanged = |job: &&JobKey| {
            plan.steps.iter().all(|step| step.job != **job || step.is_bookkeeping())
        };
        let jobs: Vec<_> = system_jobs.map(|(job, _)| job).filter(is_unchanged).collect();
        let missing_allocations =
            try_join_all(jobs.iter().map(|job| reader.nodes_missing(job))).await?;
        for (job, nodes) in
            jobs.iter().zip(missing_allocations).filter(|(_, nodes)| !nodes.is_empty())
        {
            plan.warnings.push(format!(
                "{job} is unchanged, but its allocation is missing on {}",
                nodes.join(", ")
            ));
        }
        Ok(())
    }

    /// Asks the target's own scheduler whether the plan's changes fit.
    pub async fn check_fit(
        reader: &dyn ClusterReader,
        intent: &Intent,
        plan: &mut Plan,
    ) -> Result<(), ReconcileError> {
        super::consul_note::add_to(plan, reader).await;
        Self::warn_of_missing_allocations(reader, intent, plan).await?;
        let request = PreviewRequest {
            register: plan
                .unblocked()
                .filter(|it| it.submits())
                .filter_map(|it| it.spec.clone())
                .collect(),
            remove: plan
                .unblocked()
                .filter(|it| it.action == Action::Remove)
                .map(|it| it.job.clone())
                .collect(),
        };
        if request.register.is_empty() {
            return Ok(());
        }
        let previews = reader.preview(request).await?;
        let mut previews: BTreeMap<_, _> =
            previews.into_iter().map(|it| (it.job.clone(), it)).collect();
        for step in &mut plan.steps {
            let (Some(preview), Some(spec)) = (previews.remove(&step.job), &step.spec) else {
                continue;
            };
            if let Some(why) = preview.rejection {
                return Err(ReconcileError::Rejected {
                    job: preview.job,
                    why: intent.secrets.redact(&why),
                });
            }
            step.fit = match explain_placement_failures(
                &preview.placement_failures,
                spec.task_groups.len(),
            ) {
                _ if spec.is_launcher() => Fit::NotChecked,
                why if why.is_empty() => Fit::Fits,
                why => Fit::Unplaceable(intent.secrets.redact(&why)),
            };
        }
        Ok(())
    }
}
