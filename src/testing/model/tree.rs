//! The files and settings of one commit, and the edits that lead to the next.

use std::collections::BTreeSet;

use super::names::{Key, Name, Namespace};
use super::spec::Spec;

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    /// Stands for the file's path.
    pub number: u8,
    pub name: Name,
    /// Without one, the run's namespace applies.
    pub namespace: Option<Namespace>,
    pub spec: Spec,
    pub after: Vec<Name>,
    pub self_heal: bool,
    pub moved_from: Option<(Name, Option<Namespace>)>,
    pub is_excluded: bool,
}

impl File {
    pub fn key(&self, ambient: Namespace) -> Key {
        self.name.within(self.namespace.unwrap_or(ambient))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tree {
    /// A job comes only after jobs that are earlier in this list, so there is no cycle.
    pub files: Vec<File>,
    /// The names with `prune = false`, whether or not they have a file.
    pub protected: BTreeSet<Name>,
    pub max_prune: usize,
    /// No deploy window is open.
    pub is_frozen: bool,
    /// It has a linked folder or a submodule that is not read.
    pub has_unread_folder: bool,
}

/// An edit that does not apply to a tree does nothing, so any step can be left out of a history.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit {
    /// Adds a file, or changes what it holds.
    Write(Name, Spec),
    Delete(Name),
    Rename {
        from: Name,
        to: Name,
        moved_from: bool,
        keeps_file: bool,
    },
    Move {
        name: Name,
        to: Namespace,
        moved_from: bool,
    },
    After(Name, Option<Name>),
    Prune(Name, bool),
    SelfHeal(Name, bool),
    Exclude(Name, bool),
    MaxPrune(usize),
    Freeze(bool),
    UnreadFolder(bool),
}

/// A job or a variable that a commit asks for, in one run's namespace.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub key: Key,
    pub file: u8,
    pub spec: Spec,
    pub after: Vec<Key>,
    pub prune: bool,
    pub self_heal: bool,
    pub moved_from: Option<Key>,
    pub names_its_namespace: bool,
}

impl Tree {
    pub fn empty() -> Self {
        Self {
            files: Vec::new(),
            protected: BTreeSet::new(),
            max_prune: 2,
            is_frozen: false,
            has_unread_folder: false,
        }
    }

    pub fn file(&self, name: Name) -> Option<&File> {
        self.files.iter().find(|file| file.name == name)
    }

    pub fn edited(&self, edits: &[Edit]) -> Self {
        let mut tree = self.clone();
        edits.iter().for_each(|edit| tree.apply(*edit));
        tree
    }

    fn change(&mut self, name: Name, change: impl FnOnce(&mut File)) {
        self.files.iter_mut().find(|file| file.name == name).map(change);
    }

    fn unused_number(&self) -> u8 {
        (0..).find(|number| self.files.iter().all(|file| file.number != *number)).unwrap()
    }

    fn apply(&mut self, edit: Edit) {
        match edit {
            Edit::Write(name, spec) if self.file(name).is_none() => self.files.push(File {
                number: self.unused_number(),
                name,
                namespace: None,
                spec,
                after: Vec::new(),
                self_heal: true,
                moved_from: None,
                is_excluded: false,
            }),
            Edit::Write(name, spec) => self.change(name, |file| file.spec = spec),
            Edit::Delete(name) => self.files.retain(|file| file.name != name),
            Edit::Rename { to, .. } if self.file(to).is_some() => {}
            Edit::Rename { from, to, moved_from, keeps_file } => {
                let number = self.unused_number();
                self.change(from, |file| {
                    file.name = to;
                    file.number = if keeps_file { file.number } else { number };
                    file.moved_from = moved_from.then_some((from, file.namespace));
                });
                let mentions = self.files.iter_mut().flat_map(|file| &mut file.after);
                mentions.filter(|it| **it == from).for_each(|it| *it = to);
            }
            Edit::Move { name, to, moved_from } => self.change(name, |file| {
                file.moved_from = (moved_from && name.is_job()).then_some((name, file.namespace));
                file.namespace = Some(to);
            }),
            Edit::After(name, Some(earlier)) => self.change(name, |file| file.after.push(earlier)),
            Edit::After(name, None) => self.change(name, |file| file.after.clear()),
            Edit::Prune(name, true) => drop(self.protected.remove(&name)),
            Edit::Prune(name, false) => drop(self.protected.insert(name)),
            Edit::SelfHeal(name, heals) => self.change(name, |file| file.self_heal = heals),
            Edit::Exclude(name, is_excluded) => {
                self.change(name, |file| file.is_excluded = is_excluded && name.is_job());
            }
            Edit::MaxPrune(limit) => self.max_prune = limit,
            Edit::Freeze(is_frozen) => self.is_frozen = is_frozen,
            Edit::UnreadFolder(has) => self.has_unread_folder = has,
        }
    }

    /// What a valid source with these files asks for. Settings that would make it invalid, such as
    /// coming after a job that it lacks, are left out.
    pub fn wanted(&self, ambient: Namespace) -> Vec<Wanted> {
        let files = || self.files.iter().filter(|file| !file.is_excluded);
        let mut all: Vec<Wanted> = Vec::new();
        for file in files() {
            let is_free = |old: &Key| {
                files().all(|file| file.key(ambient) != *old)
                    && all.iter().all(|it| it.moved_from != Some(*old))
            };
            let old = file.moved_from.map(|(name, within)| name.within(within.unwrap_or(ambient)));
            let earlier = all.iter().map(|it| it.key).filter(|key| key.is_job());
            let volume = Name::Data.within(file.key(ambient).namespace);
            let has_volume = file.spec.has_volume && files().any(|it| it.key(ambient) == volume);
            let wanted = Wanted {
                key: file.key(ambient),
                file: file.number,
                spec: Spec { has_volume, ..file.spec },
                after: earlier.filter(|key| file.after.contains(&key.name)).collect(),
                prune: !self.protected.contains(&file.name),
                self_heal: file.self_heal,
                moved_from: old.filter(is_free),
                names_its_namespace: file.namespace.is_some() || file.name.is_cluster_wide(),
            };
            all.push(wanted);
        }
        all
    }
}
