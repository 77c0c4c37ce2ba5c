//! Takes a snapshot, by reading each source in each of its environments.

use std::collections::BTreeMap;

use super::editor::Editor;
use super::snapshot::{Snapshot, SourceJob, View};
use crate::gitops::source::error::LoadError;
use crate::gitops::source::members::listed_folders;
use crate::gitops::source::without_effect;
use crate::model::DEFAULT_NAMESPACE;

impl Editor<'_> {
    pub fn snapshot(&mut self) -> Result<Snapshot, LoadError> {
        let listed = self.in_view(&View::default(), |_, settings, opened| {
            match (&opened.file, without_effect::settings_above(opened)) {
                (Some(_), _) => Ok(Vec::new()),
                (None, Some(error)) => Err(error.into()),
                (None, None) => listed_folders(opened, settings, false),
            }
        })?;
        let mut snapshot = Snapshot::default();
        self.add_source(String::new(), &mut snapshot)?;
        for folder in listed {
            match self.add_source(folder.clone(), &mut snapshot) {
                Err(LoadError::Invalid(errors)) => {
                    snapshot.errors.extend(errors.clone());
                    snapshot.unread.extend(errors.into_iter().map(|it| (folder.clone(), it)));
                }
                added => added?,
            }
        }
        Ok(snapshot)
    }

    fn add_source(&mut self, folder: String, snapshot: &mut Snapshot) -> Result<(), LoadError> {
        for label in self.add_view(View { folder: folder.clone(), environment: None }, snapshot)? {
            snapshot.environments.insert(label.clone());
            self.add_view(View { folder: folder.clone(), environment: Some(label) }, snapshot)?;
        }
        Ok(())
    }

    /// Returns the source's environments.
    fn add_view(&mut self, view: View, snapshot: &mut Snapshot) -> Result<Vec<String>, LoadError> {
        self.in_view(&view, |loader, settings, opened| {
            let found = loader.read_all();
            let is_deployed = view.environment.is_some() || settings.environments.is_empty();
            for problem in
                found.problems.iter().filter(|it| is_deployed && it.diagnostic.is_error())
            {
                let is_unread =
                    problem.files.iter().any(|it| found.variables.get(it) == Some(&None));
                let entry = (view.folder.clone(), problem.diagnostic.clone());
                snapshot
                    .unread
                    .extend(Some(entry).filter(|it| is_unread && !snapshot.unread.contains(it)));
                snapshot.errors.push(problem.diagnostic.clone());
            }
            let of_values = loader.values.diagnostics.iter().filter(|it| it.is_error());
            snapshot.unread_values.extend(of_values.clone().map(ToString::to_string));
            snapshot.errors.extend(of_values.cloned());
            snapshot.policies.insert(view.folder.clone(), settings.images.clone());

            let mut ids = BTreeMap::<String, usize>::new();
            found.jobs.iter().for_each(|it| *ids.entry(it.job.id.clone()).or_default() += 1);
            let namespace = settings.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
            snapshot.jobs.extend(found.jobs.into_iter().map(|loaded| {
                let key = loaded.job.key();
                SourceJob {
                    view: view.clone(),
                    name: if key.namespace == namespace { key.id.clone() } else { key.qualified() },
                    labels: key
                        .labels()
                        .into_iter()
                        .filter(|it| *it != key.id || ids[&key.id] == 1)
                        .collect(),
                    is_deployed,
                    is_selected: opened.file.as_ref().is_none_or(|it| *it == loaded.path),
                    address: settings.address.clone(),
                    loaded,
                }
            }));
            Ok(settings.environments.clone())
        })
    }
}
