//! How the commit that a source is read at relates to another, as far as its repository can tell.

use std::collections::BTreeSet;

use std::{fs, io};

use git2::{ErrorCode, Oid, Repository};

use super::file_names::SETTINGS_FILE;
use super::os_names::path_of;
use super::revision::Revision;
use super::settings::Settings;
use super::threads::on_own_thread;
use crate::host::read_text;
use crate::model::{Relation, SourceOrigin, decode_text};
use crate::spec::jobspec::{SourceFile, limits};

impl Revision {
    pub fn relation_to(&self, other: &str) -> Relation {
        let known = || {
            let (own, other) = (full_id(self.commit.as_ref()?)?, full_id(other)?);
            if own == other {
                return Some(Relation::Contains);
            }
            relation(&Repository::open(self.git_dir.as_ref()?).ok()?, own, other)
        };
        known().unwrap_or(Relation::Unknown)
    }

    /// Unlike `relation_to`, this holds for the parent of a merge in a clone of depth one too.
    pub(super) fn descends_from(&self, other: &str) -> bool {
        let names_it = || {
            let repository = Repository::open(self.git_dir.as_ref()?).ok()?;
            let commit = repository.find_commit(full_id(self.commit.as_ref()?)?).ok()?;
            Some(
                String::from_utf8_lossy(commit.raw_header_bytes())
                    .lines()
                    .any(|it| it.strip_prefix("parent ") == Some(other)),
            )
        };
        self.relation_to(other) == Relation::Contains || names_it() == Some(true)
    }

    /// Leaves out the commits that this one contains. It walks the history once, however many there are.
    pub fn not_contained(&self, commits: Vec<String>) -> Vec<String> {
        let mut left = BTreeSet::from_iter(commits);
        let mut walk = || {
            let repository = Repository::open(self.git_dir.as_ref()?).ok()?;
            let mut ancestors = repository.revwalk().ok()?;
            ancestors.push(full_id(self.commit.as_ref()?)?).ok()?;
            while !left.is_empty() {
                left.remove(&ancestors.next()?.ok()?.to_string());
            }
            Some(())
        };
        // Whatever the walk has not reached is compared by itself later.
        let _ = walk();
        left.into_iter().collect()
    }

    /// Whether the repository has any of these commits. A shallow clone that has none cannot tell.
    pub fn has_any(&self, commits: &[&str]) -> Option<bool> {
        let repository = Repository::open(self.git_dir.as_ref()?).ok()?;
        let has = commits
            .iter()
            .filter_map(|it| full_id(it))
            .any(|it| repository.find_commit(it).is_ok());
        let cut_off = shallow_commits(&repository)?;
        // The oldest commits of a shallow clone still name their parents.
        let names_one = |id: &Oid| {
            let commit = repository.find_commit(*id);
            let header = commit
                .map(|it| String::from_utf8_lossy(it.raw_header_bytes()).into_owned())
                .unwrap_or_default();
            header
                .lines()
                .filter_map(|it| it.strip_prefix("parent "))
                .any(|it| commits.contains(&it))
        };
        let has = has || cut_off.iter().any(names_one);
        (has || cut_off.is_empty()).then_some(has)
    }

    /// Whether this commit or working tree has a source with this name in the folder of `other`. Outside
    /// git, that is a folder of this machine.
    pub fn has_source_at(&self, other: &SourceOrigin, name: &str) -> bool {
        let file = path_of(&other.folder).join(SETTINGS_FILE);
        let read = || {
            let Some(git_dir) = &self.git_dir else {
                return read_text(path_of(&other.repository).join(&file)).ok();
            };
            let repository = Repository::open(git_dir).ok()?;
            if self.is_from_disk {
                return read_text(repository.workdir()?.join(&file)).ok();
            }
            let tree = repository.find_commit(full_id(self.commit.as_ref()?)?).ok()?.tree().ok()?;
            let id = tree.get_path(&file).ok()?.id();
            let size = repository.odb().ok()?.read_header(id).ok()?.0;
            let blob = (size <= limits::FILE_BYTES).then(|| repository.find_blob(id).ok())??;
            Some(decode_text(blob.content()).0)
        };
        let named = || Settings::read(&SourceFile::new(SETTINGS_FILE, read()?), None).ok()?.name;
        on_own_thread(named).is_ok_and(|found| found.as_deref() == Some(name))
    }
}

/// libgit2 would pad a short id with zeros.
fn full_id(text: &str) -> Option<Oid> {
    text.parse().ok().filter(|id: &Oid| id.as_bytes().len() * 2 == text.len())
}

fn relation(repository: &Repository, own: Oid, other: Oid) -> Option<Relation> {
    repository.find_commit(own).ok()?;
    let cut_off = shallow_commits(repository)?;
    if let Err(error) = repository.find_commit(other) {
        let is_certain = error.code() == ErrorCode::NotFound && cut_off.is_empty();
        return is_certain.then_some(Relation::Missing);
    }
    if repository.graph_descendant_of(own, other).ok()? {
        return Some(Relation::Contains);
    }
    if repository.graph_descendant_of(other, own).ok()? {
        return Some(Relation::Older);
    }
    if !cut_off.is_empty() {
        repository.merge_base(own, other).ok()?;
        // A merge base alone proves nothing: `other` may lie behind a merged branch that is cut off.
        let mut only_own = repository.revwalk().ok()?;
        only_own.push(own).and_then(|()| only_own.hide(other)).ok()?;
        if !only_own.all(|id| id.is_ok_and(|id| !cut_off.contains(&id))) {
            return None;
        }
    }
    Some(Relation::Diverged)
}

/// The commits whose parents a shallow clone has left out.
fn shallow_commits(repository: &Repository) -> Option<BTreeSet<Oid>> {
    match fs::read_to_string(repository.commondir().join("shallow")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Some(BTreeSet::new()),
        list => list.ok()?.lines().map(full_id).collect(),
    }
}
