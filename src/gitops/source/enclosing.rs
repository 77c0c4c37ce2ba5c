//! The search for the source that a job file is part of, through the folders above the file.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::file_names::SETTINGS_FILE;
use super::tree::{self, Tree};
use crate::spec::jobspec::FileError;

/// A folder above a job file's own, from which the file may have been applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnclosingSource {
    /// The owner that the folder has as a source.
    pub owner: String,
    /// The path from that folder to the file's folder. It ends in `/`.
    pub prefix: String,
}

/// A folder of a tree and those above it, nearest first.
pub fn upwards(folder: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(folder), |it| (!it.is_empty()).then(|| tree::parent(it)))
}

/// The nearest folder at or above `folder` that has a `trueup.hcl`.
pub fn nearest_root<'a>(tree: &Tree, folder: &'a str) -> Option<&'a str> {
    upwards(folder).find(|it| !matches!(tree.resolve(it, SETTINGS_FILE), Err(FileError::Missing)))
}

/// The path from `above` to a folder at or below it.
pub fn path_from<'a>(above: &str, folder: &'a str) -> &'a str {
    folder[above.len()..].trim_start_matches('/')
}

/// The highest folder that the search may reach outside git. It does not go above the working
/// directory. Elsewhere it also stops below a folder such as `/tmp`, where anybody could have put a
/// `trueup.hcl`.
pub fn top_outside_git(folder: &Path) -> &Path {
    let Ok(working) = std::env::current_dir() else { return folder };
    let is_public = |it: &Path| it.metadata().is_ok_and(|it| it.permissions().mode() & 0o002 != 0);
    let may_enter =
        |it: &&Path| it.starts_with(&working) || !(working.starts_with(it) || is_public(it));
    folder.ancestors().skip(1).take_while(may_enter).last().unwrap_or(folder)
}
