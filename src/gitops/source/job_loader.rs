//! Finds a source's job files, reads them, and checks them against each other.

use std::collections::BTreeSet;

use serde_json::json;

use super::config::Source;
use super::cross_checks::{self, Problem};
use super::discover::{self, Discovered, SkipReason};
use super::error::LoadError;
use super::file_names::SETTINGS_FILE;
use super::files::SettingsFiles;
use super::found::Found;
use super::job_blocks::job_named;
use super::loaded::{LoadedJob, MovedFrom};
use super::object_files::{self, ObjectFile, ObjectFiles};
use super::open::OpenedSource;
use super::reading::{Candidate, JobReader};
use super::settings::Settings;
use super::tree::Resolved;
use super::values::Values;
use super::variable_files::{self};
use super::{enclosing, preview_block, without_effect};
use crate::model::{ClusterObject, DEFAULT_NAMESPACE, ResourceKey, ResourceKind};
use crate::spec::jobspec::{Diagnostic, JobFile, JobFileContent, ParsedJob};

pub struct Loader<'a> {
    source: &'a Source,
    opened: &'a OpenedSource,
    settings: &'a Settings,
    pub values: Values,
}

impl<'a> Loader<'a> {
    pub fn new(
        source: &'a Source,
        opened: &'a OpenedSource,
        settings: &'a Settings,
    ) -> Result<Self, LoadError> {
        let loader = Self::with_any_values(source, opened, settings);
        if source.base.is_none() && loader.values.diagnostics.iter().any(Diagnostic::is_error) {
            return Err(LoadError::Invalid(loader.values.diagnostics));
        }
        Ok(loader)
    }

    /// It goes on without the var files that cannot be read.
    pub fn with_any_values(
        source: &'a Source,
        opened: &'a OpenedSource,
        settings: &'a Settings,
    ) -> Self {
        Self { source, opened, settings, values: Values::gather(source, opened, settings) }
    }

    pub fn reader(&self) -> JobReader<'_> {
        JobReader {
            source: self.source,
            opened: self.opened,
            settings: self.settings,
            values: &self.values,
        }
    }

    /// The instances of a file, or else the file itself.
    pub fn candidates_of(&self, path: &str) -> Vec<Candidate<'a>> {
        let instances = self.settings.instances().into_values().filter(|it| it.path == path);
        Some(Vec::from_iter(instances.map(Candidate::from)))
            .filter(|it| !it.is_empty())
            .unwrap_or(vec![path.to_owned().into()])
    }

    pub fn read_each(&self, candidates: Vec<Candidate<'a>>) -> Vec<(Candidate<'a>, JobFile)> {
        let files = self.reader().read_and_validate(&candidates);
        candidates.into_iter().zip(files).collect()
    }

    pub fn read_all(&self) -> Found {
        let mut found = Found::default();
        let files = match &self.opened.file {
            None => self.read_discovered(&mut found),
            Some(named) => {
                let mut files = self.read_each(self.candidates_of(named));
                // Without settings a job depends on nothing, and its folder may be any large one.
                if self.settings.has_content {
                    files.extend(
                        self.opened.tree.read_optional(|| self.read_discovered(&mut found)),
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
        found
    }

    /// Reads all but the jobs into `found`, and returns every job file but the named one.
    fn read_discovered(&self, found: &mut Found) -> Vec<(Candidate<'a>, JobFile)> {
        let Discovered { mut candidates, skipped, diagnostics } =
            discover::discover(self.opened, self.settings, &self.settings.exclude);
        found.problems.extend(diagnostics.into_iter().map(Problem::in_no_file));
        found.skipped = skipped;
        self.read_other_resources(found);
        for path in self.settings.instance_files() {
            let reason = found.skipped.entry(path.to_owned()).or_insert(SkipReason::Template);
            if *reason != SkipReason::Excluded {
                *reason = SkipReason::NoJob("read only for the jobs that trueup.hcl makes from it");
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
        });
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
        found.object_files.objects.extend(self.preview_namespace());
        let mut errors = std::mem::take(&mut found.object_files.errors);
        for variable in variable_files::read_files(&self.settings.variables, files, namespace) {
            match variable {
                Ok(it) if self.settings.preview.is_some() && it.namespace != namespace => {
                    let blocks = self.settings.variables.iter().filter(|own| own.path == it.path);
                    errors.extend(
                        blocks.map(|own| (it.file.clone(), preview_block::outside_namespace(own))),
                    );
                }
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

    /// Of several sources, the one that lists the others has it.
    fn preview_namespace(&self) -> Option<ObjectFile<ClusterObject>> {
        let name = self.settings.name.clone().unwrap_or_else(|| self.opened.default_owner());
        let preview = self.settings.preview.as_ref().filter(|it| it.source == name)?;
        let key = ResourceKey::cluster_wide(ResourceKind::Namespace, &preview.name);
        let body = json!({"Name": preview.name, "Description": "A preview that trueup has made"});
        Some(ObjectFile {
            spec: ClusterObject::new(key, body),
            file: SETTINGS_FILE.to_owned(),
            place: self.settings.written_namespace.clone()?,
            prune: true,
        })
    }

    /// Settings may name a job that this environment leaves out, or one of its variables.
    fn note_absent(&self, found: &mut Found, mut absent: Vec<Candidate<'a>>, present: &[String]) {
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
        for (_, file) in self.read_each(absent) {
            found.absent_variables.extend(file.variables);
            if let JobFileContent::Job(parsed) = file.content {
                found.absent.extend(parsed.job.key().labels());
            }
        }
    }

    fn target_of(&self, path: &str) -> Option<String> {
        match self.opened.tree.resolve(&self.opened.root, path) {
            Ok(Resolved::Inside(target, _)) => Some(target),
            _ => None,
        }
    }

    pub fn with_settings(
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
            variables: parsed.variables,
            spec_hash: parsed.spec_hash,
            secrets: parsed.secrets,
            places: parsed.source_map,
            is_fit_for_agent: parsed.is_fit_for_agent,
        }
    }

    /// Reports the values of flags and of `NOMAD_VAR_*` that match nothing.
    pub fn unused_values(&self, found: &Found) -> Vec<Diagnostic> {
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
    pub fn without_effect(&self, found: &Found) -> Vec<Diagnostic> {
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

pub fn sorted_by_position(mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    diagnostics.sort_by_key(|it| it.marks.first().map(|mark| mark.span.start));
    diagnostics
}

pub fn failed_to_read(file: &JobFile) -> bool {
    matches!(file.content, JobFileContent::Unparsable | JobFileContent::Broken)
}
