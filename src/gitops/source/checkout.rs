//! What git knows about a working tree that its files do not show.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use git2::{IndexEntryExtendedFlag, Repository, StatusOptions};
use sha2::{Digest, Sha256};

use super::entry_kind::{EntryKind, SUBMODULE_MODE};

use super::os_names::{path_of, text_of_bytes};

use crate::model::is_lfs_pointer;

/// What git's index lists. Paths are relative to the top of the working tree.
#[derive(Default)]
pub struct Index {
    /// The files that git tracks. `.gitignore` does not apply to them.
    tracked: BTreeSet<String>,
    /// The files that a sparse checkout leaves out. They must not be taken for deleted ones.
    pub left_out: BTreeSet<String>,
    /// Submodules that are not checked out, so that their files are unknown.
    pub absent_submodules: Vec<String>,
    /// Symbolic links that git has written as plain files, because of `core.symlinks = false`.
    pub flat_links: BTreeSet<String>,
}

impl Index {
    pub fn of(repository: &Repository) -> Result<Self, git2::Error> {
        let mut index = Self::default();
        index.add(repository, "")?;
        Ok(index)
    }

    fn add(&mut self, repository: &Repository, prefix: &str) -> Result<(), git2::Error> {
        let Some(top) = repository.workdir() else { return Ok(()) };
        let has_links = repository.config()?.get_bool("core.symlinks").unwrap_or(true);
        for entry in repository.index()?.iter() {
            let own_path = text_of_bytes(&entry.path);
            let (path, on_disk) = (format!("{prefix}{own_path}"), || top.join(path_of(&own_path)));
            let flags = IndexEntryExtendedFlag::from_bits_truncate(entry.flags_extended);
            if entry.mode == SUBMODULE_MODE as u32 {
                match Repository::open(on_disk()) {
                    Ok(inner) if inner.workdir() == Some(&on_disk()) => {
                        self.add(&inner, &format!("{path}/"))?
                    }
                    _ if on_disk().read_dir().is_ok_and(|mut files| files.next().is_some()) => {}
                    _ => self.absent_submodules.push(path.clone()),
                }
            } else if flags.is_skip_worktree() && on_disk().symlink_metadata().is_err() {
                self.left_out.insert(path.clone());
            } else if !has_links
                && EntryKind::of_git_mode(entry.mode as i32) == EntryKind::Link
                && !on_disk().is_symlink()
            {
                self.flat_links.insert(path.clone());
            }
            self.tracked.insert(path);
        }
        Ok(())
    }

    /// Whether git tracks this file, or one in this folder.
    pub fn tracks(&self, path: &str) -> bool {
        self.tracked.contains(path) || below(&self.tracked, path).next().is_some()
    }

    /// The files in this folder that a sparse checkout leaves out, relative to it.
    pub fn left_out_below(&self, folder: &str) -> impl Iterator<Item = &str> {
        below(&self.left_out, folder)
    }
}

fn below<'a>(paths: &'a BTreeSet<String>, folder: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let start = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    paths.range(start.clone()..).map_while(move |it| it.strip_prefix(&start))
}

/// Whether the files in a folder of the working tree differ from the commit's.
pub fn is_dirty(repository: &Repository, folder: &str) -> Result<bool, git2::Error> {
    let mut options = StatusOptions::new();
    options.include_untracked(true).disable_pathspec_match(true);
    if !folder.is_empty() {
        options.pathspec(path_of(folder));
    }
    let (changes, index) = (repository.statuses(Some(&mut options))?, repository.index()?);
    let is_unchanged = |change: &git2::StatusEntry| {
        let path = path_of(&text_of_bytes(change.path_bytes())).to_owned();
        let entry = index.get_path(&path, 0)?;
        Some(match change.status() {
            // libgit2 takes a file that a sparse checkout leaves out for a deleted one.
            git2::Status::WT_DELETED => {
                IndexEntryExtendedFlag::from_bits_truncate(entry.flags_extended).is_skip_worktree()
            }
            // It runs no filter, so it compares a file from LFS with its pointer.
            git2::Status::WT_MODIFIED => points_to(
                repository.find_blob(entry.id).ok()?.content(),
                &repository.workdir()?.join(path),
            )?,
            _ => false,
        })
    };
    Ok(!changes.iter().all(|it| is_unchanged(&it) == Some(true)))
}

fn points_to(pointer: &[u8], file: &Path) -> Option<bool> {
    let pointer = str::from_utf8(pointer).ok().filter(|_| is_lfs_pointer(pointer))?;
    let wanted = pointer.lines().find_map(|it| it.strip_prefix("oid sha256:"))?;
    let (mut file, mut hash, mut buffer) =
        (File::open(file).ok()?, Sha256::new(), vec![0; 64 << 10]);
    while let count @ 1.. = file.read(&mut buffer).ok()? {
        hash.update(&buffer[..count]);
    }
    Some(hex::encode(hash.finalize()) == wanted)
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
