//! What git knows about a working tree that its files do not show.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use git2::{IndexEntryExtendedFlag, Repository, StatusOptions};

use super::entry_kind::SUBMODULE_MODE;
use super::file_names::is_named_like_job;
use super::os_names::{path_of, text_of_bytes};
use super::tree;

/// What git's index lists. Paths are relative to the top of the working tree.
#[derive(Default)]
pub struct Index {
    /// The files that git tracks. `.gitignore` does not apply to them.
    tracked: BTreeSet<String>,
    /// Submodules that were never initialised, and job files that a sparse checkout leaves out. Their
    /// jobs are unknown, and must not be treated as deleted.
    pub absent: Vec<String>,
}

impl Index {
    pub fn of(repository: &Repository) -> Result<Self, git2::Error> {
        let mut index = Self::default();
        index.add(repository, "")?;
        Ok(index)
    }

    fn add(&mut self, repository: &Repository, prefix: &str) -> Result<(), git2::Error> {
        let Some(top) = repository.workdir() else { return Ok(()) };
        for entry in repository.index()?.iter() {
            let own_path = text_of_bytes(&entry.path);
            let (path, on_disk) = (tree::join(prefix, &own_path), || top.join(path_of(&own_path)));
            let flags = IndexEntryExtendedFlag::from_bits_truncate(entry.flags_extended);
            if entry.mode == SUBMODULE_MODE as u32 {
                match Repository::open(on_disk()) {
                    Ok(inner) if inner.workdir() == Some(&on_disk()) => self.add(&inner, &path)?,
                    _ if on_disk().read_dir().is_ok_and(|mut files| files.next().is_some()) => {}
                    _ => self.absent.push(path.clone()),
                }
            } else if flags.is_skip_worktree()
                && is_named_like_job(&own_path)
                && on_disk().symlink_metadata().is_err()
            {
                self.absent.push(path.clone());
            }
            self.tracked.insert(path);
        }
        Ok(())
    }

    /// Whether git tracks this file, or one in this folder.
    pub fn tracks(&self, path: &str) -> bool {
        let as_folder = format!("{path}/");
        let first_after = self.tracked.range(as_folder.clone()..).next();
        self.tracked.contains(path) || first_after.is_some_and(|it| it.starts_with(&as_folder))
    }
}

/// Whether the files in a folder of the working tree differ from the commit's.
pub fn is_dirty(repository: &Repository, folder: &str) -> Result<bool, git2::Error> {
    let mut options = StatusOptions::new();
    options.include_untracked(true).disable_pathspec_match(true);
    if !folder.is_empty() {
        options.pathspec(path_of(folder));
    }
    let (changes, index) = (repository.statuses(Some(&mut options))?, repository.index()?);
    // libgit2 takes a file that a sparse checkout leaves out for a deleted one.
    let is_left_out = |change: &git2::StatusEntry| {
        let entry = || index.get_path(&path_of(&text_of_bytes(change.path_bytes())), 0);
        change.status() == git2::Status::WT_DELETED
            && entry().is_some_and(|it| {
                IndexEntryExtendedFlag::from_bits_truncate(it.flags_extended).is_skip_worktree()
            })
    };
    Ok(!changes.iter().all(|it| is_left_out(&it)))
}

/// The inode and modification time of git's index. Git replaces the index whenever it changes the
/// working tree, so a different stamp means that the files may have changed.
#[derive(Clone, Copy, PartialEq)]
pub struct IndexStamp(u64, i64, i64);

impl IndexStamp {
    pub fn of(git_dir: &Path) -> Option<Self> {
        let index = git_dir.join("index").metadata().ok()?;
        Some(Self(index.ino(), index.mtime(), index.mtime_nsec()))
    }
}
