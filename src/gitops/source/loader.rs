//! Loading an opened source: read its settings, find its job files, read them, check them against
//! each other, and decide which problems fail the load.

use std::collections::{BTreeMap, BTreeSet};

use super::config::Source;
use super::cross_checks::{self, Problem};
use super::discover::{self, Discovered, SkipReason};
use super::error::{LoadError, invalid};
use super::file_names::SETTINGS_FILE;
use super::files::FileResolver;
use super::loaded::{LoadedJob, LoadedSource, MovedFrom};
use super::open::OpenedSource;
use super::reading::JobReader;
use super::secret_files::{self, SecretFile};
use super::settings::{self, Settings};
use super::tree::Resolved;
use super::values::Values;
use super::volume_files::{self, VolumeFile};
use super::without_effect;
use crate::model::Job;
use crate::spec::jobspec::{
    Diagnostic, FileError, JobFile, JobFileContent, ParsedJob, SourceFile, limits,
};

impl Source {
    pub(super) fn settings(&self, opened: &OpenedSource) -> Result<Settings, LoadError> {
        let name = opened.display_path(SETTINGS_FILE);
        let files = FileResolver::at_root(self, opened);
        let bytes = match files.read_up_to(SETTINGS_FILE, limits::FILE_BYTES) {
            Err(FileError::Missing) => Vec::new(),
            other => other.map_err(|error| invalid(format!("{name} {error}")))?,
        };
        Settings::read(&SourceFile::decode(&name, &bytes)?, self.environment.as_deref())
    }

    pub(super) fn owner(&self, opened: &OpenedSource, settings: &Settings) -> String {
        let name = settings.name.clone().unwrap_or_else(|| opened.default_owner());
        self.environment.iter().fold(name, |name, environment| format!("{name}@{environment}"))
    }

    fn loaded(&self, opened: &OpenedSource, settings: Settings, found: Found) -> LoadedSource {
        LoadedSource {
            owner: self.owner(opened, &settings),
            origin: settings.name.as_ref().map(|_| opened.origin()),
            recipients: None,
            revision: opened.revision(),
            only_file: opened.file.clone(),
            enclosing: opened.enclosing.clone(),
            namespace: self.namespace.clone(),
            jobs: found.jobs,
            secret_files: found.secret_files,
            volumes: found.volumes,
            skipped: found.skipped,
            settings,
            warnings: Vec::new(),
        }
    }
}

pub fn load_for_destroy(source: &Source, opened: &OpenedSource) -> Result<LoadedSource, LoadError> {
    let settings = source.settings(opened)?;
    let read = || {
        // Without its values a file might give another job's ID, so then none is read.
        let loader = opened.file.as_ref().and_then(|_| Loader::new(source, opened).ok());
        loader.map_or(Ok(Found::default()), |loader| loader.read_all())
    };
    let mut found = opened.tree.read_optional(read)?;
    found.leave_out_invalid();
    found.secret_files.clear();
    found.volumes.clear();
    Ok(source.loaded(opened, settings, found))
}

/// What a source holds, errors and all.
#[derive(Default)]
struct Found {
    jobs: Vec<LoadedJob>,
    secret_files: Vec<SecretFile>,
    volumes: Vec<VolumeFile>,
    skipped: BTreeMap<String, SkipReason>,
    /// The variables that each file declares. A file that is too broken to tell has `None`.
    variables: BTreeMap<String, Option<Vec<String>>>,
    problems: Vec<Problem>,
    /// False if a file is too broken to tell which job it has.
    has_all_jobs: bool,
}

impl Found {
    fn leave_out_invalid(&mut self) {
        let errors = self.problems.iter().filter(|it| it.diagnostic.is_error());
        let invalid: BTreeSet<_> = errors.flat_map(|it| &it.files).collect();
        self.jobs.retain(|job| !invalid.contains(&job.path));
        self.skipped.extend(invalid.into_iter().map(|path| (path.clone(), SkipReason::Invalid)));
    }

    fn declared_in(&self, is_wanted: impl Fn(&str) -> bool) -> BTreeSet<&str> {
        let files = self.variables.iter().filter(|(path, _)| is_wanted(path));
        files.flat_map(|(_, names)| names.iter().flatten()).map(String::as_str).collect()
    }

    /// This file, and those of the jobs that its job comes after, however indirectly.
    fn with_dependencies<'a>(&'a self, file: &'a str) -> BTreeSet<&'a str> {
        let by_key: BTreeMap<_, _> = self.jobs.iter().map(|it| (it.job.key(), it)).collect();
        let mut files = BTreeSet::from([file]);
        let mut pending: Vec<_> = self.jobs.iter().filter(|it| it.path == file).collect();
        while let Some(job) = pending.pop() {
            let before = job.after.iter().filter_map(|key| by_key.get(key));
            pending.extend(before.filter(|it| files.insert(&it.path)));
        }
        files
    }
}

pub struct Loader<'a> {
    source: &'a Source,
    opened: &'a OpenedSource,
    settings: Settings,
    values: Values,
    /// The base of a change is not deployed, and the change may be what mends its settings.
    is_base: bool,
}

impl<'a> Loader<'a> {
    pub fn new(source: &'a Source, opened: &'a OpenedSource) -> Result<Self, LoadError> {
        let settings = source.settings(opened)?;
        let values = Values::gather(source, opened, &settings);
        if values.diagnostics.iter().any(Diagnostic::is_error) {
            return Err(LoadError::Invalid(values.diagnostics));
        }
        Ok(Self { source, opened, settings, values, is_base: false })
    }

    pub fn for_base(self) -> Self {
        Self { is_base: true, ..self }
    }

    pub fn load(self) -> Result<LoadedSource, LoadError> {
        let mut found = self.read_all()?;
        let mut diagnostics = self.values.diagnostics.clone();
        if !self.is_base {
            diagnostics.extend(self.without_effect(&found));
        }
        let is_reported =
            |it: &&Problem| self.opened.file.as_ref().is_none_or(|file| it.files.contains(file));
        diagnostics
            .extend(found.problems.iter().filter(is_reported).map(|it| it.diagnostic.clone()));
        if diagnostics.iter().any(Diagnostic::is_error) {
            return Err(LoadError::Invalid(diagnostics));
        }
        found.leave_out_invalid();
        let loaded = self.source.loaded(self.opened, self.settings, found);
        let recipients = self.values.recipients.into_iter().reduce(|mut common, others| {
            common.retain(|it| others.contains(it));
            common
        });
        Ok(LoadedSource { warnings: diagnostics, recipients, ..loaded })
    }

    /// Reads one file's job and no other, and returns its warnings too.
    pub fn load_unvalidated(self, path: &str) -> Result<(Job, Vec<Diagnostic>), LoadError> {
        let file = self.reader().read(path);
        let mut diagnostics = self.values.diagnostics.clone();
        if !failed_to_read(&file) {
            let declared = file.variables.iter().map(String::as_str).collect();
            let shown = self.opened.display_path(path);
            diagnostics.extend(self.values.undeclared_by_flags(&declared, Some(&shown)));
        }
        diagnostics.extend(sorted_by_position(file.diagnostics));
        match file.content {
            JobFileContent::Job(parsed) if !diagnostics.iter().any(Diagnostic::is_error) => {
                Ok((parsed.job, diagnostics))
            }
            _ => Err(LoadError::Invalid(diagnostics)),
        }
    }

    fn reader(&self) -> JobReader<'_> {
        JobReader { source: self.source, opened: self.opened, values: &self.values }
    }

    fn read_all(&self) -> Result<Found, LoadError> {
        let mut found = Found::default();
        let files = match &self.opened.file {
            None => self.read_discovered(&mut found)?,
            Some(named) => {
                let paths = vec![named.clone()];
                let own = self.reader().read_and_validate(&paths)?;
                let mut files: Vec<_> = paths.into_iter().zip(own).collect();
                // Without settings a job depends on nothing, and its folder may be any large one.
                if self.settings.has_content {
                    files.extend(
                        self.opened.tree.read_optional(|| self.read_discovered(&mut found))?,
                    );
                }
                files
            }
        };
        for (path, file) in files {
            let variables = (!failed_to_read(&file)).then_some(file.variables);
            found.variables.insert(path.clone(), variables);
            let diagnostics = sorted_by_position(file.diagnostics).into_iter();
            found.problems.extend(diagnostics.map(|it| Problem::in_file(&path, it)));
            match file.content {
                JobFileContent::Job(parsed) => found.jobs.push(self.with_settings(path, *parsed)),
                JobFileContent::NoJob(kind) => {
                    found.skipped.insert(path, SkipReason::NoJob(kind));
                }
                JobFileContent::Unparsable | JobFileContent::Broken => {}
            }
        }
        found.has_all_jobs = match self.opened.file {
            None => found.variables.values().all(Option::is_some),
            Some(_) => !found.problems.iter().any(|it| it.diagnostic.is_error()),
        };
        found.problems.extend(cross_checks::check(
            &mut found.jobs,
            &self.settings,
            found.has_all_jobs,
        ));
        found.jobs.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(found)
    }

    /// Reads the secrets and the volumes into `found`, and returns every job file but the named one.
    fn read_discovered(&self, found: &mut Found) -> Result<Vec<(String, JobFile)>, LoadError> {
        let Discovered { mut candidates, mut skipped, diagnostics } =
            discover::discover(self.opened, &self.settings.exclude);
        found.problems.extend(diagnostics.into_iter().map(Problem::in_no_file));
        let secrets = secret_files::read_files(
            &self.settings.secrets,
            FileResolver::at_root(self.source, self.opened),
            self.source.namespace.as_deref(),
        );
        for secret in secrets {
            match secret {
                Ok(secret) => {
                    skipped.insert(secret.file.clone(), SkipReason::NoJob("an encrypted secret"));
                    found.secret_files.push(secret);
                }
                Err((file, error)) => {
                    found.problems.push(Problem::in_file(&file, error));
                    skipped.insert(file, SkipReason::Invalid);
                }
            }
        }
        let (files, shown) = (FileResolver::at_root(self.source, self.opened), |it: &str| {
            self.opened.display_path(it)
        });
        for volume in volume_files::read_files(
            &self.settings.volumes,
            files,
            shown,
            self.source.namespace.as_deref(),
        ) {
            match volume {
                Ok(volume) => {
                    skipped
                        .insert(volume.file.clone(), SkipReason::NoJob("a volume specification"));
                    found.volumes.push(volume);
                }
                Err((file, errors)) => {
                    found.problems.extend(errors.into_iter().map(|it| Problem::in_file(&file, it)));
                    skipped.insert(file, SkipReason::Invalid);
                }
            }
        }
        if let Some(named) = &self.opened.file {
            // Through a link, the named file may have been found under another name too.
            let target = self.target_of(named);
            let aliases =
                candidates.iter().filter(|it| target.is_some() && self.target_of(it) == target);
            skipped.extend(aliases.map(|path| (path.clone(), SkipReason::Link)));
            skipped.remove(named);
            candidates.retain(|path| path != named);
        }
        candidates.retain(|path| !skipped.contains_key(path));
        found.skipped = skipped;
        let files = self.reader().read_and_validate(&candidates)?;
        Ok(candidates.into_iter().zip(files).collect())
    }

    fn target_of(&self, path: &str) -> Option<String> {
        match self.opened.tree.resolve(&self.opened.root, path) {
            Ok(Resolved::Inside(target, _)) => Some(target),
            _ => None,
        }
    }

    fn with_settings(&self, path: String, parsed: ParsedJob) -> LoadedJob {
        let key = parsed.job.key();
        let own = self.settings.for_job(&key);
        let moved_from = own.and_then(|it| it.moved_from.as_ref()).map(|old| {
            let job = settings::job_named(&old.text, &key.namespace);
            MovedFrom {
                spec_hash: parsed.spec_hash_as(&job, self.source.namespace.as_deref()),
                job,
            }
        });
        LoadedJob {
            autoscaled: own
                .iter()
                .flat_map(|it| &it.autoscaled)
                .map(|it| it.text.clone())
                .collect(),
            after: Vec::new(),
            prune: self.settings.may_prune(&key),
            self_heal: self.settings.self_heals(&key),
            moved_from,
            job: parsed.job,
            path,
            spec_hash: parsed.spec_hash,
            secrets: parsed.secrets,
            places: parsed.source_map,
        }
    }

    /// Reports the settings and values that match nothing. A name may match something in a file that
    /// could not be read, so then it is not reported.
    fn without_effect(&self, found: &Found) -> Vec<Diagnostic> {
        let Self { source, opened, settings, values, .. } = self;
        let mut errors = Vec::new();
        let files = opened.file.as_deref().map(|named| found.with_dependencies(named));
        let counts = |path: &str| files.as_ref().is_none_or(|files| files.contains(path));
        if found.variables.iter().all(|(path, names)| !counts(path) || names.is_some()) {
            let named = opened.file.as_ref().map(|file| opened.display_path(file));
            errors.extend(values.undeclared_by_flags(&found.declared_in(counts), named.as_deref()));
        }
        if found.has_all_jobs
            && !found.skipped.values().any(|why| *why == SkipReason::NotCheckedOut)
        {
            let declared = found.declared_in(|_| true);
            errors.extend(values.undeclared_by_environment(&declared));
            errors.extend(without_effect::environment_variables(&source.env_vars, &declared));
            errors.extend(without_effect::sensitive_names(settings, &declared));
            errors.extend(without_effect::job_blocks(settings, &found.jobs));
        }
        if opened.file.is_none() {
            errors.extend(without_effect::exclude_patterns(settings, &found.jobs, &found.skipped));
            let unread = found
                .skipped
                .iter()
                .filter(|(_, why)| **why == SkipReason::OtherEnding)
                .map(|(path, _)| path);
            errors.extend(without_effect::misnamed_files(
                opened,
                settings,
                unread.chain(found.variables.keys()),
            ));
            errors.extend(without_effect::settings_below(opened, &found.skipped));
            errors.extend(without_effect::settings_above(opened));
        }
        errors
    }
}

fn sorted_by_position(mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    diagnostics.sort_by_key(|it| it.marks.first().map(|mark| mark.span.start));
    diagnostics
}

fn failed_to_read(file: &JobFile) -> bool {
    matches!(file.content, JobFileContent::Unparsable | JobFileContent::Broken)
}
