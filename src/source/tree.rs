//! The files of a folder or of a commit, behind one interface that stays within its bounds.
//!
//! A path here is relative to the tree's root, with `/` between its parts; the root itself is "".

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use git2::{Oid, Repository};
use parking_lot::Mutex;

use crate::jobspec::FileError;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    Link,
    Submodule,
    /// A device, pipe or socket, which reading could block on.
    Special,
}

pub struct Tree {
    /// Where the tree is on disk, or would be. An absolute path under it is inside.
    pub root: PathBuf,
    commit: Option<Commit>,
}

type Listing = Arc<BTreeMap<String, (Kind, Oid)>>;

struct Commit {
    repository: Mutex<Repository>,
    tree: Oid,
    /// libgit2 would parse a large folder again for each file in it.
    listings: Mutex<HashMap<Oid, Listing>>,
    is_damaged: AtomicBool,
}

/// Where a path leads once its links are followed.
pub enum Resolved {
    Inside(String, Kind),
    /// Out of the tree, or into `.git`.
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

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Self::Missing,
            _ => Self::Unreadable(error.to_string()),
        }
    }
}

fn kind_on_disk(kind: std::fs::FileType) -> Kind {
    match kind {
        _ if kind.is_file() => Kind::File,
        _ if kind.is_dir() => Kind::Folder,
        _ if kind.is_symlink() => Kind::Link,
        _ => Kind::Special,
    }
}

/// At most `limit + 1` bytes, so that the caller can tell a file that is too long.
pub fn read_from_disk(path: &Path, limit: usize) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::with_capacity(4 << 10);
    std::fs::File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Tree {
    /// `root` must be canonical.
    pub fn on_disk(root: PathBuf) -> Self {
        Self { root, commit: None }
    }

    pub fn of_commit(repository: Repository, tree: Oid, root: PathBuf) -> Self {
        let (listings, is_damaged) = Default::default();
        Self {
            root,
            commit: Some(Commit { repository: repository.into(), tree, listings, is_damaged }),
        }
    }

    pub fn is_on_disk(&self) -> bool {
        self.commit.is_none()
    }

    /// Whether git has failed to read an object that the commit names.
    pub fn is_damaged(&self) -> bool {
        self.commit.as_ref().is_some_and(|commit| commit.is_damaged.load(Ordering::Relaxed))
    }

    /// This method and the next two follow no links: `resolve` the path first.
    fn kind(&self, path: &str) -> Result<Kind, FileError> {
        match &self.commit {
            Some(commit) => Ok(commit.entry(path)?.0),
            None => Ok(kind_on_disk(self.root.join(path).symlink_metadata()?.file_type())),
        }
    }

    /// Sorted by name.
    pub fn children(&self, folder: &str) -> Result<Vec<(String, Kind)>, FileError> {
        let Some(commit) = &self.commit else {
            let entries = self.root.join(folder).read_dir()?.map(|entry| {
                let entry = entry?;
                Ok((
                    entry.file_name().to_string_lossy().into_owned(),
                    kind_on_disk(entry.file_type()?),
                ))
            });
            return Ok(entries.collect::<io::Result<BTreeMap<_, _>>>()?.into_iter().collect());
        };
        let listing = commit.listing(commit.entry(folder)?.1)?;
        Ok(listing.iter().map(|(name, (kind, _))| (name.clone(), *kind)).collect())
    }

    /// At most `limit + 1` bytes.
    pub fn read(&self, path: &str, limit: usize) -> Result<Vec<u8>, FileError> {
        let Some(commit) = &self.commit else {
            return read_from_disk(&self.root.join(path), limit);
        };
        let id = commit.entry(path)?.1;
        let repository = commit.repository.lock();
        let blob = repository.find_blob(id).map_err(|error| commit.damage(&error))?;
        Ok(blob.content()[..blob.size().min(limit + 1)].to_vec())
    }

    fn link_target(&self, path: &str) -> Result<String, FileError> {
        if self.is_on_disk() {
            return Ok(self.root.join(path).read_link()?.to_string_lossy().into_owned());
        }
        Ok(String::from_utf8_lossy(&self.read(path, 4 << 10)?).into_owned())
    }

    /// Follows `path` from a folder that is itself resolved. It never looks outside the tree.
    pub fn resolve(&self, from: &str, path: &str) -> Result<Resolved, FileError> {
        let (mut at, mut kind, mut rest) = (from.to_owned(), Kind::Folder, path.to_owned());
        for _ in 0..=MOST_LINKS {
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
                if kind == Kind::Submodule {
                    return Err(FileError::Unreadable("it is in a submodule".into()));
                }
                at = if part == ".." { parent(&at).to_owned() } else { join(&at, part) };
                kind = self.kind(&at)?;
                if kind == Kind::Link {
                    break;
                }
            }
            if kind != Kind::Link {
                return Ok(Resolved::Inside(at, kind));
            }
            rest = parts.fold(self.link_target(&at)?, |path, part| format!("{path}/{part}"));
            (at, kind) = (parent(&at).to_owned(), Kind::Folder);
        }
        Err(FileError::Unreadable("its symbolic links form a loop".into()))
    }
}

impl Commit {
    fn damage(&self, error: &git2::Error) -> FileError {
        self.is_damaged.store(true, Ordering::Relaxed);
        FileError::Unreadable(error.message().into())
    }

    fn entry(&self, path: &str) -> Result<(Kind, Oid), FileError> {
        let mut parts = path.split('/').filter(|part| !part.is_empty());
        parts.try_fold((Kind::Folder, self.tree), |(kind, id), name| match kind {
            Kind::Folder => self.listing(id)?.get(name).copied().ok_or(FileError::Missing),
            _ => Err(FileError::Missing),
        })
    }

    fn listing(&self, id: Oid) -> Result<Listing, FileError> {
        if let Some(listing) = self.listings.lock().get(&id) {
            return Ok(listing.clone());
        }
        let repository = self.repository.lock();
        let tree = repository.find_tree(id).map_err(|error| self.damage(&error))?;
        let entries = tree.iter().map(|entry| {
            let kind = match entry.filemode() {
                0o040_000 => Kind::Folder,
                0o120_000 => Kind::Link,
                0o160_000 => Kind::Submodule,
                _ => Kind::File,
            };
            (String::from_utf8_lossy(entry.name_bytes()).into_owned(), (kind, entry.id()))
        });
        let listing = Arc::new(entries.collect::<BTreeMap<_, _>>());
        self.listings.lock().insert(id, listing.clone());
        Ok(listing)
    }
}
