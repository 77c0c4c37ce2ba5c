//! Stores a watched source's last good revision, apart from the disposable git cache, so that a
//! watcher can start while its source is down. The file is a stored format: add fields with
//! defaults, and never rename one.
//!
//! A revision that changes only a few of many jobs goes into a second file, which leaves the other
//! jobs out. The two belong together if they have the same ID.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::revision::GoodRevision;
use crate::gitops::plan::Intent;
use crate::gitops::reconcile::Events;
use crate::gitops::reconcile::items_of;
use crate::gitops::source::Identity;
use crate::gitops::source::Source;
use crate::host::{DataDir, Durability, FormatError, from_versioned_json, write_atomically};
use crate::model::Redactor;
use crate::model::Time;

const FORMAT: u32 = 1;
/// All jobs are written again once more than one in this many has changed.
const JOBS_FOR_EACH_CHANGE: usize = 20;
const BYTES_WITH_ID: u64 = 64;

#[derive(Clone, Serialize, Deserialize)]
pub struct LastGood {
    format: u32,
    /// It is new each time that all jobs are written.
    #[serde(default)]
    id: String,
    /// The `address` in `trueup.hcl`.
    pub address: Option<String>,
    target: String,
    pub intent: Arc<Intent>,
    after_record: u64,
    /// The opposite of `GoodRevision::may_remove`.
    #[serde(default)]
    is_unconfirmed: bool,
    #[serde(default)]
    has_settings: bool,
    /// This is kept as the file's modification time, so that a poll need not rewrite the file.
    #[serde(skip)]
    read_at: Time,
}

impl LastGood {
    fn new(revision: &GoodRevision, address: Option<String>, target: String) -> Self {
        let GoodRevision { intent, read_at, after_record, may_remove, has_settings } =
            revision.clone();
        Self {
            format: FORMAT,
            id: uuid::Uuid::new_v4().to_string(),
            address,
            target,
            intent,
            after_record,
            is_unconfirmed: !may_remove,
            has_settings,
            read_at,
        }
    }

    /// Returns the revision, unless it was stored for another target. The values of its variables
    /// are not stored, so they are decrypted again if there is a key.
    pub fn revision_for(self, target: &str) -> Option<GoodRevision> {
        if self.target != target {
            return None;
        }
        let Self { mut intent, read_at, after_record, is_unconfirmed, has_settings, .. } = self;
        for variable in &mut Arc::make_mut(&mut intent).variables {
            variable.items = items_of(
                &variable.file,
                &variable.encrypted,
                variable.is_plain,
                &Redactor::default(),
            )
            .ok();
        }
        Some(GoodRevision {
            intent,
            read_at,
            after_record,
            may_remove: !is_unconfirmed,
            has_settings,
        })
    }

    /// The same revision, with only the jobs that differ from those of `whole`.
    fn changes_to(&self, whole: &Self) -> Option<Self> {
        let (new, old) = (&self.intent, &whole.intent);
        let changed = BTreeSet::from_iter(new.jobs.changed_keys(&old.jobs).into_iter().cloned());
        // The first file keeps the old jobs, so it is written again once a known secret is replaced.
        let is_small = changed.len().max(1) * JOBS_FOR_EACH_CHANGE < new.jobs.len()
            && changed.iter().all(|job| new.jobs.contains_key(job))
            && (&new.secrets, &new.variables) == (&old.secrets, &old.variables);
        is_small.then(|| Self {
            id: whole.id.clone(),
            intent: new.with_only(&changed).into(),
            ..self.clone()
        })
    }

    fn with(self, mut changes: Self) -> Self {
        let mut jobs = self.intent.jobs.clone();
        changes.intent.jobs.iter().for_each(|(key, job)| jobs.insert(key.clone(), job.clone()));
        Arc::make_mut(&mut changes.intent).jobs = jobs;
        Self { read_at: self.read_at, ..changes }
    }

    pub fn identity(&self) -> Identity {
        Identity {
            owner: self.intent.owner.clone(),
            address: self.address.clone(),
            namespace: self.intent.namespace.clone(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read the last good revision in {}: {cause}", file.display())]
pub struct LastGoodError {
    file: PathBuf,
    cause: io::Error,
}

/// The file that holds one source's last good revision.
#[derive(Clone)]
pub struct LastGoodStore {
    data_dir: DataDir,
    file: PathBuf,
}

impl LastGoodStore {
    /// `folder` is empty, or that of a source which this one lists.
    pub fn of(source: &Source, folder: &str, data_dir: DataDir) -> Self {
        let Source { location, reference, path, environment, namespace, allowed_signers, .. } =
            source;
        // The file's name must not depend on the working directory or on a token in the URL. So a
        // path is made absolute, and a URL loses its credentials.
        let identity = match location.contains(':') {
            true => source.to_string().into(),
            false => std::path::absolute(location).unwrap_or_default(),
        };
        let parts = (
            identity.to_string_lossy(),
            reference,
            path,
            environment,
            namespace,
            allowed_signers.is_some(),
        );
        let mut digest = Sha256::new_with_prefix(serde_json::to_vec(&parts).unwrap_or_default());
        digest.update(folder);
        source.only_jobs.texts().iter().for_each(|pattern| digest.update(format!("\0{pattern}")));
        let digest = digest.finalize();
        let file = data_dir.path().join(format!("last-good/{}.json", hex::encode(&digest[..16])));
        Self { data_dir, file }
    }

    /// A file that is damaged or unreadable is only a warning. A file in a newer format is an
    /// error, because going on would overwrite it.
    pub fn load(&self, events: &Events) -> Result<Option<LastGood>, LastGoodError> {
        self.read().or_else(|cause| {
            let error = LastGoodError { file: self.file.clone(), cause };
            if error.cause.kind() == io::ErrorKind::Unsupported {
                return Err(error);
            }
            events.warn(error.to_string());
            Ok(None)
        })
    }

    fn has_folder(&self) -> bool {
        self.data_dir.path().exists()
    }

    fn changes_file(&self) -> PathBuf {
        self.file.with_extension("changes.json")
    }

    fn read(&self) -> io::Result<Option<LastGood>> {
        let Some(whole) = read_file(&self.file)? else { return Ok(None) };
        Ok(Some(match read_file(&self.changes_file())? {
            Some(changes) if changes.id == whole.id => whole.with(changes),
            _ => whole,
        }))
    }

    /// Writes as little as it can, and returns the revision that is then stored with all of its jobs.
    fn save(&self, new: LastGood, whole: Option<LastGood>, is_new: bool) -> io::Result<LastGood> {
        if let Some(whole) = whole {
            if !is_new && self.touch().is_ok() {
                return Ok(whole);
            }
            if self.still_has(&whole)
                && let Some(changes) = new.changes_to(&whole)
            {
                return self.write_changes(&changes).map(|()| whole);
            }
        }
        self.write_whole(&new).map(|()| new)
    }

    /// Only the files' owner can read them, because jobs hold secrets.
    fn write_whole(&self, whole: &LastGood) -> io::Result<()> {
        self.data_dir.prepare().map_err(io::Error::other)?;
        fs::create_dir_all(self.file.parent().unwrap_or(&self.file))?;
        write_atomically(&self.file, &serde_json::to_vec(whole)?, Durability::PowerCut)?;
        match fs::remove_file(self.changes_file()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    fn write_changes(&self, changes: &LastGood) -> io::Result<()> {
        write_atomically(
            &self.changes_file(),
            &serde_json::to_vec(changes)?,
            Durability::PowerCut,
        )?;
        self.touch()
    }

    /// Another watcher of the same source may have replaced the file.
    fn still_has(&self, whole: &LastGood) -> bool {
        let start =
            File::open(&self.file).and_then(|it| io::read_to_string(it.take(BYTES_WITH_ID)));
        start.is_ok_and(|it| it.contains(&whole.id))
    }

    fn touch(&self) -> io::Result<()> {
        File::options().write(true).open(&self.file)?.set_modified(SystemTime::now())
    }
}

/// A newer format gives `ErrorKind::Unsupported`.
fn read_file(file: &Path) -> io::Result<Option<LastGood>> {
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    let stored = from_versioned_json(&bytes, FORMAT).map_err(|error| match error {
        FormatError::Newer { .. } => {
            io::Error::new(io::ErrorKind::Unsupported, "a newer trueup wrote it")
        }
        FormatError::Damaged(error) => error.into(),
    })?;
    let modified = fs::metadata(file)?.modified()?.duration_since(UNIX_EPOCH);
    let read_at = Time(0) + modified.unwrap_or_default().into();
    Ok(Some(LastGood { read_at, ..stored }))
}

/// Stores each good revision that a running watcher reads.
pub struct LastGoodWriter {
    store: LastGoodStore,
    address: Option<String>,
    target: String,
    /// What was last written with all of its jobs, unless a write has failed since.
    whole: Mutex<Option<LastGood>>,
    last_write_failed: AtomicBool,
    has_had_folder: AtomicBool,
}

impl LastGoodWriter {
    /// `address` is the one in `trueup.hcl`.
    pub fn new(store: LastGoodStore, address: Option<String>, target: &str) -> Self {
        Self {
            has_had_folder: store.has_folder().into(),
            store,
            address,
            target: target.to_owned(),
            whole: Mutex::default(),
            last_write_failed: false.into(),
        }
    }

    /// Unless `is_new`, only the time of the read has changed. Of several failures in a row, only
    /// the first gives a warning.
    pub(super) async fn save(&self, revision: &GoodRevision, is_new: bool, events: &Events) {
        let store = self.store.clone();
        let last_good = LastGood::new(revision, self.address.clone(), self.target.clone());
        let whole = self.whole.lock().take();
        let has_had_folder = self.has_had_folder.load(Ordering::Relaxed);
        let save = move || match has_had_folder && !store.has_folder() {
            // Somebody may be about to put a copy in its place.
            true => Err(io::Error::other("the data folder has been removed")),
            false => store.save(last_good, whole, is_new),
        };
        let failure = match tokio::task::spawn_blocking(save).await {
            Ok(Ok(whole)) => {
                *self.whole.lock() = Some(whole);
                self.has_had_folder.store(true, Ordering::Relaxed);
                None
            }
            saved => saved.ok().and_then(Result::err),
        };
        let has_warned = self.last_write_failed.swap(failure.is_some(), Ordering::Relaxed);
        if let Some(error) = failure.filter(|_| !has_warned) {
            events.warn(format!(
                "cannot save the last good revision, so a restart will lose it: {error}"
            ));
        }
    }
}
