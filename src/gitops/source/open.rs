//! Finding a source's tree, its root in that tree, its revision and its default owner.

use std::path::{Path, PathBuf};

use git2::{ErrorCode, Repository};

use super::checkout::{self, Index, Stamp};
use super::commit::{Commit, Trouble};
use super::config::Source;
use super::entry_kind::Kind;
use super::error::{LoadError, invalid};
use super::remote::{FETCHED_HEAD, Fetched, Remote};
use super::revision::Revision;
use super::signers::Signers;
use super::submodule::{Access, Store};
use super::tree::{self, Resolved, Tree};
use super::url::{self, GitUrl};
use crate::spec::jobspec::FileError;

/// The root that `abspath()` sees in a commit without a working tree: the same on every machine.
const NOMINAL_ROOT: &str = "/source";
const MOST_ATTEMPTS: usize = 3;

pub struct Opened {
    pub tree: Tree,
    /// The source's root, as a path in the tree.
    pub root: String,
    /// The file's name in `root`, when the source is a single file.
    pub file: Option<String>,
    /// How messages spell `root`.
    shown_root: String,
    /// The repository's URL or path.
    remote: String,
    revision: Revision,
    /// The working tree's, before anything was read from it.
    stamp: Option<Stamp>,
}

/// A location, sorted by how it is read.
pub enum Location {
    Remote,
    /// A bare repository or a `file://` URL: only its commits count.
    Repository(Repository),
    /// A canonical folder, the file in it if the source is one, and the repository around it.
    Disk(PathBuf, Option<String>, Option<Repository>),
}

impl Source {
    /// Reads again if the cache proves damaged, or git changes the working tree meanwhile.
    pub(super) fn read_whole<T>(
        &self,
        read: impl Fn(&mut Opened) -> Result<T, LoadError>,
    ) -> Result<T, LoadError> {
        let mut setback = "";
        for _ in 0..MOST_ATTEMPTS {
            let mut opened = self.open()?;
            let result = read(&mut opened);
            setback = match opened.tree.trouble() {
                Some(Trouble::Unfetchable(why)) => return Err(LoadError::Unreachable(why)),
                Some(Trouble::Damaged) => "the repository is damaged or incomplete",
                None if opened.has_moved() => "git keeps changing its files",
                None => return result,
            };
        }
        Err(LoadError::Unreachable(format!("cannot read {self}: {setback}")))
    }

    pub(super) fn locate(&self) -> Result<Location, LoadError> {
        let path = Path::new(&self.location);
        if GitUrl::parse(&self.location).is_some() && !path.exists() {
            let Some(path) = url::local_path(&self.location) else { return Ok(Location::Remote) };
            let repository = Repository::open(path).map_err(|error| self.unreadable(&error))?;
            return Ok(Location::Repository(repository));
        }
        let missing = |error| invalid(format!("{self} {}", FileError::from(error)));
        let file = path.file_name().filter(|_| !path.is_dir());
        let folder = if file.is_some() {
            Path::new(".").join(path.parent().unwrap_or(path))
        } else {
            path.into()
        };
        let folder =
            path.symlink_metadata().and_then(|_| folder.canonicalize()).map_err(missing)?;
        let file = file.map(|name| name.to_string_lossy().into_owned());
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
            // Reading on as a plain folder would change the owner.
            Err(error) => Err(self.unreadable(&error)),
        }
    }

    fn open(&self) -> Result<Opened, LoadError> {
        match self.locate()? {
            Location::Remote => {
                let url = self.location.clone();
                let remote = Remote { url: &url, named: &url, timeout: self.fetch_timeout };
                let Fetched { repository, cache, lock: _lock } =
                    remote.fetch(self.reference.as_deref()).map_err(LoadError::Unreachable)?;
                self.open_commit(Store { repository, url, cache: Some(cache) }, FETCHED_HEAD)
            }
            Location::Repository(repository) => {
                let url = own_path(&repository);
                self.open_commit(Store { repository, url, cache: None }, "HEAD")
            }
            Location::Disk(folder, file, repository) => {
                let opened = match repository {
                    Some(repository) => self.open_checkout(&folder, repository)?,
                    None => self.open_plain_folder(&folder)?,
                };
                let shown_root = match &self.location {
                    folder if file.is_none() => folder,
                    file if file.rfind('/') == Some(0) => "/",
                    file => tree::parent(file),
                };
                Ok(Opened { file, shown_root: shown_root.into(), ..opened })
            }
        }
    }

    fn open_plain_folder(&self, folder: &Path) -> Result<Opened, LoadError> {
        if self.reference.is_some() {
            return Err(invalid(format!("--ref needs git, and {self} is not in a repository")));
        }
        if self.allowed_signers.is_some() {
            let why = "is not in a git repository, so nothing in it is signed";
            return Err(LoadError::Refused(format!("{self} {why} (--allowed-signers)")));
        }
        Ok(Opened::new(Tree::on_disk(folder.into()), ".".into(), Revision::default()))
    }

    fn open_checkout(&self, folder: &Path, repository: Repository) -> Result<Opened, LoadError> {
        let top = repository.workdir().unwrap_or(folder).to_owned();
        let root = folder.strip_prefix(&top).unwrap_or(folder).to_string_lossy().into_owned();
        let url = remote_url(&repository).unwrap_or_else(|| own_path(&repository));
        if self.reference.is_none() && self.allowed_signers.is_none() {
            let stamp = Stamp::of(repository.path());
            let head = repository.head().and_then(|head| head.peel_to_commit()).ok();
            let revision = Revision::of(&repository, head.as_ref());
            return Ok(Opened { root, stamp, ..Opened::new(Tree::on_disk(top), url, revision) });
        }
        let is_dirty = self.reference.is_none() && checkout::is_dirty(&repository, &root);
        let opened = self.open_commit(Store { repository, url, cache: None }, "HEAD")?;
        if is_dirty {
            let why = "has uncommitted changes, which nobody has signed";
            return Err(LoadError::Refused(format!("{self} {why} (--allowed-signers)")));
        }
        Ok(Opened { root, ..opened })
    }

    fn open_commit(&self, store: Store, head: &str) -> Result<Opened, LoadError> {
        let repository = &store.repository;
        let top = repository.workdir().map_or(NOMINAL_ROOT.into(), Path::to_owned);
        let signers =
            self.allowed_signers.as_ref().map(|it| Signers::read(it, repository.workdir()));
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
        let commit =
            Commit::new(store, tree, Access { named: url.clone(), timeout, allow_outside });
        Ok(Opened::new(Tree::of_commit(commit, top), url, revision))
    }

    /// Moves to the folder that the user named, which a commit may lack.
    pub(super) fn enter_folder(&self, opened: &mut Opened) -> Result<(), LoadError> {
        let folder = |from: &str, path: &str| match opened.tree.resolve(from, path) {
            Ok(Resolved::Inside(folder, Kind::Folder)) => Some(folder),
            _ => None,
        };
        if !opened.tree.is_on_disk() {
            let missing = || invalid(format!("that commit has no folder {}", opened.root));
            opened.root = folder("", &opened.root).ok_or_else(missing)?;
        }
        let Some(path) = &self.path else { return Ok(()) };
        if opened.file.is_some() {
            return Err(invalid("--path needs a folder or a git URL, not a file".into()));
        }
        let missing = || invalid(format!("--path {path} is not a folder inside {self}"));
        opened.root = folder(&opened.root, path).ok_or_else(missing)?;
        opened.shown_root = tree::join(&opened.shown_root, path);
        Ok(())
    }
}

fn own_path(repository: &Repository) -> String {
    repository.workdir().unwrap_or(repository.path()).to_string_lossy().into_owned()
}

/// The URL of `origin`, or of the first remote.
pub fn remote_url(repository: &Repository) -> Option<String> {
    let first = || {
        let names = repository.remotes().ok()?;
        repository.find_remote(&String::from_utf8_lossy(names.iter_bytes().next()?)).ok()
    };
    let remote = repository.find_remote("origin").ok().or_else(first)?;
    Some(String::from_utf8_lossy(remote.url_bytes()).into_owned()).filter(|url| !url.is_empty())
}

impl Opened {
    fn new(tree: Tree, remote: String, revision: Revision) -> Self {
        let (root, shown_root) = Default::default();
        Self { tree, root, file: None, shown_root, remote, revision, stamp: None }
    }

    /// How messages spell a path that is relative to the source's root.
    pub fn shown(&self, path: &str) -> String {
        crate::spec::jobspec::clean_path(&tree::join(&self.shown_root, path))
    }

    /// The owner, unless `trueup.hcl` names one.
    pub fn default_owner(&self) -> String {
        url::owner_name(&self.remote, &self.tree.root, &self.root)
    }

    fn working_git_dir(&self) -> Option<&Path> {
        self.revision.git_dir.as_deref().filter(|_| self.tree.is_on_disk())
    }

    fn has_moved(&self) -> bool {
        self.working_git_dir().and_then(Stamp::of) != self.stamp
    }

    /// Empty unless a working tree is read.
    pub fn index(&self) -> Result<Index, git2::Error> {
        self.working_git_dir().map_or(Ok(Index::default()), |it| Index::of(&Repository::open(it)?))
    }

    pub fn revision(&self) -> Revision {
        let repository = self.working_git_dir().and_then(|it| Repository::open(it).ok());
        let dirty = repository.is_some_and(|it| checkout::is_dirty(&it, &self.root));
        Revision { dirty, ..self.revision.clone() }
    }
}
