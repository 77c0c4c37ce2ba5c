//! Turns a loaded source and the user's flags into the inputs of planning.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::error::Refusal;
use crate::api::record::{Commit, JobRecord};
use crate::gitops::plan::WantedObject;
use crate::gitops::plan::{
    History, Intent, Items, MovedFrom, PlanOptions, Scope, WantedJob, WantedVariable, WantedVolume,
};
use crate::gitops::sops;
use crate::gitops::source::{self, LoadedJob, LoadedSource, Revision, SkipReason, Source};
use crate::model::{JobKey, Redactor, Relation, Secrets, SharedMap, SourceOrigin};

pub fn intent_of(desired: &LoadedSource) -> Intent {
    IntentCache::default().intent_of(desired)
}

/// Makes the intent for each read of one source. They share the jobs that have not changed.
#[derive(Default)]
pub struct IntentCache {
    loaded: Arc<[Arc<LoadedJob>]>,
    pub jobs: SharedMap<JobKey, WantedJob>,
    /// Those of the jobs.
    secrets: Secrets,
}

impl IntentCache {
    pub fn intent_of(&mut self, desired: &LoadedSource) -> Intent {
        let earlier = std::mem::replace(&mut self.loaded, desired.jobs.clone());
        let pairs = earlier.iter().zip(desired.jobs.iter());
        let replaced = Vec::from_iter(pairs.filter(|(old, new)| !Arc::ptr_eq(old, new)));
        if earlier.len() == desired.jobs.len()
            && replaced
                .iter()
                .all(|(old, new)| old.job.key() == new.job.key() && old.secrets == new.secrets)
        {
            for (key, job) in replaced.into_iter().map(|(_, new)| (new.job.key(), wanted(new))) {
                if self.jobs.get(&key) != Some(&job) {
                    self.jobs.insert(key, job);
                }
            }
        } else {
            self.jobs = desired.jobs.iter().map(|it| (it.job.key(), wanted(it))).collect();
            self.secrets = desired.jobs.iter().map(|it| &it.secrets).collect();
        }
        intent_with(desired, self.jobs.clone(), &self.secrets)
    }
}

fn wanted(it: &LoadedJob) -> WantedJob {
    WantedJob {
        job: it.job.clone(),
        file: it.path.clone(),
        is_instance: it.is_instance,
        source: Some(it.source.clone()),
        spec_hash: it.spec_hash.clone(),
        prune: it.prune,
        after: it.after.clone(),
        self_heal: it.self_heal,
        autoscaled: it.autoscaled.clone(),
        moved_from: it
            .moved_from
            .clone()
            .map(|source::MovedFrom { job, spec_hash }| MovedFrom { job, spec_hash }),
    }
}

fn intent_with(
    desired: &LoadedSource,
    jobs: SharedMap<JobKey, WantedJob>,
    of_jobs: &Secrets,
) -> Intent {
    let Revision { commit, dirty, author, subject, .. } = &desired.revision;
    let passed_over = desired.skipped.iter();
    let mut of_objects = Secrets::default();
    of_objects.hide_in_messages(
        desired.objects.iter().flat_map(|it| it.spec.secret_settings().into_values()),
    );
    Intent {
        owner: desired.owner.clone(),
        name: desired.name().to_owned(),
        preview: desired.settings.preview.clone(),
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
        jobs,
        skipped: passed_over
            .map(|(path, why)| {
                (path.clone(), matches!(why, SkipReason::Excluded | SkipReason::OtherSource))
            })
            .collect(),
        variables: desired
            .variables
            .iter()
            .map(|it| WantedVariable {
                namespace: it.namespace.clone(),
                path: it.path.clone(),
                file: it.file.clone(),
                prune: it.prune,
                self_heal: desired.settings.self_heal != Some(false),
                is_plain: it.is_plain,
                encrypted: it.text.clone(),
                items: it.items.clone(),
            })
            .collect(),
        volumes: desired
            .volumes
            .iter()
            .map(|it| WantedVolume {
                volume: it.spec.clone(),
                file: it.file.clone(),
                self_heal: desired.settings.self_heal != Some(false),
            })
            .collect(),
        objects: desired
            .objects
            .iter()
            .map(|it| WantedObject {
                object: it.spec.clone(),
                file: it.file.clone(),
                prune: it.prune,
                self_heal: desired.settings.self_heal != Some(false),
            })
            .collect(),
        max_prune: desired.settings.max_prune,
        windows: desired.settings.windows.clone(),
        scope: if desired.is_whole() { Scope::WholeSource } else { Scope::SomeJobs },
        only_file: desired.only_file.clone(),
        only_jobs: desired.only_jobs.clone(),
        excluded_instances: desired.excluded_instances.clone(),
        list: desired.list.clone(),
        siblings: desired.siblings.clone(),
        names_its_namespace: desired.settings.names_its_namespace(),
        namespace: desired.settings.namespace.clone(),
        protected: desired.settings.protected_jobs(),
        secrets: Secrets::from_iter([of_jobs, &of_objects])
            .with_not_sensitive(&desired.settings.not_sensitive),
    }
}

/// Reads the source as it is now, or else at the record's commit, and returns it if it has the very spec
/// that the record is about. It blocks while it reads.
pub fn intent_with_spec_of(source: &Source, record: &JobRecord) -> Option<Intent> {
    let references = std::iter::once(None).chain(record.attempt.revision.clone().map(Some));
    let members = references
        .flat_map(|reference| Source { reference, ..source.clone() }.load_all())
        .flat_map(|it| it.members);
    let mut intents = members.filter_map(|it| Some(intent_of(&it.loaded.ok()?)));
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

/// A stored plan or revision holds only the variable's text. A secret's values are masked from now on.
pub fn items_of(
    file: &str,
    text: &str,
    is_plain: bool,
    redactor: &Redactor,
) -> Result<Items, sops::Error> {
    if is_plain {
        return Ok(serde_json::from_str(text).unwrap_or_default());
    }
    let items = sops::decrypt(file, text, &sops::Keys::from_environment())?.into_items();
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
            let selected = intent.jobs.iter().filter(|(job, it)| intent.selects(job, &it.file));
            let jobs = || selected.clone().map(|(job, _)| job);
            let found = jobs()
                .find(|job| job.to_string() == *name)
                .or_else(|| jobs().find(|job| job.id == *name));
            found.cloned().ok_or_else(|| Refusal::UnknownRetry(name.clone()))
        };
        let is_variable = |name: &&String| intent.variables.iter().any(|it| it.path == **name);
        let is_elsewhere = |name: &&String| is_variable(name) || intent.siblings.has_name(name);
        let jobs = self.retry.iter().filter(|it| !is_elsewhere(it) || find(it).is_ok());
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
