//! Turns a loaded source and the user's flags into the inputs of planning.

use std::collections::BTreeSet;

use super::error::Refusal;
use crate::api::record::{Commit, JobRecord};
use crate::gitops::plan::{
    History, Intent, Items, MovedFrom, PlanOptions, Scope, WantedJob, WantedVariable, WantedVolume,
};
use crate::gitops::sops;
use crate::gitops::source::{self, LoadedJob, LoadedSource, Revision, SkipReason, Source};
use crate::model::{JobKey, Redactor, Relation, Secrets, SourceOrigin};

pub fn intent_of(desired: &LoadedSource) -> Intent {
    let wanted = |it: &LoadedJob| WantedJob {
        job: it.job.clone(),
        file: it.path.clone(),
        spec_hash: it.spec_hash.clone(),
        prune: it.prune,
        after: it.after.clone(),
        self_heal: it.self_heal,
        autoscaled: it.autoscaled.clone(),
        moved_from: it
            .moved_from
            .clone()
            .map(|source::MovedFrom { job, spec_hash }| MovedFrom { job, spec_hash }),
    };
    let Revision { commit, dirty, author, subject, .. } = &desired.revision;
    let passed_over = desired.skipped.iter();
    Intent {
        owner: desired.owner.clone(),
        origin: desired.origin.clone(),
        unread: desired
            .skipped
            .iter()
            .find(|(_, why)| why.is_unread())
            .map(|(path, _)| path.clone()),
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
            .map(|it| WantedVariable {
                namespace: it.namespace.clone(),
                path: it.path.clone(),
                file: it.file.clone(),
                prune: it.prune,
                self_heal: desired.settings.self_heal != Some(false),
                encrypted: it.text.clone(),
                items: it.items.clone(),
            })
            .collect(),
        volumes: desired
            .volumes
            .iter()
            .map(|it| WantedVolume {
                volume: it.volume.clone(),
                file: it.file.clone(),
                self_heal: desired.settings.self_heal != Some(false),
            })
            .collect(),
        max_prune: desired.settings.max_prune,
        windows: desired.settings.windows.clone(),
        scope: if desired.only_file.is_some() { Scope::OneFile } else { Scope::WholeSource },
        only_file: desired.only_file.clone(),
        namespace: desired.namespace.clone(),
        protected: desired.settings.protected_jobs(),
        secrets: Secrets::from_iter(desired.jobs.iter().map(|it| &it.secrets)),
    }
}

/// Reads the source as it is now, or else at the record's commit, and returns it if it has the very spec
/// that the record is about. It blocks while it reads.
pub fn intent_with_spec_of(source: &Source, record: &JobRecord) -> Option<Intent> {
    let references = std::iter::once(None).chain(record.attempt.revision.clone().map(Some));
    let mut intents = references.filter_map(|reference| {
        Some(intent_of(&Source { reference, ..source.clone() }.load().ok()?))
    });
    intents.find(|it| {
        it.jobs.get(&record.job).is_some_and(|job| job.spec_hash == record.attempt.spec_hash)
    })
}

impl History for Revision {
    fn relation_to(&self, other: &str) -> Relation {
        Revision::relation_to(self, other)
    }

    fn not_contained(&self, commits: Vec<String>) -> Vec<String> {
        Revision::not_contained(self, commits)
    }

    fn has_any(&self, commits: &[&str]) -> Option<bool> {
        Revision::has_any(self, commits)
    }

    fn has_source_at(&self, other: &SourceOrigin, name: &str) -> bool {
        Revision::has_source_at(self, other, name)
    }
}

/// A stored plan or revision holds only the encrypted file. Its values are masked from now on.
pub fn decrypt(file: &str, encrypted: &str, redactor: &Redactor) -> Result<Items, sops::Error> {
    let items = sops::decrypt(file, encrypted, &sops::Keys::from_environment())?.into_items();
    redactor.learn(|secrets| secrets.hide_items(&items));
    Ok(items)
}

/// The guards that the user has lifted.
#[derive(Clone, Debug, Default)]
pub struct GuardOverrides {
    pub retry: Vec<String>,
    pub adopt: bool,
    pub adopt_from: Option<String>,
    pub force_prune: bool,
    pub allow_older: bool,
    pub ignore_windows: bool,
}

impl GuardOverrides {
    pub fn options(&self, intent: &Intent) -> Result<PlanOptions, Refusal> {
        let find = |name: &String| {
            let selected = intent.jobs.iter().filter(|(_, it)| intent.selects(&it.file));
            let jobs = || selected.clone().map(|(job, _)| job);
            let found = jobs()
                .find(|job| job.to_string() == *name)
                .or_else(|| jobs().find(|job| job.id == *name));
            found.cloned().ok_or_else(|| Refusal::UnknownRetry(name.clone()))
        };
        let is_variable = |name: &&String| intent.variables.iter().any(|it| it.path == **name);
        let jobs = self.retry.iter().filter(|it| !is_variable(it) || find(it).is_ok());
        Ok(PlanOptions {
            retry: jobs.map(find).collect::<Result<BTreeSet<JobKey>, _>>()?,
            retry_variables: self.retry.iter().filter(is_variable).cloned().collect(),
            adopt: self.adopt,
            adopt_from: self.adopt_from.clone(),
            force_prune: self.force_prune,
            allow_older: self.allow_older,
            ignore_windows: self.ignore_windows,
            ..PlanOptions::default()
        })
    }
}
