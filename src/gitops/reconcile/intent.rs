//! Turns a loaded source and the user's flags into the inputs of planning.

use std::collections::BTreeSet;

use super::ReconcileError;
use crate::api::record::Commit;
use crate::gitops::plan::{Intent, Observed, PlanOptions, PruneScope, WantedJob};
use crate::gitops::source::{LoadedJob, LoadedSource, Revision, SkipReason};
use crate::model::{JobKey, Secrets, Time};

pub fn intent_of(desired: &LoadedSource) -> Intent {
    let wanted = |it: &LoadedJob| WantedJob {
        job: it.job.clone(),
        file: it.path.clone(),
        spec_hash: it.spec_hash.clone(),
        prune: it.prune,
        after: it.after.clone(),
        self_heal: it.self_heal,
        autoscaled: it.autoscaled.clone(),
    };
    let Revision { commit, dirty, author, subject, .. } = &desired.revision;
    let passed_over = desired.skipped.iter();
    Intent {
        owner: desired.owner.clone(),
        commit: commit.clone().map(|id| Commit {
            id,
            author: author.clone(),
            subject: subject.clone(),
            committed: desired.revision.committed,
            dirty: *dirty,
        }),
        jobs: desired.jobs.iter().map(|it| (it.job.key(), wanted(it))).collect(),
        skipped: passed_over
            .map(|(path, why)| (path.clone(), *why == SkipReason::Excluded))
            .collect(),
        variables: desired
            .secret_files
            .iter()
            .map(|it| crate::gitops::plan::WantedVariable {
                namespace: it.namespace.clone(),
                path: it.path.clone(),
                file: it.file.clone(),
                prune: it.prune,
                self_heal: desired.settings.self_heal != Some(false),
                encrypted: it.text.clone(),
                items: it.items.clone(),
            })
            .collect(),
        max_prune: desired.settings.max_prune,
        windows: desired.settings.windows.clone(),
        scope: if desired.is_whole_source { PruneScope::WholeSource } else { PruneScope::OneFile },
        secrets: Secrets::from_iter(desired.jobs.iter().map(|it| &it.secrets)),
    }
}

/// The guards that the user has lifted.
#[derive(Clone, Debug, Default)]
pub struct GuardOverrides {
    pub retry: Vec<String>,
    pub adopt: bool,
    pub adopt_from: Option<String>,
    pub force_prune: bool,
    pub allow_older: bool,
}

impl GuardOverrides {
    /// Without `revision`, there is no check that the commit is older than one already applied.
    pub fn options(
        &self,
        intent: &Intent,
        observed: &Observed,
        revision: Option<&Revision>,
    ) -> Result<PlanOptions, ReconcileError> {
        let owned = observed.records.values().filter(|record| record.owner == intent.owner);
        let applied: BTreeSet<_> = owned
            .filter_map(|record| Some((record.revision.as_ref()?, record.committed)))
            .collect();
        // A pipeline that is run again may have a clone without the later commit. Then the commit
        // times are compared instead.
        let is_older = |own: &Revision, (id, committed): &(&String, Option<Time>)| {
            own.is_ancestor_of(id).unwrap_or(own.committed.is_some() && own.committed < *committed)
        };
        let revision = revision.filter(|_| !self.allow_older);
        let newer = applied.iter().find(|it| revision.is_some_and(|own| is_older(own, it)));
        Ok(PlanOptions {
            retry: self.jobs_to_retry(intent)?,
            adopt: self.adopt,
            adopt_from: self.adopt_from.clone(),
            force_prune: self.force_prune,
            newer_revision: newer.map(|(id, _)| (*id).clone()),
            ..PlanOptions::default()
        })
    }

    pub fn jobs_to_retry(&self, intent: &Intent) -> Result<BTreeSet<JobKey>, ReconcileError> {
        let find = |name: &String| {
            let jobs = || intent.jobs.keys();
            let found = jobs()
                .find(|job| job.to_string() == *name)
                .or_else(|| jobs().find(|job| job.id == *name));
            found.cloned().ok_or_else(|| ReconcileError::UnknownRetry(name.clone()))
        };
        self.retry.iter().map(find).collect()
    }
}
