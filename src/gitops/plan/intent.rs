//! The desired state that a plan is made from. A watcher's last good revision stores these types.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::api::record::Commit;
use crate::model::{
    AccessMode, DEFAULT_NAMESPACE, DeployWindow, DynamicVolume, Job, JobKey, Redactor, ResourceKey,
    Secrets, SourceOrigin, Time,
};

/// A variable's keys and values.
pub type Items = BTreeMap<String, String>;

/// What a source asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub owner: String,
    /// Where the source is, if `owner` does not say so.
    #[serde(default)]
    pub origin: Option<SourceOrigin>,
    /// The commit that the source was read at.
    pub commit: Option<Commit>,
    /// All of the source's jobs, even if the scope is one file.
    #[serde(with = "crate::model::pairs")]
    pub jobs: BTreeMap<JobKey, WantedJob>,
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
    pub scope: Scope,
    /// The one file that the user named, relative to the source's root.
    #[serde(default)]
    pub only_file: Option<String>,
    /// The namespace that the environment gives to jobs that name none.
    #[serde(default)]
    pub namespace: Option<String>,
    /// The jobs with `prune = false`, as `id` or `namespace/id`, whether or not they have a file.
    #[serde(default)]
    pub protected: Vec<String>,
    pub secrets: Secrets,
}

impl Intent {
    pub fn revision(&self) -> Option<String> {
        self.commit.as_ref().map(|commit| commit.id.clone())
    }

    pub(super) fn committed(&self) -> Option<Time> {
        self.commit.as_ref()?.committed
    }

    /// Has the redactor mask the intent's secrets. `secrets` leaves out the values of encrypted
    /// files, because it is written to disk.
    pub fn share_secrets(&self, redactor: &Redactor) {
        let items = self.variables.iter().flat_map(|it| &it.items);
        redactor.learn(|secrets| {
            secrets.extend(&self.secrets);
            let names = self.jobs.keys().flat_map(|job| [&*job.id, &*job.namespace]);
            secrets.keep_visible(names.chain([&*self.owner]));
            secrets.hide_items(items.flatten());
        });
    }

    pub fn default_namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE)
    }

    /// For a file that was skipped, whether `exclude` is the reason. Returns `None` for any other
    /// file, such as one that was deleted.
    pub(super) fn is_excluded(&self, file: &str) -> Option<bool> {
        let folders = file.match_indices('/').map(|(at, _)| &file[..at]);
        folders.chain([file]).find_map(|path| self.skipped.get(path)).copied()
    }

    pub(super) fn protects(&self, job: &JobKey) -> bool {
        let qualified = (&*job.namespace, &*job.id);
        self.protected.iter().any(|it| *it == job.id || it.split_once('/') == Some(qualified))
    }

    /// Whether the user named this file, or no file at all.
    pub fn selects(&self, file: &str) -> bool {
        self.only_file.as_ref().is_none_or(|only| only == file)
    }

    /// The jobs that look like a dropped job under a new name: they say so, or have its file or id.
    pub fn namesakes_of<'a>(
        &'a self,
        old: &'a JobKey,
        file: &'a str,
    ) -> impl Iterator<Item = (&'a JobKey, &'a WantedJob)> {
        self.jobs.iter().filter(move |(key, it)| {
            it.moved_from.as_ref().is_some_and(|it| it.job == *old)
                || it.file == file
                || key.id == old.id
        })
    }

    /// The jobs that write to a volume, and do not say that they share it. One that is new may be a dropped job
    /// under another name, in another file.
    pub fn sole_writers(&self) -> impl Iterator<Item = (&JobKey, &WantedJob, &str)> {
        self.jobs.iter().flat_map(|(key, wanted)| {
            let volumes = wanted.job.task_groups.iter().flat_map(|group| group.volumes.values());
            let sole = volumes.filter(|it| {
                !it.read_only && AccessMode::parse(&it.access_mode) != Some(AccessMode::MultiWriter)
            });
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
    /// Only the job of `only_file` is changed, and the job that it was renamed from.
    OneFile,
    /// All that the source owns is removed, or the job of `only_file`, whatever `prune` says.
    Destroy,
}

/// One job that the source asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WantedJob {
    /// The job as it is written, without defaults filled in.
    pub job: Job,
    pub file: String,
    pub spec_hash: String,
    pub prune: bool,
    pub after: Vec<JobKey>,
    pub self_heal: bool,
    /// The groups whose count is left to an autoscaler.
    pub autoscaled: Vec<String>,
    #[serde(default)]
    pub moved_from: Option<MovedFrom>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MovedFrom {
    pub job: JobKey,
    /// The hash that the renamed job's spec would have under the old name.
    pub spec_hash: String,
}

/// One variable that the source asks for, from a `secret` block.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WantedVariable {
    pub namespace: String,
    pub path: String,
    pub file: String,
    pub prune: bool,
    pub self_heal: bool,
    /// The file's contents, still encrypted.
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
