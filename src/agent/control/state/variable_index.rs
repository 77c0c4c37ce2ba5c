//! Finds the variables that have changed, and a folder's checksum, without looking at the others.

use crate::api::Checksum;
use crate::model::{SharedMap, Variable};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct VariableIndex {
    /// By modify index, namespace and path.
    by_change: SharedMap<(u64, String, String), ()>,
    /// Of all that is in a folder or below it, in any namespace.
    checksums: SharedMap<String, Checksum>,
    pub reverted: usize,
}

/// The folders that a path is in. The first is empty, and each other one ends with a slash.
pub(super) fn folders_of(path: &str) -> impl Iterator<Item = &str> {
    [""].into_iter().chain(path.match_indices('/').map(|(at, _)| &path[..=at]))
}

fn key_of(variable: &Variable) -> (u64, String, String) {
    (variable.modify_index, variable.namespace.clone(), variable.path.clone())
}

impl VariableIndex {
    pub fn link(&mut self, variable: &Variable) {
        self.by_change.insert(key_of(variable), ());
        self.reverted += usize::from(variable.reverted.is_some());
        self.edit_checksums(variable, Checksum::add);
    }

    pub fn unlink(&mut self, variable: &Variable) {
        self.by_change.remove(&key_of(variable));
        self.reverted -= usize::from(variable.reverted.is_some());
        self.edit_checksums(variable, Checksum::remove);
    }

    fn edit_checksums(&mut self, variable: &Variable, edit: fn(&mut Checksum, u64)) {
        for folder in folders_of(&variable.path).map(str::to_owned) {
            let mut checksum = self.checksums.remove(&folder).unwrap_or_default();
            edit(&mut checksum, variable.modify_index);
            if checksum != Checksum::default() {
                self.checksums.insert(folder, checksum);
            }
        }
    }

    /// It is `None` if the prefix is not a whole folder.
    pub fn checksum_of(&self, prefix: &str) -> Option<Checksum> {
        let is_folder = folders_of(prefix).last() == Some(prefix);
        is_folder.then(|| self.checksums.get(&prefix.to_owned()).copied().unwrap_or_default())
    }

    /// The namespace and path of each, in the order of their changes.
    pub fn changed_after(&self, index: u64) -> impl Iterator<Item = (&String, &String)> {
        let first = (index.saturating_add(1), String::new(), String::new());
        self.by_change.iter_from(&first).map(|((_, namespace, path), ())| (namespace, path))
    }
}
