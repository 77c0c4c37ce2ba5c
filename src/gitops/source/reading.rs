//! Reading and validating job files, each on its own.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use super::config::Source;
use super::error::LoadError;
use super::files::FileResolver;
use super::open::OpenedSource;
use super::threads::on_threads;
use super::tree;
use super::values::Values;
use crate::spec::jobspec::{
    Diagnostic, JobFile, JobFileContent, JobInputs, SourceFile, decode_lossily, limits,
    looks_like_job,
};

pub struct JobReader<'a> {
    pub source: &'a Source,
    pub opened: &'a OpenedSource,
    pub values: &'a Values,
}

impl JobReader<'_> {
    pub fn read_and_validate(&self, paths: &[String]) -> Result<Vec<JobFile>, LoadError> {
        let next = AtomicUsize::new(0);
        let work = || {
            let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let files = indexes.map_while(|index| {
                let mut file = self.read(paths.get(index)?);
                file.validate();
                Some((index, file))
            });
            files.collect::<Vec<_>>()
        };
        let threads =
            thread::available_parallelism().map_or(1, usize::from).min(paths.len()).min(8);
        let mut files: Vec<_> = on_threads(threads, work)?.into_iter().flatten().collect();
        files.sort_by_key(|(index, _)| *index);
        Ok(files.into_iter().map(|(_, file)| file).collect())
    }

    pub fn read(&self, path: &str) -> JobFile {
        let name = self.opened.display_path(path);
        let without_job =
            |content, diagnostics| JobFile { content, variables: Vec::new(), diagnostics };
        let broken =
            |message| without_job(JobFileContent::Broken, vec![Diagnostic::error(message)]);
        let at_root = FileResolver::at_root(self.source, self.opened);
        let bytes = match at_root.read_up_to(path, limits::FILE_BYTES) {
            Ok(bytes) => bytes,
            Err(error) => return broken(format!("{name} {error}")),
        };
        let is_named = self.opened.file.as_deref() == Some(path);
        let is_meant_as_job = || {
            is_named
                || path.ends_with(".nomad")
                || path.contains(".nomad.")
                || looks_like_job(&decode_lossily(&bytes).0)
        };
        if path.ends_with(".json") && !is_meant_as_job() {
            return without_job(JobFileContent::NoJob("JSON without a job"), Vec::new());
        }
        let folder = tree::join(&self.opened.root, tree::parent(path));
        let inputs = JobInputs {
            values: &self.values.values,
            files: &FileResolver::for_job_in(&folder, self.source, self.opened),
            sensitive: &self.values.sensitive,
            namespace: self.source.namespace.as_deref(),
            seed: uuid::Uuid::new_v4().into_bytes(),
        };
        let file = match SourceFile::decode(&name, &bytes) {
            Ok(text) => JobFile::read(&text, inputs),
            Err(error) => without_job(JobFileContent::Unparsable, vec![error]),
        };
        match file.content {
            JobFileContent::Unparsable if !is_meant_as_job() => {
                without_job(JobFileContent::NoJob("not HCL, and nothing like a job"), Vec::new())
            }
            JobFileContent::NoJob(kind) if is_named => {
                broken(format!("{name} holds no job: it is {kind}"))
            }
            JobFileContent::NoJob(kind) if path.ends_with(".nomad") => without_job(
                file.content,
                vec![Diagnostic::warning(format!("{name} holds no job: it is {kind}"))],
            ),
            _ => file,
        }
    }
}
