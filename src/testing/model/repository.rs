//! One source's commit graph, in memory: a main branch, and one more for work in progress.

use std::sync::Arc;

use super::tree::{Edit, Tree};

/// A commit's position in its repository. A later commit has a higher one.
pub type CommitId = usize;

#[derive(Clone, Debug, PartialEq)]
pub enum Push {
    Commit(Vec<Edit>),
    /// Commits the files of the head's parent.
    Revert,
    /// Commits to the other branch, which starts at the head of the main one.
    Branch(Vec<Edit>),
    Merge,
    /// Drops the head, and commits these edits in its place if there are any.
    Force(Vec<Edit>),
}

/// Which commit a command runs at.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Checkout {
    #[default]
    Head,
    /// The head's nth ancestor.
    Back(u8),
    Branch,
    Commit(CommitId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Commit {
    pub id: CommitId,
    /// One bit for this commit, and one for each of its ancestors.
    history: u128,
}

impl Commit {
    pub fn contains(self, other: Self) -> bool {
        self.history >> other.id & 1 == 1
    }
}

#[derive(Clone)]
struct Entry {
    commit: Commit,
    tree: Arc<Tree>,
    first_parent: CommitId,
}

#[derive(Clone)]
pub struct Repository {
    commits: Vec<Entry>,
    head: CommitId,
    /// The other branch's head, and its edits since it was started.
    branch: Option<(CommitId, Vec<Edit>)>,
}

impl Repository {
    pub fn new() -> Self {
        let commit = Commit { id: 0, history: 1 };
        let root = Entry { commit, tree: Tree::empty().into(), first_parent: 0 };
        Self { commits: vec![root], head: 0, branch: None }
    }

    pub fn tree(&self, commit: CommitId) -> &Arc<Tree> {
        &self.commits[commit].tree
    }

    pub fn head(&self) -> &Tree {
        self.tree(self.head)
    }

    pub fn commits(&self) -> Vec<Commit> {
        self.commits.iter().map(|entry| entry.commit).collect()
    }

    pub fn resolve(&self, checkout: Checkout) -> CommitId {
        match checkout {
            Checkout::Head => self.head,
            Checkout::Back(count) => (0..count).fold(self.head, |it, _| self.parent(it)),
            Checkout::Branch => self.branch.as_ref().map_or(self.head, |it| it.0),
            Checkout::Commit(commit) => commit,
        }
    }

    /// The empty root is never checked out again, so the first commit is its own parent.
    fn parent(&self, commit: CommitId) -> CommitId {
        Some(self.commits[commit].first_parent).filter(|it| *it > 0).unwrap_or(commit)
    }

    pub fn push(&mut self, push: &Push) {
        let (head, parent) = (self.head, self.parent(self.head));
        match push {
            Push::Commit(edits) => self.head = self.commit(&[head], self.head().edited(edits)),
            Push::Revert => self.head = self.commit(&[head], self.tree(parent).edited(&[])),
            Push::Branch(edits) => {
                let (tip, earlier) = self.branch.take().unwrap_or((head, Vec::new()));
                let tip = self.commit(&[tip], self.tree(tip).edited(edits));
                self.branch = Some((tip, [&earlier[..], edits].concat()));
            }
            Push::Merge => {
                let Some((tip, edits)) = self.branch.take() else { return };
                self.head = self.commit(&[head, tip], self.head().edited(&edits));
            }
            Push::Force(edits) if edits.is_empty() => self.head = parent,
            Push::Force(edits) => {
                self.head = self.commit(&[parent], self.tree(parent).edited(edits))
            }
        }
    }

    fn commit(&mut self, parents: &[CommitId], tree: Tree) -> CommitId {
        let id = self.commits.len();
        let history =
            parents.iter().fold(1 << id, |all, it| all | self.commits[*it].commit.history);
        let commit = Commit { id, history };
        self.commits.push(Entry { commit, tree: tree.into(), first_parent: parents[0] });
        id
    }
}
