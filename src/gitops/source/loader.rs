//! Loading an opened source: read its settings, find its job files, read them, check them against
//! each other, and decide which problems fail the load.

use std::collections::{BTreeMap, BTreeSet};

use super::chosen_settings::ChosenSettings;
use super::config::Source;
use super::cross_checks::{self, Problem};
use super::discover::{self, Discovered, SkipReason};
use super::error::LoadError;
use super::file_names::SETTINGS_FILE;
use super::files::SettingsFiles;
use super::job_blocks::{job_named, labels_of};
use super::loaded::{LoadedJob, LoadedSource, MovedFrom};
use super::object_files::{self, ObjectFiles};
use super::open::OpenedSource;
use super::reading::{Candidate, JobReader};
use super::settings::Settings;
use super::tree::Resolved;
use super::values::Values;
use super::variable_files::{self, VariableFile};
use super::{enclosing, without_effect};
use crate::model::DEFAULT_NAMESPACE;
use crate::spec::jobspec::{Diagnostic, JobFile, JobFileContent, ParsedJob};

impl Source {
    fn loaded(&self, opened: &OpenedSource, chosen: ChosenSettings, found: Found) -> LoadedSource {
        let ChosenSettings { settings, owner, is_listed, warnings, .. } = chosen;
        LoadedSource {
            owner,
            origin: (settings.name.is_some() || is_listed).then(|| opened.origin()),
            recipients: None,
            revision: opened.revision(),
            only_file: opened.file.clone(),
            only_jobs: self.only_jobs.clone(),
            enclosing: opened.enclosing.clone(),
            folder: String::new(),
            root: opened.root.clone(),
            list: None,
            siblings: Default::default(),
            excluded_instances: found.excluded_instances,
            unused_values: Vec::new(),
            jobs: found.jobs,
            variables: found.variable_files,
            volumes: found.object_files.volumes,
            objects: found.object_files.objects,
            skipped: found.skipped,
            settings,
            warnings,
        }
    }
}

pub fn load_settings(
    source: &Source,
    opened: &OpenedSource,
    chosen: ChosenSettings,
) -> Result<LoadedSource, LoadError> {
    Ok(source.loaded(opened, chosen, Found::default()))
}

pub fn load_for_destroy(
    source: &Source,
    opened: &OpenedSource,
    chosen: ChosenSettings,
) -> Result<LoadedSource, LoadError> {
    let read = || {
        // Without its values a file might give another job's ID, so then none is read.
        let loader =
            opened.file.as_ref().and_then(|_| Loader::new(source, opened, &chosen.settings).ok());
        loader.map_or(Ok(Found::default()), |loader| loader.read_all())
    };
    let mut found = opened.tree.read_optional(read)?;
    found.leave_out_invalid();
    (found.variable_files, found.object_files) = Default::default();
    Ok(source.loaded(opened, chosen, found))
}

/// The base of a change is not deployed, and the change may be what mends it. So its errors only leave
/// out what they are about.
pub fn load(
    source: &Source,
    opened: &OpenedSource,
    mut chosen: ChosenSettings,
) -> Result<LoadedSource, LoadError> {
    let loader = Loader::new(source, opened, &chosen.settings)?;
    let mut found = loader.read_all()?;
    let (mut diagnostics, mut unused_values) = (loader.values.diagnostics.clone(), Vec::new());
    if source.base.is_none() {
        unused_values = loader.unused_values(&found);
        if opened.file.is_some() || !(chosen.is_listed || chosen.settings.has_sources()) {
            diagnostics.append(&mut unused_values);
        }
        diagnostics.extend(loader.without_effect(&found));
    }
    let is_reported =
        |it: &&Problem| opened.file.as_ref().is_none_or(|file| it.files.contains(file));
    diagnostics.extend(found.problems.iter().filter(is_reported).map(|it| it.diagnostic.clone()));
    let recipients = loader.values.recipients.into_iter().reduce(|mut common, others| {
        common.retain(|it| others.contains(it));
        common
    });
    if source.base.is_some() {
        chosen.warnings.extend(broken_base(&diagnostics));
    } else if diagnostics.iter().any(Diagnostic::is_error) {
        return Err(LoadError::Invalid(diagnostics));
    } else {
        chosen.warnings.extend(diagnostics);
    }
    found.leave_out_invalid();
    Ok(LoadedSource { recipients, unused_values, ..source.loaded(opened, chosen, found) })
}

/// It names only files, because an error could quote a value that the change no longer calls secret.
fn broken_base(diagnostics: &[Diagnostic]) -> Option<Diagnostic> {
    const SHOWN: usize = 10;
    let errors = diagnostics.iter().filter(|it| it.is_error());
    let files = BTreeSet::from_iter(
        errors.map(|it| it.marks.first().map_or("a file that cannot be read", |it| &it.file.name)),
    );
    let files = Vec::from_iter(files.into_iter().take(SHOWN)).join(", ");
    (!files.is_empty()).then(|| {
        Diagnostic::warning(format!(
            "the base has errors in {files}; what depends on them is shown as new"
        ))
    })
}

/// Reads the named file's jobs and no others, and returns their warnings too.
pub fn load_unvalidated(
    source: &Source,
    opened: &OpenedSource,
    path: &str,
) -> Result<(Vec<LoadedJob>, Vec<Diagnostic>), LoadError> {
    let settings = source.settings(opened)?.settings;
    let loader = Loader::new(source, opened, &settings)?;
    let (mut jobs, mut diagnostics) = (Vec::new(), loader.values.diagnostics.clone());
    for candidate in loader.candidates_of(path) {
        let file = loader.reader().read(&candidate);
        if !failed_to_read(&file) {
            let declared = file.variables.iter().map(String::as_str).collect();
            diagnostics.extend(
                loader.values.undeclared_by_flags(&declared, Some(&opened.display_path(path))),
            );
        }
        diagnostics.extend(sorted_by_position(file.diagnostics));
        if let JobFileContent::Job(parsed) = file.content {
            jobs.push(loader.with_settings(candidate, *parsed));
        }
    }
    let is_valid = !jobs.is_empty() && !diagnostics.iter().any(Diagnostic::is_error);
    if is_valid { Ok((jobs, diagnostics)) } else { Err(LoadError::Invalid(diagnostics)) }
}

/// What a source holds, errors and all.
#[derive(Default)]
struct Found {
    jobs: Vec<LoadedJob>,
    variable_files: Vec<VariableFile>,
    object_files: ObjectFiles,
    excluded_instances: BTreeSet<String>,
    /// The labels of the jobs that only other environments have, and the variables that those declare.
    absent: BTreeSet<String>,
    absent_variables: BTreeSet<String>,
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

    /// It is `None` if a name may be declared in a file that could not be read.
    fn all_declared(&self) -> Option<BTreeSet<&str>> {
        let is_complete = self.has_all_jobs
            && !self.skipped.values().any(|why| *why == SkipReason::NotCheckedOut);
        is_complete.then(|| {
            self.declared_in(|_| true)
                .into_iter()
                .chain(self.absent_variables.iter().map(String::as_str))
                .collect()
        })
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

struct Loader<'a> {
    source: &'a Source,
    opened: &'a OpenedSource,
    settings: &'a Settings,
    values: Values,
}

impl<'a> Loader<'a> {
    fn new(
        source: &'a Source,
        opened: &'a OpenedSource,
        settings: &'a Settings,
    ) -> Result<Self, LoadError> {
        let values = Values::gather(source, opened, settings);
        if source.base.is_none() && values.diagnostics.iter().any(Diagnostic::is_error) {
            return Err(LoadError::Invalid(values.diagnostics));
        }
        Ok(Self { source, opened, settings, values })
    }

    fn reader(&self) -> JobReader<'_> {
        JobReader {
            source: self.source,
            opened: self.opened,
            settings: self.settings,
            values: &self.values,
        }
    }

    /// The instances of a file, or else the file itself.
    fn candidates_of(&self, path: &str) -> Vec<Candidate<'a>> {
        let instances = self.settings.instances().into_values().filter(|it| it.path == path);
        Some(Vec::from_iter(instances.map(Candidate::from)))
            .filter(|it| !it.is_empty())
            .unwrap_or(vec![path.to_owned().into()])
    }

    fn read_each(
        &self,
        candidates: Vec<Candidate<'a>>,
    ) -> Result<Vec<(Candidate<'a>, JobFile)>, LoadError> {
        let files = self.reader().read_and_validate(&candidates)?;
        Ok(candidates.into_iter().zip(files).collect())
    }

    fn read_all(&self) -> Result<Found, LoadError> {
        let mut found = Found::default();
        let files = match &self.opened.file {
            None => self.read_discovered(&mut found)?,
            Some(named) => {
                let mut files = self.read_each(self.candidates_of(named))?;
                // Without settings a job depends on nothing, and its folder may be any large one.
                if self.settings.has_content {
                    files.extend(
                        self.opened.tree.read_optional(|| self.read_discovered(&mut found))?,
                    );
                }
                files
            }
        };
        let mut reported = BTreeSet::new();
        for (candidate, mut file) in files {
            let (path, is_read) = (candidate.path.clone(), !failed_to_read(&file));
            let known = found.variables.entry(path.clone()).or_insert(Some(Vec::new()));
            *known = known.take().filter(|_| is_read).map(|names| {
                BTreeSet::from_iter(names.into_iter().chain(file.variables.drain(..)))
                    .into_iter()
                    .collect()
            });
            for diagnostic in sorted_by_position(file.diagnostics) {
                // Many instances may have the same error.
                let is_new =
                    candidate.instance.is_none() || reported.insert(diagnostic.to_string());
                let diagnostic = match candidate
                    .instance
                    .filter(|it| diagnostic.is_error() && !it.place.is_marked_by(&diagnostic))
                {
                    Some(instance) => instance
                        .place
                        .mark(diagnostic)
                        .label(format!("as it is read for the job `{}`", instance.label)),
                    None => diagnostic,
                };
                found.problems.extend(is_new.then(|| Problem::in_file(&path, diagnostic)));
            }
            match file.content {
                JobFileContent::Job(parsed) => {
                    found.jobs.push(self.with_settings(candidate, *parsed))
                }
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
            self.settings,
            &found.absent,
            found.has_all_jobs,
        ));
        found.jobs.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(found)
    }

    /// Reads all but the jobs into `found`, and returns every job file but the named one.
    fn read_discovered(
        &self,
        found: &mut Found,
    ) -> Result<Vec<(Candidate<'a>, JobFile)>, LoadError> {
        let Discovered { mut candidates, skipped, diagnostics } =
            discover::discover(self.opened, self.settings, &self.settings.exclude);
        found.problems.extend(diagnostics.into_iter().map(Problem::in_no_file));
        found.skipped = skipped;
        self.read_other_resources(found);
        for path in self.settings.instance_files() {
            let reason = found.skipped.entry(path.to_owned()).or_insert(SkipReason::Template);
            if *reason != SkipReason::Excluded {
                *reason = SkipReason::NoJob("read only as the jobs that trueup.hcl makes from it");
            }
        }
        let named = self.opened.file.as_ref();
        if let Some(named) = named {
            // Through a link, the named file may have been found under another name too.
            let target = self.target_of(named);
            let aliases =
                candidates.iter().filter(|it| target.is_some() && self.target_of(it) == target);
            found.skipped.extend(aliases.map(|path| (path.clone(), SkipReason::Link)));
            found.skipped.remove(named);
        }
        candidates.retain(|path| Some(path) != named && !found.skipped.contains_key(path));
        let is_excluded = |path: &str| {
            let mut spellings = enclosing::upwards(path)
                .filter(|it| !it.is_empty())
                .flat_map(|it| [it.to_owned(), format!("{it}/")]);
            spellings.any(|it| self.settings.environment_exclude.is_match(it))
        };
        let instances =
            self.settings.instances().into_values().filter(|it| Some(&it.path) != named);
        let (excluded, instances): (Vec<_>, Vec<_>) =
            instances.partition(|it| is_excluded(&it.path));
        found.excluded_instances = excluded.iter().map(|it| it.label.clone()).collect();
        self.opened.tree.read_optional(|| {
            self.note_absent(
                found,
                excluded.into_iter().map(Candidate::from).collect(),
                &candidates,
            )
        })?;
        self.read_each(
            candidates
                .into_iter()
                .map(Candidate::from)
                .chain(instances.into_iter().map(Candidate::from))
                .collect(),
        )
    }

    fn read_other_resources(&self, found: &mut Found) {
        let files = SettingsFiles::new(self.source, self.opened);
        let namespace = self.settings.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
        found.object_files = object_files::read_files(&self.settings.objects, files, namespace);
        let mut errors = std::mem::take(&mut found.object_files.errors);
        for variable in variable_files::read_files(&self.settings.variables, files, namespace) {
            match variable {
                Ok(variable) => found.variable_files.push(variable),
                Err(error) => errors.push(error),
            }
        }
        let ObjectFiles { volumes, objects, .. } = &found.object_files;
        let kinds = (found
            .variable_files
            .iter()
            .map(|it| (&it.file, if it.is_plain { "a variable" } else { "an encrypted secret" })))
        .chain(volumes.iter().map(|it| (&it.file, "a volume specification")))
        .chain(
            objects
                .iter()
                .map(|it| (&it.file, "named in trueup.hcl as something other than a job")),
        );
        found.skipped.extend(
            kinds
                .filter(|it| it.0 != SETTINGS_FILE)
                .map(|(file, kind)| (file.clone(), SkipReason::NoJob(kind))),
        );
        for (file, error) in errors {
            found.problems.push(Problem::in_file(&file, error));
            found.skipped.insert(file, SkipReason::Invalid);
        }
    }

    /// Settings may name a job that this environment leaves out, or one of its variables.
    fn note_absent(
        &self,
        found: &mut Found,
        mut absent: Vec<Candidate<'a>>,
        present: &[String],
    ) -> Result<(), LoadError> {
        let own = self.settings.instances();
        let of_others =
            self.settings.all_instances.iter().filter(|it| !own.contains_key(&*it.label));
        absent.extend(of_others.map(Candidate::from));
        found.absent.extend(absent.iter().filter_map(|it| Some(it.instance?.label.clone())));
        if !self.settings.environment_exclude.is_empty() {
            let all = discover::discover(self.opened, self.settings, &self.settings.top_exclude)
                .candidates;
            absent.extend(
                all.into_iter()
                    .filter(|it| present.binary_search(it).is_err())
                    .map(Candidate::from),
            );
        }
        let instance_files = self.settings.instance_files();
        absent.retain(|it| it.instance.is_some() || !instance_files.contains(&*it.path));
        for (_, file) in if absent.is_empty() { Vec::new() } else { self.read_each(absent)? } {
            found.absent_variables.extend(file.variables);
            if let JobFileContent::Job(parsed) = file.content {
                found.absent.extend(labels_of(&parsed.job.key()));
            }
        }
        Ok(())
    }

    fn target_of(&self, path: &str) -> Option<String> {
        match self.opened.tree.resolve(&self.opened.root, path) {
            Ok(Resolved::Inside(target, _)) => Some(target),
            _ => None,
        }
    }

    fn with_settings(
        &self,
        Candidate { path, instance }: Candidate,
        parsed: ParsedJob,
    ) -> LoadedJob {
        let key = parsed.job.key();
        let own = self.settings.for_job(&key);
        let moved_from = own.and_then(|it| it.moved_from.as_ref()).map(|old| {
            let job = job_named(&old.text, &key.namespace);
            MovedFrom {
                spec_hash: parsed.spec_hash_as(&job, self.settings.namespace.as_deref()),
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
            is_instance: instance.is_some(),
            source: parsed.source,
            origins: parsed.origins,
            spec_hash: parsed.spec_hash,
            secrets: parsed.secrets,
            places: parsed.source_map,
        }
    }

    /// Reports the values of flags and of `NOMAD_VAR_*` that match nothing.
    fn unused_values(&self, found: &Found) -> Vec<Diagnostic> {
        let Self { source, opened, values, .. } = self;
        let mut errors = Vec::new();
        let files = opened.file.as_deref().map(|named| found.with_dependencies(named));
        let counts = |path: &str| files.as_ref().is_none_or(|files| files.contains(path));
        if found.variables.iter().all(|(path, names)| !counts(path) || names.is_some()) {
            let named = opened.file.as_ref().map(|file| opened.display_path(file));
            errors.extend(values.undeclared_by_flags(&found.declared_in(counts), named.as_deref()));
        }
        errors.extend(
            found
                .all_declared()
                .iter()
                .flat_map(|it| without_effect::environment_variables(&source.env_vars, it)),
        );
        errors
    }

    /// Reports the settings that match nothing.
    fn without_effect(&self, found: &Found) -> Vec<Diagnostic> {
        let Self { opened, settings, values, .. } = self;
        let mut errors = Vec::new();
        if let Some(declared) = found.all_declared() {
            errors.extend(values.undeclared_by_environment(&declared));
            errors.extend(without_effect::sensitive_names(settings, &declared));
            errors.extend(without_effect::job_blocks(settings, &found.jobs, &found.absent));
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
