//! The desired state that a plan is made from. A watcher's last good revision stores these types.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::api::record::Commit;
use crate::api::record::Policy;
use crate::model::{ClusterObject, JobPatterns, JobSource, Siblings, SourceList};
use crate::model::{
    DEFAULT_NAMESPACE, DeployWindow, DynamicVolume, Job, JobKey, Preview, Redactor, ResourceKey,
    Secrets, SharedMap, SourceOrigin, Time,
};

/// A variable's keys and values.
pub type Items = BTreeMap<String, String>;

/// What a source asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub owner: String,
    /// The owner without the environment. It is empty if the pass is not to look for previews.
    #[serde(default)]
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<Preview>,
    /// Where the source is, if `owner` does not say so.
    #[serde(default)]
    pub origin: Option<SourceOrigin>,
    /// The commit that the source was read at.
    pub commit: Option<Commit>,
    /// All of the source's jobs, even if the scope is one file.
    pub jobs: SharedMap<JobKey, WantedJob>,
    /// The files and folders that exist but gave no job. The flag says whether `exclude` is the
    /// reason.
    #[serde(rename = "passed_over")]
    pub skipped: BTreeMap<String, bool>,
    /// A linked folder or a submodule that was not read. Any job may have moved there.
    #[serde(default)]
    pub unread: Option<String>,
    pub max_prune: usize,
    pub windows: Vec<DeployWindow>,
    #[serde(default)]
    pub variables: Vec<WantedVariable>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<WantedVolume>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<WantedObject>,
    pub scope: Scope,
    /// The one file that the user named, relative to the source's root.
    #[serde(default)]
    pub only_file: Option<String>,
    #[serde(default)]
    pub only_jobs: JobPatterns,
    /// The labels of the instances whose file is excluded.
    #[serde(default)]
    pub excluded_instances: BTreeSet<String>,
    /// It is set if the source lists others.
    #[serde(default)]
    pub list: Option<SourceList>,
    #[serde(default)]
    pub siblings: Arc<Siblings>,
    /// `trueup.hcl` gives the namespace, and not a variable.
    #[serde(default)]
    pub names_its_namespace: bool,
    /// The namespace that the environment gives to jobs that name none.
    #[serde(default)]
    pub namespace: Option<String>,
    /// The jobs with `prune = false`, as `id` or `namespace/id`, whether or not they have a file.
    #[serde(default)]
    pub protected: Vec<String>,
    pub secrets: Secrets,
}

impl Intent {
    /// Asks for the removal of all that one owner has in a preview.
    pub fn to_destroy_in(preview: &Preview, owner: &str) -> Self {
        let (scope, preview) = (Scope::Destroy, Some(preview.clone()));
        Self { owner: owner.to_owned(), scope, preview, ..Self::default() }
    }

    pub fn revision(&self) -> Option<String> {
        self.commit.as_ref().map(|commit| commit.id.clone())
    }

    pub(super) fn committed(&self) -> Option<Time> {
        self.commit.as_ref()?.committed
    }

    /// Has the redactor mask the intent's secrets. `secrets` leaves out the values of encrypted
    /// files, because it is written to disk.
    pub fn share_secrets(&self, redactor: &Redactor) {
        self.share_secrets_since(&SharedMap::default(), redactor);
    }

    /// The same for a redactor that has had the secrets of an intent with the jobs `earlier`.
    pub fn share_secrets_since(&self, earlier: &SharedMap<JobKey, WantedJob>, redactor: &Redactor) {
        let items = self.variables.iter().filter(|it| !it.is_plain).flat_map(|it| &it.items);
        let jobs = self.jobs.changed_keys(earlier);
        redactor.learn(|secrets| {
            secrets.extend(&self.secrets);
            let names = jobs.into_iter().flat_map(|job| [&*job.id, &*job.namespace]);
            secrets.keep_visible(names.chain([&*self.owner]));
            secrets.hide_items(items.flatten());
        });
    }

    /// A copy that lacks all jobs but these.
    pub fn with_only(&self, jobs: &BTreeSet<JobKey>) -> Self {
        Self { jobs: self.jobs.only(jobs), ..self.clone() }
    }

    pub fn default_namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE)
    }

    /// For a job whose file was skipped, whether `exclude` is the reason. Returns `None` for any other
    /// job, such as one whose file or block was deleted.
    pub(super) fn is_excluded(
        &self,
        job: &JobKey,
        Policy { file, is_instance, .. }: &Policy,
    ) -> Option<bool> {
        if *is_instance {
            let labels = job.labels();
            return labels.iter().any(|it| self.excluded_instances.contains(it)).then_some(true);
        }
        let folders = file.match_indices('/').map(|(at, _)| &file[..at]);
        let has_become_instances =
            || self.jobs.values().any(|it| it.is_instance && it.file == *file);
        folders
            .chain([&**file])
            .find_map(|path| self.skipped.get(path))
            .copied()
            .filter(|is_excluded| *is_excluded || !has_become_instances())
    }

    pub(super) fn protects(&self, job: &JobKey) -> bool {
        let qualified = (&*job.namespace, &*job.id);
        self.protected.iter().any(|it| *it == job.id || it.split_once('/') == Some(qualified))
    }

    /// Whether the user has named this job, by its file or by `--job`, or has named nothing.
    pub fn selects(&self, job: &JobKey, file: &str) -> bool {
        self.only_file.as_ref().is_none_or(|only| only == file) && self.only_jobs.selects(job)
    }

    pub fn is_narrowed(&self) -> bool {
        self.only_file.is_some() || !self.only_jobs.is_empty()
    }

    /// All that the source asks for.
    pub fn resources(&self) -> impl Iterator<Item = ResourceKey> {
        self.jobs.keys().map(ResourceKey::from).chain(self.resources_besides_jobs())
    }

    /// The namespace of each of those, at least once.
    pub fn namespaces(&self) -> impl Iterator<Item = String> {
        self.jobs.namespaces().cloned().chain(self.resources_besides_jobs().map(|it| it.namespace))
    }

    fn resources_besides_jobs(&self) -> impl Iterator<Item = ResourceKey> {
        (self.variables.iter().map(WantedVariable::key))
            .chain(self.volumes.iter().map(|it| it.volume.key()))
            .chain(self.objects.iter().map(|it| it.object.key.clone()))
    }

    /// The jobs that look like a dropped job under a new name: they say so, or have its file or id.
    pub fn namesakes_of<'a>(
        &'a self,
        old: &'a JobKey,
        file: &'a str,
    ) -> impl Iterator<Item = (&'a JobKey, &'a WantedJob)> {
        self.jobs.iter().filter(move |(key, it)| {
            it.moved_from.as_ref().is_some_and(|it| it.job == *old)
                || it.is_alone_in(file)
                || key.id == old.id
        })
    }

    /// The jobs that write to a volume, and do not say that they share it. One that is new may be a dropped job
    /// under another name, in another file.
    pub fn sole_writers(&self) -> impl Iterator<Item = (&JobKey, &WantedJob, &str)> {
        self.jobs.iter().flat_map(|(key, wanted)| {
            let volumes = wanted.job.task_groups.iter().flat_map(|group| group.volumes.values());
            let sole = volumes.filter(|it| it.is_sole_writer());
            sole.map(move |it| (key, wanted, &*it.source))
        })
    }

    /// The job whose `moved_from` names `old`.
    pub fn renamed_from(&self, old: &JobKey) -> Option<(&JobKey, &WantedJob)> {
        self.jobs.iter().find(|(_, it)| it.moved_from.as_ref().is_some_and(|it| it.job == *old))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    #[default]
    WholeSource,
    /// Only the jobs of `only_file` and `only_jobs` are changed, and those that they were renamed from.
    #[serde(rename = "OneFile")]
    SomeJobs,
    /// All that the source owns is removed, or only those jobs, whatever `prune` says.
    Destroy,
}

/// One job that the source asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WantedJob {
    /// The job as it is written, without defaults filled in.
    pub job: Arc<Job>,
    pub file: String,
    /// A block of `trueup.hcl` makes it, so its file may have other jobs too.
    #[serde(default)]
    pub is_instance: bool,
    /// Its secrets are not masked yet.
    #[serde(default)]
    pub source: Option<Arc<JobSource>>,
    pub spec_hash: String,
    pub prune: bool,
    pub after: Vec<JobKey>,
    pub self_heal: bool,
    /// The groups whose count is left to an autoscaler.
    pub autoscaled: Vec<String>,
    #[serde(default)]
    pub moved_from: Option<MovedFrom>,
}

impl WantedJob {
    pub fn is_alone_in(&self, file: &str) -> bool {
        self.file == file && !self.is_instance
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MovedFrom {
    pub job: JobKey,
    /// The hash that the renamed job's spec would have under the old name.
    pub spec_hash: String,
}

/// One variable that the source asks for, from a `secret` or a `variable` block.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WantedVariable {
    pub namespace: String,
    pub path: String,
    pub file: String,
    pub prune: bool,
    pub self_heal: bool,
    #[serde(default)]
    pub is_plain: bool,
    /// A secret's file, still encrypted, or the items of a plain variable as JSON.
    pub encrypted: String,
    /// The decrypted items, or `None` if this machine has no key. They are never stored.
    #[serde(skip)]
    pub items: Option<Items>,
}

impl std::fmt::Debug for WantedVariable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{} from {}", self.namespace, self.path, self.file)
    }
}

impl WantedVariable {
    pub fn key(&self) -> ResourceKey {
        ResourceKey::variable(&self.namespace, &self.path)
    }

    pub fn file_hash(&self) -> String {
        hex::encode(Sha256::digest(&self.encrypted))
    }
}

/// One dynamic host volume that the source asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WantedVolume {
    pub volume: DynamicVolume,
    pub file: String,
    pub self_heal: bool,
}

impl WantedVolume {
    pub fn hash(&self) -> String {
        hex::encode(Sha256::digest(serde_json::to_vec(&self.volume.settings()).unwrap_or_default()))
    }
}

/// One namespace, node pool, ACL policy or CSI volume that the source asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WantedObject {
    pub object: ClusterObject,
    pub file: String,
    pub prune: bool,
    pub self_heal: bool,
}

impl WantedObject {
    pub fn hash(&self) -> String {
        let settings = [self.object.settings(), self.object.secret_settings()];
        hex::encode(Sha256::digest(serde_json::to_vec(&settings).unwrap_or_default()))
    }
}
