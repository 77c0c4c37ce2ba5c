//! The files of a folder or of a commit, behind one interface that never reads outside the tree.
//!
//! A path here is relative to the tree's root, with `/` between its parts. The root itself is "".

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::checkout::Index;
use super::commit::{Commit, ReadFailure};
use super::entry_kind::EntryKind;
use super::line_ends::{Folder, LineEnds};
use super::os_names::{path_of, text_of, text_of_bytes};
use super::read_cache::ReadCache;
use crate::model::is_lfs_pointer;
use crate::spec::jobspec::{FileError, limits};

/// The most symbolic links that are followed in one path. It is the same limit as Linux has.
const MAX_LINKS: usize = 40;
pub const SPARSE_REMEDY: &str =
    "`git sparse-checkout disable` gets every file, and --ref HEAD reads the commit instead";
pub const SUBMODULE_REMEDY: &str = "`git submodule update --init --recursive` gets it";

pub struct Tree {
    /// Where the tree is on disk, or would be if it were checked out. An absolute path under this
    /// one counts as inside the tree.
    pub root: PathBuf,
    commit: Option<Commit>,
    /// It is `None` outside git.
    line_ends: Option<LineEnds>,
    /// It is empty unless the tree is a checkout.
    pub index: Index,
    /// The files that are read as if they had this content, to try a change before it is made.
    pub edited: BTreeMap<String, Vec<u8>>,
    pub cache: Option<Arc<ReadCache>>,
    /// How often each file has been read, if that is counted.
    reads: Option<Mutex<HashMap<String, usize>>>,
}

/// Where a path leads once its links are followed.
pub enum Resolved {
    Inside(String, EntryKind),
    /// The path leads out of the tree, or into `.git`.
    Outside(PathBuf),
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() || name.is_empty() {
        format!("{folder}{name}")
    } else {
        format!("{folder}/{name}")
    }
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

fn in_absent_submodule(path: &str) -> FileError {
    FileError::Refused(format!(
        "is unknown, because the submodule {path} is not checked out; {SUBMODULE_REMEDY}"
    ))
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Self::Missing,
            _ => Self::Unreadable(error.to_string()),
        }
    }
}

/// Reads at most `limit + 1` bytes, so that the caller can tell when a file is too long.
pub fn read_from_disk(path: &Path, limit: usize) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::with_capacity(4 << 10);
    std::fs::File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Tree {
    /// `root` must be canonical.
    pub fn on_disk(root: PathBuf) -> Self {
        Self {
            root,
            commit: None,
            line_ends: None,
            index: Index::default(),
            edited: BTreeMap::new(),
            cache: None,
            reads: None,
        }
    }

    pub fn of_checkout(root: PathBuf, index: Index) -> Self {
        Self { line_ends: Some(LineEnds::default()), index, ..Self::on_disk(root) }
    }

    pub fn of_commit(commit: Commit, root: PathBuf) -> Self {
        Self { commit: Some(commit), ..Self::of_checkout(root, Index::default()) }
    }

    pub fn is_in_git(&self) -> bool {
        self.line_ends.is_some()
    }

    pub fn is_on_disk(&self) -> bool {
        self.commit.is_none()
    }

    pub fn commit(&self) -> Option<&Commit> {
        self.commit.as_ref()
    }

    /// Starts to count how often each file of a commit is read, and returns the counts so far.
    pub fn count_reads(&mut self) -> HashMap<String, usize> {
        let fresh = self.commit.as_ref().map(|_| Mutex::default());
        std::mem::replace(&mut self.reads, fresh).unwrap_or_default().into_inner()
    }

    pub fn read_failure(&self) -> Option<ReadFailure> {
        self.commit.as_ref()?.read_failure()
    }

    /// Runs `read`, for files that the load can do without. A submodule that it cannot fetch does
    /// not count as a read failure.
    pub fn read_optional<T>(&self, read: impl FnOnce() -> T) -> T {
        let intact = self.commit.as_ref().filter(|it| it.read_failure().is_none());
        let result = read();
        intact.into_iter().for_each(Commit::forget_unfetchable);
        result
    }

    /// This method, `children` and `read` do not follow links, so `resolve` the path first.
    fn kind(&self, path: &str) -> Result<EntryKind, FileError> {
        match &self.commit {
            _ if self.edited.contains_key(path) => Ok(EntryKind::File),
            Some(commit) => commit.kind(path),
            None if self.index.flat_links.contains(path) => Ok(EntryKind::Link),
            None => match self.root.join(path_of(path)).symlink_metadata().map_err(FileError::from)
            {
                Err(FileError::Missing) => self.kind_of_missing(path),
                found => Ok(EntryKind::of_file_type(found?.file_type())),
            },
        }
    }

    /// What git has not checked out is never just missing, or a job would be deployed without it.
    fn kind_of_missing(&self, path: &str) -> Result<EntryKind, FileError> {
        let index = &self.index;
        match index.absent_submodules.iter().find(|it| Path::new(path).starts_with(it)) {
            Some(submodule) if submodule == path => Ok(EntryKind::Folder),
            Some(submodule) => Err(in_absent_submodule(submodule)),
            None if index.left_out.contains(path) => {
                Err(FileError::Refused(format!("is not checked out; {SPARSE_REMEDY}")))
            }
            None if index.left_out_below(path).next().is_some() => Ok(EntryKind::Folder),
            None => Err(FileError::Missing),
        }
    }

    /// The files that git has not checked out, down to `depth` levels below a folder, and relative to it.
    pub fn left_out(&self, folder: &str, depth: usize) -> Result<Vec<String>, FileError> {
        let is_reached = |submodule: &&String| {
            Path::new(submodule).strip_prefix(folder).is_ok_and(|it| it.iter().count() < depth)
        };
        if let Some(submodule) = self.index.absent_submodules.iter().find(is_reached) {
            return Err(in_absent_submodule(submodule));
        }
        let names = self.index.left_out_below(folder).filter(|it| it.split('/').count() <= depth);
        Ok(names.map(str::to_owned).collect())
    }

    /// The folder's entries, sorted by name.
    pub fn children(&self, folder: &str) -> Result<Vec<(String, EntryKind)>, FileError> {
        if let Some(commit) = &self.commit {
            return commit.children(folder);
        }
        let entries = match self.root.join(path_of(folder)).read_dir().map_err(FileError::from) {
            Err(FileError::Missing) => return self.kind_of_missing(folder).map(|_| Vec::new()),
            entries => entries?,
        };
        let links = &self.index.flat_links;
        let entries = entries.map(|entry| {
            let entry = entry?;
            let name = text_of(entry.file_name());
            let is_link = !links.is_empty() && links.contains(&join(folder, &name));
            Ok((
                name,
                if is_link { EntryKind::Link } else { EntryKind::of_file_type(entry.file_type()?) },
            ))
        });
        Ok(entries.collect::<io::Result<BTreeMap<_, _>>>()?.into_iter().collect())
    }

    /// Reads a file's content, which is the same in every checkout. Of one over the limit, it reads a byte more.
    pub fn read(&self, path: &str, limit: usize) -> Result<Vec<u8>, FileError> {
        let bytes = self.read_bytes(path, limit)?;
        if is_lfs_pointer(&bytes) {
            let remedy = match self.commit {
                None => "`git lfs pull` gets the file",
                Some(_) => {
                    "a URL, --ref and --allowed-signers read the commit, which does not hold the \
                     file. Keep it out of LFS, or run `git lfs pull` in a checkout and use that \
                     checkout without those options"
                }
            };
            return Err(FileError::Refused(format!("is only a Git LFS pointer; {remedy}")));
        }
        let Some(line_ends) = self.line_ends.as_ref().filter(|_| bytes.len() <= limit) else {
            return Ok(bytes);
        };
        let checkout = self.is_on_disk().then_some(&*self.root);
        Ok(line_ends.convert(path, bytes, checkout, |folder| self.folder_for_line_ends(folder)))
    }

    fn folder_for_line_ends(&self, folder: &str) -> Folder {
        let path = join(folder, ".gitattributes");
        let attributes = match self.kind(&path) {
            Ok(EntryKind::File) => self.read_bytes(&path, limits::FILE_BYTES).unwrap_or_default(),
            _ => Vec::new(),
        };
        Folder { attributes, is_top: folder.is_empty() || self.is_submodule(folder) }
    }

    pub fn is_submodule(&self, folder: &str) -> bool {
        match &self.commit {
            Some(commit) => commit.is_submodule(folder),
            None => self.root.join(path_of(folder)).join(".git").exists(),
        }
    }

    /// Reads a file's bytes as they are stored.
    pub fn read_bytes(&self, path: &str, limit: usize) -> Result<Vec<u8>, FileError> {
        if let Some(edited) = self.edited.get(path) {
            return Ok(edited.clone());
        }
        if let Some(reads) = &self.reads {
            *reads.lock().entry(path.to_owned()).or_default() += 1;
        }
        match (&self.commit, &self.cache) {
            (Some(commit), Some(cache)) => {
                cache.read_blob(commit.object_id(path)?, limit, || commit.read(path, limit))
            }
            (Some(commit), None) => commit.read(path, limit),
            (None, _) => read_from_disk(&self.root.join(path_of(path)), limit),
        }
    }

    fn link_target(&self, path: &str) -> Result<String, FileError> {
        if self.is_on_disk() && !self.index.flat_links.contains(path) {
            return Ok(text_of(self.root.join(path_of(path)).read_link()?));
        }
        Ok(text_of_bytes(&self.read_bytes(path, 4 << 10)?))
    }

    /// Resolves `path`, starting at the folder `from`, which must be resolved already. It never
    /// looks outside the tree.
    pub fn resolve(&self, from: &str, path: &str) -> Result<Resolved, FileError> {
        let (mut at, mut kind, mut rest) = (from.to_owned(), EntryKind::Folder, path.to_owned());
        for _ in 0..=MAX_LINKS {
            if rest.starts_with('/') {
                let Ok(inside) = Path::new(&rest).strip_prefix(&self.root) else {
                    return Ok(Resolved::Outside(rest.into()));
                };
                (at, rest) = (String::new(), inside.to_string_lossy().into_owned());
            }
            let mut parts = rest.split('/').filter(|part| !matches!(*part, "" | "."));
            while let Some(part) = parts.next() {
                if (part == ".." && at.is_empty()) || part.eq_ignore_ascii_case(".git") {
                    let rest: PathBuf = [part].into_iter().chain(parts).collect();
                    return Ok(Resolved::Outside(self.root.join(at).join(rest)));
                }

                at = if part == ".." { parent(&at).to_owned() } else { join(&at, part) };
                kind = self.kind(&at)?;
                if kind == EntryKind::Link {
                    break;
                }
            }
            if kind != EntryKind::Link {
                return Ok(Resolved::Inside(at, kind));
            }
            rest = parts.fold(self.link_target(&at)?, |path, part| format!("{path}/{part}"));
            (at, kind) = (parent(&at).to_owned(), EntryKind::Folder);
        }
        Err(FileError::Unreadable("its symbolic links form a loop".into()))
    }
}
