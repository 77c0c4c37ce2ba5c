//! Opening a source: finding its file tree, its root in that tree, its revision and its default
//! owner.

use std::path::{Path, PathBuf};

use git2::{ErrorCode, Repository};

use super::checkout::{self, Index, IndexStamp};
use super::commit::{Commit, ReadFailure};
use super::config::Source;
use super::enclosing::{self, EnclosingSource};
use super::entry_kind::EntryKind;
use super::error::{LoadError, invalid};
use super::file_names;
use super::origin::remote_url;
use super::os_names::{path_of, text_of};
use super::remote::{FETCHED_HEAD, FetchedRepository, Remote};
use super::revision::Revision;
use super::settings_above;
use super::signers::AllowedSigners;
use super::submodule::{CommitStore, SubmoduleAccess};
use super::tree::{self, Resolved, Tree};
use super::unreadable;
use super::url::{self, GitUrl};
use crate::model::SourceOrigin;
use crate::spec::jobspec::{Diagnostic, FileError, clean_path};

/// The root that `abspath()` sees when a commit has no working tree. It is the same on every
/// machine.
const VIRTUAL_ROOT: &str = "/source";
const MAX_ATTEMPTS: usize = 3;

pub struct OpenedSource {
    pub tree: Tree,
    /// The source's root, as a path in the tree.
    pub root: String,
    /// The job file that the user named, relative to `root`.
    pub file: Option<String>,
    /// The folders above `root`, if a file was named and no `trueup.hcl` marks its source's root.
    pub enclosing: Vec<EnclosingSource>,
    /// How `file` is shown in messages.
    display_file: String,
    /// How `root` is shown in messages.
    display_root: String,
    /// The repository's URL or path.
    remote: String,
    revision: Revision,
    /// The stamp of the working tree's index, taken before any file was read.
    stamp: Option<IndexStamp>,
}

/// A source's location, classified by how it is read.
pub enum Location {
    Remote,
    /// A bare repository or a `file://` URL. Only its commits are read.
    Repository(Repository),
    /// A canonical folder, the file in it if the source is one, and the repository around it.
    Disk(PathBuf, Option<String>, Option<Repository>),
}

/// What to make of a location that does not exist.
#[derive(Clone, Copy, PartialEq)]
pub enum IfMissing {
    Fail,
    /// It is a deleted file, if it is named like a job file.
    AssumeJobFile,
}

impl Source {
    /// Opens the source and calls `read`. Starts again if the cache turns out to be damaged, or if
    /// git changed the working tree during the read.
    pub(super) fn read_consistently<T>(
        &self,
        if_missing: IfMissing,
        read: impl Fn(&mut OpenedSource) -> Result<T, LoadError>,
    ) -> Result<T, LoadError> {
        let mut reason = "";
        for _ in 0..MAX_ATTEMPTS {
            let mut opened = self.open(if_missing)?;
            let result = read(&mut opened);
            reason = match opened.tree.read_failure() {
                Some(ReadFailure::Unfetchable(why)) => return Err(LoadError::Unreachable(why)),
                Some(ReadFailure::Partial) => {
                    return Err(LoadError::Unreachable(format!(
                        "cannot read {self}: {}",
                        unreadable::PARTIAL_CLONE
                    )));
                }
                Some(ReadFailure::Damaged) => "the repository is damaged or incomplete",
                None if opened.has_changed_on_disk() => "git keeps changing its files",
                None => return result,
            };
        }
        Err(LoadError::Unreachable(format!("cannot read {self}: {reason}")))
    }

    pub(super) fn locate(&self, if_missing: IfMissing) -> Result<Location, LoadError> {
        let path = Path::new(&self.location);
        if GitUrl::parse(&self.location).is_some() && path.symlink_metadata().is_err() {
            let Some(path) = url::local_path(&self.location) else { return Ok(Location::Remote) };
            let repository = Repository::open(path).map_err(|error| self.unreadable(&error))?;
            return Ok(Location::Repository(repository));
        }
        let missing = |error| invalid(format!("{self} {}", FileError::from(error)));
        let file = path.file_name().filter(|_| !path.is_dir());
        let mut folder = if file.is_some() {
            Path::new(".").join(path.parent().unwrap_or(path))
        } else {
            path.into()
        };
        let mut file = file.map(|name| name.to_string_lossy().into_owned());
        // A commit may have a file that the working tree lacks.
        let may_be_missing = if_missing == IfMissing::AssumeJobFile || self.reference.is_some();
        if !(may_be_missing && file.as_deref().is_some_and(file_names::is_named_like_job)) {
            path.symlink_metadata().map_err(missing)?;
        }
        // Git deletes a folder together with its last file.
        while let Some((file, name)) = file.as_mut().zip(folder.file_name())
            && folder.symlink_metadata().is_err()
        {
            file.insert_str(0, &format!("{}/", name.to_string_lossy()));
            folder.pop();
        }
        let folder = folder.canonicalize().map_err(missing)?;
        match Repository::discover(&folder) {
            Ok(repository) if folder.starts_with(repository.path()) && file.is_none() => {
                Ok(Location::Repository(repository))
            }
            Ok(repository) => {
                let is_inside = repository.workdir().is_some_and(|top| folder.starts_with(top));
                Ok(Location::Disk(folder, file, is_inside.then_some(repository)))
            }
            Err(error) if error.code() == ErrorCode::NotFound => {
                Ok(Location::Disk(folder, file, None))
            }
            // Treating it as a plain folder would give the source a different owner.
            Err(error) => Err(self.unreadable(&error)),
        }
    }

    fn open(&self, if_missing: IfMissing) -> Result<OpenedSource, LoadError> {
        match self.locate(if_missing)? {
            Location::Remote => {
                let url = self.location.clone();
                let remote = Remote { url: &url, source_url: &url, timeout: self.fetch_timeout };
                let FetchedRepository { repository, cache, lock: _lock } =
                    remote.fetch(self.reference.as_deref()).map_err(LoadError::Unreachable)?;
                self.open_commit(CommitStore { repository, url, cache: Some(cache) }, FETCHED_HEAD)
            }
            Location::Repository(repository) => {
                let url = local_path_of(&repository);
                self.open_commit(CommitStore { repository, url, cache: None }, "HEAD")
            }
            Location::Disk(folder, file, repository) => {
                let opened = match repository {
                    Some(repository) => self.open_checkout(&folder, file.is_some(), repository)?,
                    None => self.open_plain_folder(&folder, file.is_some())?,
                };
                let display_root = match &self.location {
                    folder if file.is_none() => folder,
                    file if file.rfind('/') == Some(0) => "/",
                    file => tree::parent(file),
                };
                let display_file = self.location.clone();
                Ok(OpenedSource { file, display_file, display_root: display_root.into(), ..opened })
            }
        }
    }

    fn open_plain_folder(&self, folder: &Path, is_file: bool) -> Result<OpenedSource, LoadError> {
        if self.reference.is_some() {
            return Err(invalid(format!(
                "reading a commit needs git, and {self} is not in a repository"
            )));
        }
        if self.allowed_signers.is_some() {
            let why = "is not in a git repository, so nothing in it is signed";
            return Err(LoadError::Refused(format!("{self} {why} (--allowed-signers)")));
        }
        let top = if is_file { enclosing::top_outside_git(folder) } else { folder };
        let opened = OpenedSource::new(Tree::on_disk(top.into()), ".".into(), Revision::default());
        Ok(OpenedSource { root: path_in_tree(top, folder), ..opened })
    }

    fn open_checkout(
        &self,
        folder: &Path,
        is_file: bool,
        repository: Repository,
    ) -> Result<OpenedSource, LoadError> {
        let top = repository.workdir().unwrap_or(folder).to_owned();
        let root = path_in_tree(&top, folder);
        let url = remote_url(&repository).map_err(LoadError::Unreachable)?;
        let url = url.unwrap_or_else(|| local_path_of(&repository));
        if self.reference.is_none() && self.allowed_signers.is_none() {
            let stamp = IndexStamp::of(repository.path());
            let head = repository.head().and_then(|head| head.peel_to_commit()).ok();
            let revision = Revision::of(&repository, head.as_ref());
            let index = Index::of(&repository).map_err(|error| {
                let why = unreadable::explain(&error);
                let message = format!(
                    "cannot read git's index, which says what the folder should hold: {why}"
                );
                Diagnostic::error(message).help("--ref HEAD reads the commit instead")
            })?;
            return Ok(OpenedSource {
                root,
                stamp,
                ..OpenedSource::new(Tree::of_checkout(top, index), url, revision)
            });
        }
        let above = is_file.then(|| enclosing::nearest_root(&Tree::on_disk(top), &root)).flatten();
        let is_dirty = self.reference.is_none()
            && checkout::is_dirty(&repository, above.unwrap_or(&root))
                .map_err(|it| self.unreadable(&it))?;
        let opened = self.open_commit(CommitStore { repository, url, cache: None }, "HEAD")?;
        if is_dirty {
            let why = "has uncommitted changes, which nobody has signed";
            return Err(LoadError::Refused(format!("{self} {why} (--allowed-signers)")));
        }
        Ok(OpenedSource { root, ..opened })
    }

    fn open_commit(&self, store: CommitStore, head: &str) -> Result<OpenedSource, LoadError> {
        let repository = &store.repository;
        let top = repository.workdir().map_or(VIRTUAL_ROOT.into(), Path::to_owned);
        let signers =
            self.allowed_signers.as_ref().map(|it| AllowedSigners::read(it, repository.workdir()));
        let (signers, (commit, tag)) = (signers.transpose()?, self.find_commit(repository, head)?);
        signers.iter().try_for_each(|signers| signers.verify(repository, &commit))?;
        let revision = Revision {
            tag,
            _cache: store.cache.clone(),
            ..Revision::of(repository, Some(&commit))
        };
        let (url, tree) = (store.url.clone(), commit.tree_id());
        drop(commit);
        let (timeout, allow_outside) = (self.fetch_timeout, self.allow_outside);
        let commit = Commit::new(
            store,
            tree,
            SubmoduleAccess { source_url: url.clone(), timeout, allow_outside },
        );
        Ok(OpenedSource::new(Tree::of_commit(commit, top), url, revision))
    }

    /// Sets the root to the folder that the user named, or to that of the named file's source. It
    /// fails if the folder does not exist, which can happen in a commit even when the working tree has it.
    pub(super) fn enter_folder(&self, opened: &mut OpenedSource) -> Result<(), LoadError> {
        let folder = |from: &str, path: &str| match opened.tree.resolve(from, path) {
            Ok(Resolved::Inside(folder, EntryKind::Folder)) => Some(folder),
            _ => None,
        };
        if !opened.tree.is_on_disk() {
            let missing = || invalid(format!("that commit has no folder {}", opened.root));
            opened.root = folder("", &opened.root).ok_or_else(missing)?;
        }
        let Some(path) = &self.path else {
            opened.climb_to_root_of_file();
            return Ok(());
        };
        if opened.file.is_some() {
            return Err(invalid("--path needs a folder or a git URL, not a file".into()));
        }
        let missing = || invalid(format!("--path {path} is not a folder inside {self}"));
        opened.root = folder(&opened.root, path).ok_or_else(missing)?;
        opened.display_root = tree::join(&opened.display_root, path);
        Ok(())
    }
}

pub fn path_in_tree(top: &Path, folder: &Path) -> String {
    text_of(folder.strip_prefix(top).unwrap_or(folder))
}

fn local_path_of(repository: &Repository) -> String {
    repository.workdir().unwrap_or(repository.path()).to_string_lossy().into_owned()
}

impl OpenedSource {
    fn new(tree: Tree, remote: String, revision: Revision) -> Self {
        let (root, file, enclosing, display_file, display_root, stamp) = Default::default();
        Self { tree, root, file, enclosing, display_file, display_root, remote, revision, stamp }
    }

    /// If a file was named, moves the root from its folder to that of its source.
    fn climb_to_root_of_file(&mut self) {
        let Some(name) = &self.file else { return };
        let folder = self.root.clone();
        if let Some(root) = settings_above::root_of(&self.tree, &folder) {
            let below = enclosing::path_from(root, &folder);
            self.file = Some(tree::join(below, name));
            for _ in enclosing::upwards(below).skip(1) {
                self.display_root = tree::join(&self.display_root, "..");
            }
            self.root = root.to_owned();
        } else {
            let as_source = |above| EnclosingSource {
                owner: url::owner_name(&self.remote, &self.tree.root, above),
                prefix: format!("{}/", enclosing::path_from(above, &folder)),
            };
            self.enclosing = enclosing::upwards(&folder).skip(1).map(as_source).collect();
        }
        // Outside git, jobs may read only what is under the source's root.
        if self.is_outside_git() && !self.root.is_empty() {
            self.tree =
                Tree::on_disk(self.tree.root.join(path_of(&std::mem::take(&mut self.root))));
        }
    }

    /// How a path that is relative to the source's root is shown in messages.
    pub fn display_path(&self, path: &str) -> String {
        if self.file.as_deref() == Some(path) {
            return clean_path(&self.display_file);
        }
        clean_path(&tree::join(&self.display_root, path))
    }

    /// The owner to use when `trueup.hcl` does not name one.
    pub fn default_owner(&self) -> String {
        url::owner_name(&self.remote, &self.tree.root, &self.root)
    }

    pub fn commit(&self) -> Option<&str> {
        self.revision.commit.as_deref()
    }

    pub fn is_outside_git(&self) -> bool {
        self.revision.git_dir.is_none()
    }

    pub fn origin(&self) -> SourceOrigin {
        let repository = url::owner_name(&self.remote, &self.tree.root, "");
        SourceOrigin { repository, folder: self.root.clone() }
    }

    /// The path in the tree of a file on disk, if whoever has the source has that file too.
    pub fn path_of_own(&self, file: &Path) -> Option<String> {
        let inside = file.canonicalize().ok()?.strip_prefix(&self.tree.root).map(text_of).ok()?;
        let is_own = match self.working_git_dir() {
            Some(_) => self.tree.index.tracks(&inside),
            None => self.tree.resolve("", &inside).is_ok(),
        };
        is_own.then_some(inside)
    }

    /// Calls `read` with the root at one of its folders.
    pub fn within<T>(&mut self, folder: &str, read: impl FnOnce(&Self) -> T) -> T {
        let inner = (tree::join(&self.root, folder), tree::join(&self.display_root, folder));
        let outer = (
            std::mem::replace(&mut self.root, inner.0),
            std::mem::replace(&mut self.display_root, inner.1),
        );
        let result = read(self);
        (self.root, self.display_root) = outer;
        result
    }

    fn working_git_dir(&self) -> Option<&Path> {
        self.revision.git_dir.as_deref().filter(|_| self.tree.is_on_disk())
    }

    fn has_changed_on_disk(&self) -> bool {
        self.working_git_dir().and_then(IndexStamp::of) != self.stamp
    }

    pub fn revision(&self) -> Revision {
        let repository = self.working_git_dir().and_then(|it| Repository::open(it).ok());
        let dirty =
            repository.is_some_and(|it| checkout::is_dirty(&it, &self.root).unwrap_or(true));
        Revision { dirty, is_from_disk: self.tree.is_on_disk(), ..self.revision.clone() }
    }
}
