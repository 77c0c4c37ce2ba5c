//! Loads an opened source, and decides which of its problems fail the load.

use super::found::Found;
use super::job_loader::{Loader, failed_to_read, sorted_by_position};
use std::collections::BTreeSet;
use std::sync::Arc;

use super::chosen_settings::ChosenSettings;
use super::config::Source;
use super::cross_checks::Problem;
use super::error::LoadError;
use super::loaded::{LoadedJob, LoadedSource};
use super::open::OpenedSource;
use crate::spec::jobspec::{Diagnostic, JobFileContent};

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
            jobs: found.jobs.into_iter().map(Arc::new).collect(),
            files_with_warnings: found.problems.into_iter().flat_map(|it| it.files).collect(),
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
        loader.map(|it| it.read_all()).unwrap_or_default()
    };
    let mut found = opened.tree.read_optional(read);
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
    let mut found = loader.read_all();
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
