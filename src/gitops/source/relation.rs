//! How the commit that a source is read at relates to another, as far as its repository can tell.

use std::collections::BTreeSet;
use std::{fs, io};

use git2::{ErrorCode, Oid, Repository};

use super::revision::Revision;
use crate::model::Relation;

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
