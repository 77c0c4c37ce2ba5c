//! Reading and validating job files, each on its own.

use std::sync::Arc;

use super::config::Source;
use super::files::{FileResolver, SettingsFiles};
use super::job_blocks::{Instance, ValueSettings, job_named};
use super::open::OpenedSource;
use super::settings::Settings;
use super::threads::map_on_threads;
use super::tree;
use super::values::Values;
use crate::model::DEFAULT_NAMESPACE;
use crate::spec::jobspec::{
    Diagnostic, JobFile, JobFileContent, JobInputs, SensitiveNames, Severity, SourceFile,
    decode_lossily, limits, looks_like_job, preview,
};

/// A file that may hold a job, or one of the jobs that `trueup.hcl` makes from a file.
pub struct Candidate<'a> {
    pub path: String,
    pub instance: Option<&'a Instance>,
}

impl<'a> From<&'a Instance> for Candidate<'a> {
    fn from(instance: &'a Instance) -> Self {
        Self { path: instance.path.clone(), instance: Some(instance) }
    }
}

impl From<String> for Candidate<'_> {
    fn from(path: String) -> Self {
        Self { path, instance: None }
    }
}

pub struct JobReader<'a> {
    pub settings: &'a Settings,
    pub source: &'a Source,
    pub opened: &'a OpenedSource,
    pub values: &'a Values,
}

impl JobReader<'_> {
    /// The calling thread needs a stack for the parser.
    pub fn read_and_validate(&self, paths: &[Candidate]) -> Vec<JobFile> {
        map_on_threads(paths, |candidate| {
            let mut file = self.read(candidate);
            file.validate();
            self.refuse_in_preview(&mut file);
            file
        })
    }

    fn refuse_in_preview(&self, file: &mut JobFile) {
        if let (Some(preview), JobFileContent::Job(parsed)) =
            (&self.settings.preview, &file.content)
        {
            let refusals = preview::refusals(&parsed.job, preview).into_iter();
            let errors = refusals.map(|it| it.into_error(&parsed.source_map, &parsed.secrets));
            file.diagnostics.extend(errors.take(limits::DIAGNOSTICS));
        }
    }

    pub fn read(&self, Candidate { path, instance }: &Candidate) -> JobFile {
        let name = self.opened.display_path(path);
        let without_job =
            |content, diagnostics| JobFile { content, variables: Vec::new(), diagnostics };
        let broken =
            |message| without_job(JobFileContent::Broken, vec![Diagnostic::error(message)]);
        let files = SettingsFiles::new(self.source, self.opened);
        let bytes = match instance {
            Some(instance) => files.bytes(&instance.place),
            None => files
                .resolver
                .read_up_to(path, limits::FILE_BYTES)
                .map_err(|error| Diagnostic::error(format!("{name} {error}"))),
        };
        let bytes = match bytes {
            Ok(bytes) => bytes,
            Err(error) => return without_job(JobFileContent::Broken, vec![error]),
        };
        let is_named = instance.is_some() || self.opened.file.as_ref() == Some(path);
        let is_meant_as_job = || {
            is_named
                || path.ends_with(".nomad")
                || path.contains(".nomad.")
                || looks_like_job(&decode_lossily(&bytes).0)
        };
        if path.ends_with(".json") && !is_meant_as_job() {
            return without_job(JobFileContent::NoJob("JSON without a job"), Vec::new());
        }

        let file = match SourceFile::decode(&name, &bytes) {
            Ok(text) => self.evaluate(&text, path, *instance),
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

    /// Only the file says which job it has. So it is read with the common values first, and again if that
    /// job has values of its own.
    fn evaluate(&self, text: &Arc<SourceFile>, path: &str, instance: Option<&Instance>) -> JobFile {
        let default = self.settings.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
        let of_result = |file: &JobFile| match &file.content {
            JobFileContent::Job(parsed) => Some(self.settings.values_of(&parsed.job.key())),
            _ => None,
        };
        let is_same = |a: &[&ValueSettings], b: &[&ValueSettings]| {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| std::ptr::eq(*a, *b))
        };
        let mut own = instance
            .map(|it| self.settings.values_of(&job_named(&it.label, default)))
            .unwrap_or_default();
        let mut file = self.evaluate_with(text, path, instance, &own);
        if let Some(found) = of_result(&file).filter(|found| !is_same(found, &own)) {
            (file, own) = (self.evaluate_with(text, path, instance, &found), found);
        }
        if of_result(&file).is_some_and(|found| !is_same(&found, &own)) {
            let error = Diagnostic::error(format!(
                "the values that trueup.hcl gives the job of {} change its ID or namespace",
                text.name
            ));
            file.diagnostics.push(
                error.help(
                    "name the file in the job's block with `file`, so that the label is its ID",
                ),
            );
        } else if let JobFileContent::Job(parsed) = &file.content {
            let stray = instance.filter(|it| {
                it.names().0.is_some_and(|namespace| namespace != parsed.job.namespace())
            });
            let error = |it: &Instance| {
                Diagnostic::error(format!(
                    "this file puts `{}` in the namespace {}",
                    it.label,
                    parsed.job.namespace()
                ))
            };
            file.diagnostics.extend(stray.map(|it| {
                it.place.mark(error(it)).help("take the namespace out of the label or of the file")
            }));
            let is_template = instance.is_some_and(|it| it.is_template);
            let unused = own
                .iter()
                .flat_map(|it| &it.names)
                .filter(|it| !file.variables.contains(&it.text) && self.source.base.is_none());
            let unused = Vec::from_iter(unused.take(limits::DIAGNOSTICS).map(|name| {
                // Terraform lets a template leave a value unused.
                let (severity, verb) = if is_template {
                    (Severity::Warning, "use")
                } else {
                    (Severity::Error, "declare")
                };
                let diagnostic = name.mark(Diagnostic::new(
                    severity,
                    format!("{} does not {verb} `{}`", text.name, name.text),
                ));
                let mut diagnostic =
                    diagnostic.suggest(&name.text, file.variables.iter().map(String::as_str));
                diagnostic.redact(&parsed.secrets, &self.values.sensitive);
                diagnostic.help("correct the name, or delete the value")
            }));
            file.diagnostics.extend(unused);
        }
        file
    }

    fn evaluate_with(
        &self,
        text: &Arc<SourceFile>,
        path: &str,
        instance: Option<&Instance>,
        own: &[&ValueSettings],
    ) -> JobFile {
        let folder = tree::join(&self.opened.root, tree::parent(path));
        let values = (!own.is_empty()).then(|| self.values.with(own));
        let (namespace, id) = instance.map(Instance::names).unzip();
        let inputs = JobInputs {
            values: values.as_ref().unwrap_or(&self.values.common),
            files: &FileResolver::for_job_in(&folder, self.source, self.opened),
            names: SensitiveNames {
                sensitive: &self.values.sensitive,
                not_sensitive: &self.settings.not_sensitive,
            },
            id,
            namespace: namespace.flatten().or(self.settings.namespace.as_deref()),
            preview: self.settings.preview.as_ref().map(|it| &*it.name),
            seed: uuid::Uuid::new_v4().into_bytes(),
        };
        match &self.source.cache {
            _ if instance.is_some_and(|it| it.is_template) => JobFile::read_template(text, inputs),
            Some(cache) => cache.read_job(text, inputs, own.is_empty()),
            None => JobFile::read(text, inputs),
        }
    }
}
