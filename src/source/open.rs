//! From a source's location to its tree, its root in that tree, and its revision.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use git2::{Commit, ErrorCode, Repository, StatusOptions};

use super::fetch::{self, Cache, FETCHED_HEAD};
use super::tree::{self, Kind, Resolved, Tree};
use super::url::{self, GitUrl};
use super::{LoadError, Source};
use crate::jobspec::{Diagnostic, FileError};
use crate::model::Time;

/// The root that `abspath()` sees in a commit without a working tree: the same on every machine.
const NOMINAL_ROOT: &str = "/source";
/// A revision goes into each job's record, which must stay small.
const LONGEST_SUBJECT: usize = 200;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revision {
    /// `None` outside git, and before the first commit.
    pub commit: Option<String>,
    /// The source's files differ from the commit's.
    pub dirty: bool,
    /// The commit's author and the first line of its message; empty without a commit.
    pub author: String,
    pub subject: String,
    pub committed: Option<Time>,
    git_dir: Option<PathBuf>,
}

impl Revision {
    fn of(repository: &Repository, commit: Option<&Commit>) -> Self {
        let text =
            |bytes: &[u8]| String::from_utf8_lossy(bytes).chars().take(LONGEST_SUBJECT).collect();
        Self {
            commit: commit.map(|commit| commit.id().to_string()),
            dirty: false,
            author: commit.map(|commit| text(commit.author().name_bytes())).unwrap_or_default(),
            subject: commit.and_then(Commit::summary_bytes).map(text).unwrap_or_default(),
            committed: commit.and_then(|it| {
                Time::from_timestamp(jiff::Timestamp::from_second(it.time().seconds()).ok()?)
            }),
            git_dir: Some(repository.path().to_owned()),
        }
    }

    /// Whether this is a strict ancestor of another commit. `None` if the repository lacks it.
    pub fn is_ancestor_of(&self, other: &str) -> Option<bool> {
        let repository = Repository::open(self.git_dir.as_ref()?).ok()?;
        let other = repository.find_commit(other.parse().ok()?).ok()?.id();
        repository.graph_descendant_of(other, self.commit.as_ref()?.parse().ok()?).ok()
    }
}

pub struct Opened {
    pub tree: Tree,
    /// The source's root, as a path in the tree.
    pub root: String,
    /// The file's name in `root`, when the source is a single file.
    pub file: Option<String>,
    /// How messages spell `root`.
    shown_root: String,
    /// The owner, unless `trueup.hcl` names one.
    pub default_owner: String,
    revision: Revision,
    /// Held for as long as the tree is read.
    pub cache: Option<Cache>,
}

/// A location, sorted by how it is read.
pub enum Location {
    Remote,
    /// A bare repository or a `file://` URL: only its commits count.
    Repository(Repository),
    /// A canonical folder, the file in it if the source is one, and the repository around it.
    Disk(PathBuf, Option<String>, Option<Repository>),
}

pub fn invalid(message: String) -> LoadError {
    Diagnostic::error(message).into()
}

impl Source {
    pub(super) fn locate(&self) -> Result<Location, LoadError> {
        let unreadable = |error: git2::Error| {
            LoadError::Unreachable(format!(
                "cannot read the git repository at {self}: {}",
                error.message()
            ))
        };
        let path = Path::new(&self.location);
        if let Some(url) = GitUrl::parse(&self.location).filter(|_| !path.exists()) {
            let Some(path) = url.local_path() else { return Ok(Location::Remote) };
            return Repository::open(path).map(Location::Repository).map_err(unreadable);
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
            Err(error) => Err(unreadable(error)),
        }
    }

    pub(super) fn open(&self) -> Result<Opened, LoadError> {
        let (mut opened, remote) = match self.locate()? {
            Location::Remote => {
                let (repository, cache) = fetch::fetch(self)?;
                let opened = self.open_commit(repository, FETCHED_HEAD, NOMINAL_ROOT.into())?;
                (Opened { cache: Some(cache), ..opened }, self.location.clone())
            }
            Location::Repository(repository) => {
                let remote = repository.path().to_string_lossy().into_owned();
                let top = repository.workdir().map_or(NOMINAL_ROOT.into(), Path::to_owned);
                (self.open_commit(repository, "HEAD", top)?, remote)
            }
            Location::Disk(folder, file, repository) => {
                self.open_disk(&folder, file, repository)?
            }
        };
        if let Some(path) = &self.path {
            opened.root = match opened.tree.resolve(&opened.root, path) {
                _ if opened.file.is_some() => {
                    return Err(invalid("--path needs a folder or a git URL, not a file".into()));
                }
                Ok(Resolved::Inside(root, Kind::Folder)) => root,
                Err(FileError::Unreadable(why)) => {
                    return Err(LoadError::Unreachable(format!("cannot read {self}: {why}")));
                }
                _ => return Err(invalid(format!("--path {path} is not a folder inside {self}"))),
            };
            opened.shown_root = tree::join(&opened.shown_root, path);
        }
        opened.default_owner = url::owner_name(&remote, &opened.tree.root, &opened.root);
        Ok(opened)
    }

    fn open_disk(
        &self,
        folder: &Path,
        file: Option<String>,
        repository: Option<Repository>,
    ) -> Result<(Opened, String), LoadError> {
        let top = repository.as_ref().and_then(Repository::workdir).unwrap_or(folder).to_owned();
        let root = folder.strip_prefix(&top).unwrap_or(folder).to_string_lossy().into_owned();
        let remote = repository.as_ref().and_then(remote_url).unwrap_or_else(|| ".".into());
        let opened = match (repository, &self.reference) {
            (Some(repository), Some(_)) => self.open_commit(repository, "HEAD", top)?,
            (None, Some(_)) => {
                return Err(invalid(format!("--ref needs git, and {self} is not in a repository")));
            }
            (repository, None) => {
                let revision = repository.map(|it| {
                    Revision::of(
                        &it,
                        it.head().and_then(|head| head.peel_to_commit()).ok().as_ref(),
                    )
                });
                Opened::new(Tree::on_disk(top), revision.unwrap_or_default())
            }
        };
        if !opened.tree.is_on_disk()
            && !matches!(opened.tree.resolve("", &root), Ok(Resolved::Inside(_, Kind::Folder)))
        {
            return Err(invalid(format!("that commit has no folder {root}")));
        }
        let shown_root = if file.is_some() { tree::parent(&self.location) } else { &self.location };
        let shown_root =
            if shown_root.is_empty() && self.location.starts_with('/') { "/" } else { shown_root };
        Ok((Opened { root, file, shown_root: shown_root.into(), ..opened }, remote))
    }

    fn open_commit(
        &self,
        repository: Repository,
        head: &str,
        top: PathBuf,
    ) -> Result<Opened, LoadError> {
        let name = self.reference.as_deref().unwrap_or(head);
        // A CI checkout often has a branch only as the remote's.
        let found = repository.revparse_single(name).or_else(|error| {
            repository.revparse_single(&format!("origin/{name}")).map_err(|_| error)
        });
        let found = found
            .and_then(|object| object.peel_to_commit())
            .map(|it| (Revision::of(&repository, Some(&it)), it.tree_id()));
        let (revision, tree) = found.map_err(|error| match (&self.reference, error.code()) {
            (Some(_), ErrorCode::NotFound | ErrorCode::InvalidSpec | ErrorCode::Ambiguous) => {
                invalid(format!("{self} has no branch, tag or commit `{name}`"))
            }
            (None, ErrorCode::NotFound | ErrorCode::UnbornBranch) => {
                invalid(format!("{self} has no default branch with a commit; name one with --ref"))
            }
            _ => LoadError::Unreachable(format!("cannot read {self}: {}", error.message())),
        })?;
        Ok(Opened::new(Tree::of_commit(repository, tree, top), revision))
    }
}

/// The URL of `origin`, or of the first remote.
pub fn remote_url(repository: &Repository) -> Option<String> {
    let first = || {
        repository
            .find_remote(&String::from_utf8_lossy(repository.remotes().ok()?.iter_bytes().next()?))
            .ok()
    };
    let remote = repository.find_remote("origin").ok().or_else(first)?;
    Some(String::from_utf8_lossy(remote.url_bytes()).into_owned()).filter(|url| !url.is_empty())
}

impl Opened {
    fn new(tree: Tree, revision: Revision) -> Self {
        let (root, shown_root, default_owner) = Default::default();
        Self { tree, root, file: None, shown_root, default_owner, revision, cache: None }
    }

    /// How messages spell a path that is relative to the source's root.
    pub fn shown(&self, path: &str) -> String {
        crate::jobspec::clean_path(&tree::join(&self.shown_root, path))
    }

    fn working_repository(&self) -> Option<Repository> {
        Repository::open(self.revision.git_dir.as_ref().filter(|_| self.tree.is_on_disk())?).ok()
    }

    /// The paths in git's index, which `.gitignore` does not apply to.
    pub fn tracked(&self) -> BTreeSet<String> {
        let index = self.working_repository().and_then(|repository| repository.index().ok());
        let entries = index.iter().flat_map(|index| index.iter());
        entries.map(|entry| String::from_utf8_lossy(&entry.path).into_owned()).collect()
    }

    pub fn revision(&self) -> Revision {
        let mut options = StatusOptions::new();
        options.include_untracked(true).exclude_submodules(true).disable_pathspec_match(true);
        if !self.root.is_empty() {
            options.pathspec(&self.root);
        }
        let is_clean = |it: Repository| {
            it.statuses(Some(&mut options)).is_ok_and(|changes| changes.is_empty())
        };
        Revision { dirty: !self.working_repository().is_none_or(is_clean), ..self.revision.clone() }
    }
}
