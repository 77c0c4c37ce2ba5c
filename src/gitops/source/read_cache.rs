//! What a watcher keeps from one read of its source to the next, so that a commit costs it only the
//! evaluation of the jobs that it changes. A kept job is used only if all that it was made from is
//! the same.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use git2::Oid;
use parking_lot::Mutex;

use crate::spec::jobspec::{
    FileError, Files, JobFile, JobFileContent, JobInputs, SourceFile, VariableValues,
};

#[derive(Default)]
pub struct ReadCache {
    blobs: Kept<Oid, [u8]>,
    jobs: Kept<JobName, KeptJob>,
}

/// The file's name, the ID that it gets, and whether it was read with the common values alone.
type JobName = (String, Option<String>, bool);

/// Each value has a flag that says whether the current read has used it.
struct Kept<K, V: ?Sized>(Mutex<HashMap<K, (Arc<V>, bool)>>);

impl<K, V: ?Sized> Default for Kept<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: ?Sized> Kept<K, V> {
    fn get(&self, key: &K) -> Option<Arc<V>> {
        self.0.lock().get_mut(key).map(|(value, is_used)| {
            *is_used = true;
            value.clone()
        })
    }

    fn insert(&self, key: K, value: Arc<V>) {
        self.0.lock().insert(key, (value, true));
    }

    fn drop_unused(&self) {
        self.0.lock().retain(|_, (_, is_used)| std::mem::take(is_used));
    }
}

struct KeptJob {
    file: JobFile,
    text: Arc<SourceFile>,
    values: VariableValues,
    sensitive: Vec<String>,
    not_sensitive: Vec<String>,
    namespace: Option<String>,
    preview: Option<String>,
    reads: Vec<FileRead>,
}

/// A path as the job wrote it, and what reading it gave.
type FileRead = (String, Result<Vec<u8>, FileError>);

impl KeptJob {
    fn is_made_from(&self, text: &SourceFile, inputs: JobInputs) -> bool {
        // The ID is in its name, and a job that uses the seed is not kept.
        let JobInputs { values, files, names, id: _, namespace, preview, seed: _ } = inputs;
        *self.text == *text
            && self.values.agrees_with(values, &self.file.variables)
            && (&*self.sensitive, &*self.not_sensitive) == (names.sensitive, names.not_sensitive)
            && (self.namespace.as_deref(), self.preview.as_deref()) == (namespace, preview)
            && self.reads.iter().all(|(path, result)| files.read(path) == *result)
    }
}

impl ReadCache {
    /// Call this after each read of the whole source.
    pub(super) fn drop_unused(&self) {
        self.blobs.drop_unused();
        self.jobs.drop_unused();
    }

    /// `read` gives at most `limit + 1` bytes, and so does this.
    pub(super) fn read_blob(
        &self,
        id: Oid,
        limit: usize,
        read: impl FnOnce() -> Result<Vec<u8>, FileError>,
    ) -> Result<Vec<u8>, FileError> {
        if let Some(bytes) = self.blobs.get(&id).filter(|it| it.len() <= limit) {
            return Ok(bytes.to_vec());
        }
        read().inspect(|bytes| {
            if bytes.len() <= limit {
                self.blobs.insert(id, bytes[..].into());
            }
        })
    }

    /// Like [`JobFile::read`], but the job may have been validated already. The places of its variables'
    /// values may be those of an earlier read.
    pub(super) fn read_job(
        &self,
        text: &Arc<SourceFile>,
        inputs: JobInputs,
        is_common: bool,
    ) -> JobFile {
        let name = (text.name.clone(), inputs.id.map(str::to_owned), is_common);
        if let Some(kept) = self.jobs.get(&name).filter(|it| it.is_made_from(text, inputs)) {
            return kept.file.clone();
        }
        let recorder = Recorder {
            files: inputs.files,
            reads: RefCell::default(),
            has_other_calls: false.into(),
        };
        let mut file = JobFile::read(text, JobInputs { files: &recorder, ..inputs });
        // A message may point into other files, which may have changed.
        let can_be_kept = matches!(&file.content, JobFileContent::Job(it) if !it.depends_on_seed())
            && file.diagnostics.is_empty()
            && !recorder.has_other_calls.get();
        if can_be_kept {
            file.validate();
            // Its caller validates it again, and gets these then.
            file.diagnostics.clear();
            let kept = KeptJob {
                text: text.clone(),
                values: inputs.values.only(&file.variables),
                sensitive: inputs.names.sensitive.to_vec(),
                not_sensitive: inputs.names.not_sensitive.to_vec(),
                namespace: inputs.namespace.map(str::to_owned),
                preview: inputs.preview.map(str::to_owned),
                reads: recorder.reads.take(),
                file: file.clone(),
            };
            self.jobs.insert(name, kept.into());
        }
        file
    }
}

/// Notes what a job's functions ask about files.
struct Recorder<'a> {
    files: &'a dyn Files,
    reads: RefCell<Vec<FileRead>>,
    /// It has asked something that cannot be asked again without the job.
    has_other_calls: Cell<bool>,
}

impl Files for Recorder<'_> {
    fn read(&self, path: &str) -> Result<Vec<u8>, FileError> {
        let result = self.files.read(path);
        self.reads.borrow_mut().push((path.to_owned(), result.clone()));
        result
    }

    fn list(
        &self,
        folder: &str,
        depth: usize,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<String>, FileError> {
        self.has_other_calls.set(true);
        self.files.list(folder, depth, wanted)
    }

    fn absolute(&self, path: &str) -> String {
        self.has_other_calls.set(true);
        self.files.absolute(path)
    }

    fn home(&self) -> Option<String> {
        self.has_other_calls.set(true);
        self.files.home()
    }
}
