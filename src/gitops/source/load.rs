//! Loading a source from start to finish: open it, read its settings, find its job files, and parse
//! and validate them.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use super::config::Source;
use super::discover::{self, Discovered, SkipReason};
use super::error::{LoadError, invalid};
use super::files::FileResolver;
use super::loaded::{LoadedJob, LoadedSource};
use super::open::OpenedSource;
use super::settings::{self, Settings};
use super::values::Values;
use super::{cross_checks, secret_files, tree};
use crate::model::Job;
use crate::spec::jobspec::{
    Diagnostic, FileError, JobFile, JobFileContent, JobInputs, ParsedJob, SourceFile,
    decode_lossily, limits, looks_like_job,
};

impl Source {
    /// Whether the folder has a `trueup.hcl` or job files. Files that do not load count too.
    pub fn exists_in(folder: &Path) -> bool {
        let has_jobs = || match Self::at(folder.to_string_lossy()).load() {
            Ok(loaded) => !loaded.jobs.is_empty(),
            Err(_) => true,
        };
        folder.is_dir() && (folder.join("trueup.hcl").exists() || has_jobs())
    }

    /// The address for a command that names no source. It comes from `./trueup.hcl`, which must
    /// exist if an environment is named.
    pub fn address_in_working_folder(
        environment: Option<&str>,
    ) -> Result<Option<String>, LoadError> {
        if environment.is_none() && !Path::new("trueup.hcl").exists() {
            return Ok(None);
        }
        let source = Self { environment: environment.map(str::to_owned), ..Self::at(".") };
        Ok(source.load_owner()?.1.address)
    }

    /// Reads and validates every job.
    pub fn load(&self) -> Result<LoadedSource, LoadError> {
        self.with_opened(|opened| Loader::new(self, opened)?.load_all())
    }

    /// Loads the source as the base that a change is compared with. The change may be what adds the
    /// folder, the file or the environment, and then this returns `None`. It may also add a
    /// variable, so a value that no job declares is not an error here.
    pub fn load_as_base(&self) -> Result<Option<LoadedSource>, LoadError> {
        let source = Self { allowed_signers: None, ..self.clone() };
        let read = |opened: &mut OpenedSource| {
            if source.enter_folder(opened).is_err() {
                return Ok(None);
            }
            let lacks_file = |file: &String| {
                matches!(opened.tree.resolve(&opened.root, file), Err(FileError::Missing))
            };
            let declared =
                Self { environment: None, ..source.clone() }.settings(opened)?.environments;
            if opened.file.iter().any(lacks_file)
                || source.environment.iter().any(|it| !declared.contains(it))
            {
                return Ok(None);
            }
            let mut loader = Loader::new(&source, opened)?;
            loader.values.if_undeclared.clear();
            loader.load_all().map(Some)
        };
        on_threads(1, || source.read_consistently(read))?.remove(0)
    }

    /// Loads only the owner and the settings, so it works even if the job files have errors.
    pub fn load_owner(&self) -> Result<(String, Settings), LoadError> {
        self.with_opened(|opened| {
            let settings = self.settings(opened)?;
            Ok((self.owner(opened, &settings), settings))
        })
    }

    /// Loads the job of a single file without validating it, and returns its warnings too.
    pub fn load_unvalidated(&self) -> Result<(Job, Vec<Diagnostic>), LoadError> {
        self.with_opened(|opened| {
            let path =
                opened.file.as_ref().ok_or_else(|| invalid(format!("{self} is not a job file")))?;
            let loader = Loader::new(self, opened)?;
            let files = vec![loader.read(path)];
            let mut diagnostics = loader.variable_diagnostics(&files);
            let mut jobs = Vec::new();
            for file in files {
                diagnostics.extend(sorted_by_position(file.diagnostics));
                jobs.extend(if let JobFileContent::Job(parsed) = file.content {
                    Some(parsed.job)
                } else {
                    None
                });
            }
            match jobs.pop() {
                Some(job) if !diagnostics.iter().any(Diagnostic::is_error) => {
                    Ok((job, diagnostics))
                }
                _ => Err(LoadError::Invalid(diagnostics)),
            }
        })
    }

    fn with_opened<T: Send>(
        &self,
        read: impl Fn(&OpenedSource) -> Result<T, LoadError> + Sync,
    ) -> Result<T, LoadError> {
        let read =
            |opened: &mut OpenedSource| self.enter_folder(opened).and_then(|()| read(opened));
        on_threads(1, || self.read_consistently(read))?.remove(0)
    }

    fn settings(&self, opened: &OpenedSource) -> Result<Settings, LoadError> {
        let name = opened.display_path(settings::FILE_NAME);
        let bytes = match self
            .files(opened, &opened.root)
            .read_up_to(settings::FILE_NAME, limits::FILE_BYTES)
        {
            Err(FileError::Missing) => Vec::new(),
            other => other.map_err(|error| invalid(format!("{name} {error}")))?,
        };
        Settings::read(&SourceFile::decode(&name, &bytes)?, self.environment.as_deref())
    }

    fn owner(&self, opened: &OpenedSource, settings: &Settings) -> String {
        let name = settings.name.clone().unwrap_or_else(|| opened.default_owner());
        self.environment.iter().fold(name, |name, environment| format!("{name}@{environment}"))
    }

    fn files<'a>(&self, opened: &'a OpenedSource, folder: &'a str) -> FileResolver<'a> {
        FileResolver {
            tree: &opened.tree,
            folders: [folder, &opened.root],
            allow_outside: self.allow_outside,
        }
    }
}

/// Runs `work` once on each of `count` threads, whose stacks are large enough for the parser.
fn on_threads<T: Send>(count: usize, work: impl Fn() -> T + Sync) -> Result<Vec<T>, LoadError> {
    thread::scope(|scope| {
        let spawn =
            |_| thread::Builder::new().stack_size(limits::STACK_BYTES).spawn_scoped(scope, &work);
        let threads = (0..count).map(spawn).collect::<Result<Vec<_>, _>>();
        let threads = threads
            .map_err(|error| LoadError::Unreachable(format!("cannot start a thread: {error}")))?;
        Ok(threads
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect())
    })
}

fn sorted_by_position(mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    diagnostics.sort_by_key(|it| it.marks.first().map(|mark| mark.span.start));
    diagnostics
}

struct Loader<'a> {
    source: &'a Source,
    opened: &'a OpenedSource,
    settings: Settings,
    values: Values,
}

impl<'a> Loader<'a> {
    fn new(source: &'a Source, opened: &'a OpenedSource) -> Result<Self, LoadError> {
        let settings = source.settings(opened)?;
        let values = Values::gather(source, opened, &settings);
        if values.diagnostics.iter().any(Diagnostic::is_error) {
            return Err(LoadError::Invalid(values.diagnostics));
        }
        Ok(Self { source, opened, settings, values })
    }

    fn load_all(self) -> Result<LoadedSource, LoadError> {
        let is_whole_source = self.opened.file.is_none();
        let Discovered { mut candidates, mut skipped, mut diagnostics } = match &self.opened.file {
            Some(file) => Discovered { candidates: vec![file.clone()], ..Discovered::default() },
            None => discover::discover(self.opened, &self.settings.exclude),
        };
        let secret_files = secret_files::read_files(
            if is_whole_source { &self.settings.secrets } else { &[] },
            self.source.files(self.opened, &self.opened.root),
            self.source.namespace.as_deref(),
            &mut diagnostics,
        );
        for secret in &secret_files {
            skipped.insert(secret.file.clone(), SkipReason::NoJob("an encrypted secret"));
        }
        candidates.retain(|path| !skipped.contains_key(path));
        let files = self.read_and_validate(&candidates)?;
        diagnostics.extend(self.variable_diagnostics(&files));
        let all_read = !files.iter().any(failed_to_read);
        let mut jobs = Vec::new();
        for (path, file) in candidates.into_iter().zip(files) {
            diagnostics.extend(sorted_by_position(file.diagnostics));
            match file.content {
                JobFileContent::Job(parsed) => {
                    let ParsedJob { job, source_map: places, spec_hash, secrets } = *parsed;
                    let key = job.key();
                    jobs.push(LoadedJob {
                        autoscaled: self.autoscaled_groups(&job, &mut diagnostics),
                        after: Vec::new(),
                        prune: self.settings.may_prune(&key),
                        self_heal: self.settings.self_heals(&key),
                        job,
                        path,
                        spec_hash,
                        secrets,
                        places,
                    });
                }
                JobFileContent::NoJob(kind) => drop(skipped.insert(path, SkipReason::NoJob(kind))),
                JobFileContent::Unparsable | JobFileContent::Broken => {}
            }
        }
        diagnostics.extend(cross_checks::duplicates(&jobs));
        diagnostics.extend(cross_checks::resolve_after(
            &mut jobs,
            &self.settings,
            is_whole_source && all_read,
        ));
        if diagnostics.iter().any(Diagnostic::is_error) {
            return Err(LoadError::Invalid(diagnostics));
        }
        let (owner, revision) =
            (self.source.owner(self.opened, &self.settings), self.opened.revision());
        Ok(LoadedSource {
            owner,
            revision,
            is_whole_source,
            jobs,
            secret_files,
            skipped,
            settings: self.settings,
            warnings: diagnostics,
        })
    }

    fn autoscaled_groups(&self, job: &Job, diagnostics: &mut Vec<Diagnostic>) -> Vec<String> {
        let names = self.settings.for_job(&job.key()).map_or(&[][..], |it| &it.autoscaled);
        for name in names.iter().filter(|name| job.group(&name.text).is_none()) {
            let error = Diagnostic::error(format!("job `{}` has no group `{}`", job.id, name.text));
            let groups = job.task_groups.iter().map(|group| group.name.as_str());
            diagnostics.push(name.mark(error).suggest(&name.text, groups));
        }
        names.iter().map(|name| name.text.clone()).collect()
    }

    /// Unused values are reported only if every file could be read, since any job might declare the
    /// variable.
    fn variable_diagnostics(&self, files: &[JobFile]) -> Vec<Diagnostic> {
        let mut diagnostics = self.values.diagnostics.clone();
        if !files.iter().any(failed_to_read) {
            let declared: BTreeSet<_> =
                files.iter().flat_map(|it| &it.variables).map(String::as_str).collect();
            diagnostics.extend(self.values.undeclared(&declared));
            let listed = self.settings.sensitive.iter().filter(|_| self.opened.file.is_none());
            for name in listed.filter(|name| !declared.contains(name.text.as_str())) {
                let warning =
                    Diagnostic::warning(format!("no job declares a variable `{}`", name.text));
                diagnostics.push(name.mark(warning).suggest(&name.text, declared.iter().copied()));
            }
        }
        diagnostics
    }

    fn read_and_validate(&self, paths: &[String]) -> Result<Vec<JobFile>, LoadError> {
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

    fn read(&self, path: &str) -> JobFile {
        let name = self.opened.display_path(path);
        let without_job =
            |content, diagnostics| JobFile { content, variables: Vec::new(), diagnostics };
        let broken =
            |message| without_job(JobFileContent::Broken, vec![Diagnostic::error(message)]);
        let at_root = self.source.files(self.opened, &self.opened.root);
        let bytes = match at_root.read_up_to(path, limits::FILE_BYTES) {
            Ok(bytes) => bytes,
            Err(error) => return broken(format!("{name} {error}")),
        };
        let is_single_file = self.opened.file.is_some();
        let is_meant_as_job = || {
            is_single_file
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
            files: &self.source.files(self.opened, &folder),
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
            JobFileContent::NoJob(kind) if is_single_file => {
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

fn failed_to_read(file: &JobFile) -> bool {
    matches!(file.content, JobFileContent::Unparsable | JobFileContent::Broken)
}
