//! What to watch for changes to a source on this machine.

use std::path::{Path, PathBuf};

use git2::{Repository, RepositoryState};

use super::config::Source;
use super::enclosing;
use super::error::LoadError;
use super::file_names::is_editor_file;
use super::open::{IfMissing, Location, path_in_tree};
use super::origin::remote_url;
use super::tree::Tree;
use super::url;

/// One of these in `.git` changes when a checkout, commit, merge or rebase is over.
const GIT_STATE_FILES: [&str; 6] =
    ["index", "index.lock", "HEAD", "MERGE_HEAD", "rebase-merge", "rebase-apply"];

/// The paths to watch for a source. File events only make a pass start sooner. A watcher must still
/// poll, because a job can also read files from elsewhere in its repository.
#[derive(Clone, Debug, Default)]
pub struct WatchPaths {
    /// Folders to watch with everything under them. Empty for a remote source.
    pub trees: Vec<PathBuf>,
    /// Folders to watch without their subfolders.
    pub folders: Vec<PathBuf>,
    /// If the source is a local clone, its remote's URL without credentials. trueup never fetches
    /// into a clone.
    pub clone_of: Option<String>,
    git_dir: Option<PathBuf>,
    reads_commits: bool,
}

impl Source {
    pub fn watch_paths(&self) -> Result<WatchPaths, LoadError> {
        let (folder, repository) = match self.locate(IfMissing::Fail)? {
            Location::Remote => return Ok(WatchPaths::default()),
            Location::Repository(repository) => return Ok(WatchPaths::of_commits(&repository)),
            Location::Disk(folder, None, repository) => (folder, repository),
            Location::Disk(folder, Some(_), repository) => {
                (root_of_file_in(&folder, repository.as_ref()), repository)
            }
        };
        let clone_of = repository
            .as_ref()
            .and_then(|it| remote_url(it).ok()?)
            .map(|it| url::without_credentials(&it));
        Ok(match repository {
            Some(repository) if self.reference.is_some() => {
                WatchPaths { clone_of, ..WatchPaths::of_commits(&repository) }
            }
            repository => WatchPaths {
                trees: vec![folder.join(self.path.as_deref().unwrap_or_default())],
                folders: repository.iter().map(|repository| repository.path().to_owned()).collect(),
                clone_of,
                git_dir: repository.map(|repository| repository.path().to_owned()),
                ..WatchPaths::default()
            },
        })
    }
}

/// The root, on disk, of the source of a job file in `folder`.
fn root_of_file_in(folder: &Path, repository: Option<&Repository>) -> PathBuf {
    let top = repository.and_then(Repository::workdir);
    let top = top.unwrap_or_else(|| enclosing::top_outside_git(folder));
    let inside = path_in_tree(top, folder);
    let root = enclosing::nearest_root(&Tree::on_disk(top.into()), &inside);
    root.map_or(folder.into(), |root| top.join(root))
}

impl WatchPaths {
    fn of_commits(repository: &Repository) -> Self {
        let mut folders = vec![repository.path().to_owned(), repository.commondir().to_owned()];
        folders.dedup();
        Self {
            trees: vec![repository.commondir().join("refs")],
            folders,
            reads_commits: true,
            ..Self::default()
        }
    }

    /// Whether an event on this path can change what the source asks for.
    pub fn is_relevant(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut inside = self.trees.iter().filter_map(|tree| path.strip_prefix(tree).ok());
        if self.reads_commits {
            return !name.ends_with(".lock")
                && (inside.next().is_some() || name == "HEAD" || name == "packed-refs");
        }
        if path.parent() == self.git_dir.as_deref() {
            return GIT_STATE_FILES.contains(&&*name);
        }
        !is_editor_file(&name) && inside.any(|inside| inside.iter().all(|part| part != ".git"))
    }

    /// The git operation that is under way in the working tree, if any. Until it ends, the files
    /// may be incomplete.
    pub fn git_operation_in_progress(&self) -> Option<&'static str> {
        let git_dir = self.git_dir.as_ref()?;
        if git_dir.join("index.lock").exists() {
            return Some("a checkout or another git command (.git/index.lock exists)");
        }
        match Repository::open(git_dir).ok()?.state() {
            RepositoryState::Clean => None,
            RepositoryState::Merge => Some("a merge"),
            RepositoryState::Bisect => Some("a bisection"),
            _ => Some("a rebase, cherry-pick or revert"),
        }
    }
}
