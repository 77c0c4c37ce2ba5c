//! What has been read from a source, before its problems are judged.

use std::collections::{BTreeMap, BTreeSet};

use super::cross_checks::Problem;
use super::discover::SkipReason;
use super::loaded::LoadedJob;
use super::object_files::ObjectFiles;
use super::variable_files::VariableFile;

/// What a source holds, errors and all.
#[derive(Default)]
pub struct Found {
    pub jobs: Vec<LoadedJob>,
    pub variable_files: Vec<VariableFile>,
    pub object_files: ObjectFiles,
    pub excluded_instances: BTreeSet<String>,
    /// The labels of the jobs that only other environments have, and the variables that those declare.
    pub absent: BTreeSet<String>,
    pub absent_variables: BTreeSet<String>,
    pub skipped: BTreeMap<String, SkipReason>,
    /// The variables that each file declares. A file that is too broken to tell has `None`.
    pub variables: BTreeMap<String, Option<Vec<String>>>,
    pub problems: Vec<Problem>,
    /// False if a file is too broken to tell which job it has.
    pub has_all_jobs: bool,
}

impl Found {
    pub fn leave_out_invalid(&mut self) {
        let errors = self.problems.iter().filter(|it| it.diagnostic.is_error());
        let invalid: BTreeSet<_> = errors.flat_map(|it| &it.files).collect();
        self.jobs.retain(|job| !invalid.contains(&job.path));
        self.skipped.extend(invalid.into_iter().map(|path| (path.clone(), SkipReason::Invalid)));
    }

    pub fn declared_in(&self, is_wanted: impl Fn(&str) -> bool) -> BTreeSet<&str> {
        let files = self.variables.iter().filter(|(path, _)| is_wanted(path));
        files.flat_map(|(_, names)| names.iter().flatten()).map(String::as_str).collect()
    }

    /// It is `None` if a name may be declared in a file that could not be read.
    pub fn all_declared(&self) -> Option<BTreeSet<&str>> {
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
    pub fn with_dependencies<'a>(&'a self, file: &'a str) -> BTreeSet<&'a str> {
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
