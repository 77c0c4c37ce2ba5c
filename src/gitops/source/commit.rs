//! The files of one commit. A submodule appears as a folder, and is fetched when it is first
//! entered.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use git2::{Oid, Repository};
use parking_lot::Mutex;

use super::entry_kind::{EntryKind, FOLDER_MODE, SUBMODULE_MODE};
use super::os_names::text_of_bytes;
use super::remote::Cache;
use super::submodule::{self, CommitStore, SubmoduleAccess};
use crate::model::decode_text;
use crate::spec::jobspec::{FileError, limits};

const MAX_SUBMODULES: usize = 200;

/// A folder's entries: the mode and the object id for each name.
type Listing = Arc<BTreeMap<String, (i32, Oid)>>;

pub struct Commit {
    repository: Mutex<Repository>,
    url: String,
    cache: Option<Cache>,
    tree: Oid,
    /// Folders are cached here, because libgit2 would parse a large one again for each file in it.
    listings: Mutex<HashMap<Oid, Listing>>,
    submodules: Mutex<HashMap<String, Result<Arc<Commit>, String>>>,
    context: Arc<TreeContext>,
}

/// The folders of a commit that have been looked into.
pub struct ListedFolders {
    top: Oid,
    listings: HashMap<Oid, Listing>,
}

/// The state that a source's commit shares with all of its submodules.
struct TreeContext {
    access: SubmoduleAccess,
    submodules: AtomicUsize,
    read_failure: Mutex<Option<ReadFailure>>,
}

/// Why the files that were read from a commit may be incomplete.
#[derive(Clone)]
pub enum ReadFailure {
    /// An object is missing or corrupt. If it came from the cache, the cache has been discarded.
    Damaged,
    /// An object is missing from a partial clone.
    Partial,
    /// A submodule could not be fetched.
    Unfetchable(String),
}

impl Commit {
    pub fn new(store: CommitStore, tree: Oid, access: SubmoduleAccess) -> Self {
        let (submodules, read_failure) = Default::default();
        Self::with_context(store, tree, TreeContext { access, submodules, read_failure }.into())
    }

    fn with_context(
        CommitStore { repository, url, cache }: CommitStore,
        tree: Oid,
        context: Arc<TreeContext>,
    ) -> Self {
        let (listings, submodules) = Default::default();
        Self { repository: repository.into(), url, cache, tree, listings, submodules, context }
    }

    pub fn read_failure(&self) -> Option<ReadFailure> {
        self.context.read_failure.lock().clone()
    }

    pub fn forget_unfetchable(&self) {
        self.context.read_failure.lock().take_if(|it| matches!(it, ReadFailure::Unfetchable(_)));
    }

    pub fn kind(&self, path: &str) -> Result<EntryKind, FileError> {
        self.with_entry(path, &|_, mode, _| Ok(EntryKind::of_git_mode(mode)))
    }

    pub fn is_submodule(&self, folder: &str) -> bool {
        !folder.is_empty()
            && self.with_entry(folder, &|commit, _, id| Ok(id == commit.tree)) == Ok(true)
    }

    pub fn children(&self, folder: &str) -> Result<Vec<(String, EntryKind)>, FileError> {
        let listing = self.with_entry(folder, &|commit, _, id| commit.listing(id))?;
        Ok(listing
            .iter()
            .map(|(name, (mode, _))| (name.clone(), EntryKind::of_git_mode(*mode)))
            .collect())
    }

    pub fn object_id(&self, path: &str) -> Result<Oid, FileError> {
        self.with_entry(path, &|_, _, id| Ok(id))
    }

    /// Reads at most `limit + 1` bytes.
    pub fn read(&self, path: &str, limit: usize) -> Result<Vec<u8>, FileError> {
        self.with_entry(path, &|commit, _, id| {
            let repository = commit.repository.lock();
            // libgit2 unpacks a blob whole, so its size is looked at first.
            let header = repository.odb().and_then(|objects| objects.read_header(id));
            if header.map_err(|error| commit.mark_damaged(&repository, &error))?.0
                > limits::VALUE_BYTES
            {
                let limit = limit.max(limits::FILE_BYTES) >> 20;
                return Err(FileError::Refused(format!("is over the limit of {limit} MiB")));
            }
            let blob = repository
                .find_blob(id)
                .map_err(|error| commit.mark_damaged(&repository, &error))?;
            Ok(blob.content()[..blob.size().min(limit + 1)].to_vec())
        })
    }

    /// It is `None` if anything that was asked for could not be read.
    pub fn listed_folders(&self) -> Option<ListedFolders> {
        if self.read_failure().is_some() || !self.has_every_submodule() {
            return None;
        }
        let (known, mut listings, mut open) =
            (self.listings.lock(), HashMap::new(), vec![self.tree]);
        while let Some(id) = open.pop() {
            if let Some(listing) = known.get(&id)
                && listings.insert(id, listing.clone()).is_none()
            {
                open.extend(listing.values().filter(|it| it.0 == FOLDER_MODE).map(|it| it.1));
            }
        }
        Some(ListedFolders { top: self.tree, listings })
    }

    fn has_every_submodule(&self) -> bool {
        self.submodules
            .lock()
            .values()
            .all(|it| it.as_ref().is_ok_and(|it| it.has_every_submodule()))
    }

    /// The files in those folders of an earlier commit that have another content in this one. It is
    /// `None` if the folders differ in any other way, or in their submodules.
    pub fn files_modified_since(&self, earlier: &ListedFolders) -> Option<Vec<String>> {
        self.listings.lock().extend(earlier.listings.clone());
        let (mut modified, mut open) = (Vec::new(), vec![(String::new(), earlier.top, self.tree)]);
        while let Some((folder, old, new)) = open.pop() {
            let Some(old) = earlier.listings.get(&old) else { continue };
            let new = self.listing(new).ok().filter(|it| it.len() == old.len())?;
            for ((name, was), (same_name, is)) in old.iter().zip(&*new).filter(|it| it.0 != it.1) {
                let path = format!("{folder}{name}");
                match is.0 {
                    mode if (name, was.0) != (same_name, mode) => return None,
                    FOLDER_MODE => open.push((path + "/", was.1, is.1)),
                    mode if EntryKind::of_git_mode(mode) != EntryKind::File => return None,
                    _ if name == submodule::FILE_NAME => return None,
                    _ => modified.push(path),
                }
            }
        }
        Some(modified)
    }

    /// Looks up `path`, and calls `read` with the commit that holds it, which may be a submodule's,
    /// and with the entry's mode and object id.
    fn with_entry<T>(
        &self,
        path: &str,
        read: &impl Fn(&Self, i32, Oid) -> Result<T, FileError>,
    ) -> Result<T, FileError> {
        let (mut mode, mut id, mut rest) = (FOLDER_MODE, self.tree, path);
        while !rest.is_empty() {
            if mode != FOLDER_MODE {
                return Err(FileError::Missing);
            }
            let (name, after) = rest.split_once('/').unwrap_or((rest, ""));
            (mode, id) = *self.listing(id)?.get(name).ok_or(FileError::Missing)?;
            if mode == SUBMODULE_MODE {
                let own_path = &path[..path.len() - rest.len() + name.len()];
                return self.submodule(own_path, id)?.with_entry(after, read);
            }
            rest = after;
        }
        read(self, mode, id)
    }

    fn listing(&self, id: Oid) -> Result<Listing, FileError> {
        if let Some(listing) = self.listings.lock().get(&id) {
            return Ok(listing.clone());
        }
        let repository = self.repository.lock();
        let tree =
            repository.find_tree(id).map_err(|error| self.mark_damaged(&repository, &error))?;
        let entries =
            tree.iter().map(|it| (text_of_bytes(it.name_bytes()), (it.filemode(), it.id())));
        let listing = Arc::new(entries.collect::<BTreeMap<_, _>>());
        self.listings.lock().insert(id, listing.clone());
        Ok(listing)
    }

    fn submodule(&self, path: &str, id: Oid) -> Result<Arc<Self>, FileError> {
        let mut known = self.submodules.lock();
        let found = known.entry(path.to_owned()).or_insert_with(|| self.open_submodule(path, id));
        found.clone().map_err(|why| {
            let why = format!(
                "submodule `{path}`: {why}; if no job needs it, `exclude` it in trueup.hcl"
            );
            self.context.read_failure.lock().get_or_insert(ReadFailure::Unfetchable(why.clone()));
            FileError::Unreadable(why)
        })
    }

    fn open_submodule(&self, path: &str, id: Oid) -> Result<Arc<Self>, String> {
        // Stop after the first failure, or an unreachable server would cost one timeout for each of
        // its submodules.
        if self.read_failure().is_some() {
            return Err("it was not fetched, because an earlier read failed".into());
        }
        if self.context.submodules.fetch_add(1, Ordering::Relaxed) >= MAX_SUBMODULES {
            return Err(format!("it is past the limit of {MAX_SUBMODULES} submodules"));
        }
        let list = self.listing(self.tree).map_err(|error| error.to_string())?;
        let declared = match list.get(submodule::FILE_NAME) {
            Some((mode, _)) if EntryKind::of_git_mode(*mode) == EntryKind::File => {
                self.read(submodule::FILE_NAME, limits::FILE_BYTES).map_err(|it| it.to_string())?
            }
            _ => Vec::new(),
        };
        let declared = submodule::declared_at(&decode_text(&declared).0, path);
        let declared = declared.ok_or(format!("{} gives no URL for it", submodule::FILE_NAME))?;
        let git_dir = self.repository.lock().path().to_owned();
        let (store, tree) = declared.open(id, &git_dir, &self.url, &self.context.access)?;
        Ok(Self::with_context(store, tree, self.context.clone()).into())
    }

    fn mark_damaged(&self, repository: &Repository, error: &git2::Error) -> FileError {
        let is_left_out = error.code() == git2::ErrorCode::NotFound
            && super::unreadable::is_partial_clone(repository);
        let failure = if is_left_out { ReadFailure::Partial } else { ReadFailure::Damaged };
        let is_first_failure = self.context.read_failure.lock().replace(failure).is_none();
        if let Some(cache) = self.cache.as_ref().filter(|_| is_first_failure) {
            cache.discard(self.context.access.timeout);
        }
        FileError::Unreadable(error.message().into())
    }
}
