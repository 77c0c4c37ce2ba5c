//! The files of one commit. A submodule is a folder here, fetched when it is first entered.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use git2::{Oid, Repository};
use parking_lot::Mutex;

use super::entry_kind::{FOLDER_MODE, Kind, SUBMODULE_MODE};
use super::remote::Cache;
use super::submodule::{self, Access, Store};
use crate::spec::jobspec::{FileError, limits};

const MOST_SUBMODULES: usize = 200;

/// Each name's mode and object.
type Listing = Arc<BTreeMap<String, (i32, Oid)>>;

pub struct Commit {
    repository: Mutex<Repository>,
    url: String,
    cache: Option<Cache>,
    tree: Oid,
    /// libgit2 would parse a large folder again for each file in it.
    listings: Mutex<HashMap<Oid, Listing>>,
    submodules: Mutex<HashMap<String, Result<Arc<Commit>, String>>>,
    family: Arc<Family>,
}

/// What a commit shares with its submodules.
struct Family {
    access: Access,
    submodules: AtomicUsize,
    trouble: Mutex<Option<Trouble>>,
}

/// Why whatever was read of a commit cannot be trusted to be whole.
#[derive(Clone)]
pub enum Trouble {
    /// An object is missing or corrupt. If it was in the cache, that has been discarded.
    Damaged,
    Unfetchable(String),
}

impl Commit {
    pub fn new(store: Store, tree: Oid, access: Access) -> Self {
        let (submodules, trouble) = Default::default();
        Self::in_family(store, tree, Family { access, submodules, trouble }.into())
    }

    fn in_family(Store { repository, url, cache }: Store, tree: Oid, family: Arc<Family>) -> Self {
        let (listings, submodules) = Default::default();
        Self { repository: repository.into(), url, cache, tree, listings, submodules, family }
    }

    pub fn trouble(&self) -> Option<Trouble> {
        self.family.trouble.lock().clone()
    }

    pub fn kind(&self, path: &str) -> Result<Kind, FileError> {
        self.at(path, &|_, mode, _| Ok(Kind::of_git_mode(mode)))
    }

    pub fn children(&self, folder: &str) -> Result<Vec<(String, Kind)>, FileError> {
        let listing = self.at(folder, &|holder, _, id| holder.listing(id))?;
        Ok(listing
            .iter()
            .map(|(name, (mode, _))| (name.clone(), Kind::of_git_mode(*mode)))
            .collect())
    }

    /// At most `limit + 1` bytes.
    pub fn read(&self, path: &str, limit: usize) -> Result<Vec<u8>, FileError> {
        self.at(path, &|holder, _, id| {
            let repository = holder.repository.lock();
            let blob = repository.find_blob(id).map_err(|error| holder.damage(&error))?;
            Ok(blob.content()[..blob.size().min(limit + 1)].to_vec())
        })
    }

    /// Gives `read` the commit that holds the path, and the mode and object there.
    fn at<T>(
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
                return self.submodule(own_path, id)?.at(after, read);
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
        let tree = repository.find_tree(id).map_err(|error| self.damage(&error))?;
        let entries = tree.iter().map(|it| {
            (String::from_utf8_lossy(it.name_bytes()).into_owned(), (it.filemode(), it.id()))
        });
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
            self.family.trouble.lock().get_or_insert(Trouble::Unfetchable(why.clone()));
            FileError::Unreadable(why)
        })
    }

    fn open_submodule(&self, path: &str, id: Oid) -> Result<Arc<Self>, String> {
        // One dead server must not cost a deadline for each of its submodules.
        if self.trouble().is_some() {
            return Err("it was not tried".into());
        }
        if self.family.submodules.fetch_add(1, Ordering::Relaxed) >= MOST_SUBMODULES {
            return Err(format!("it is past the limit of {MOST_SUBMODULES} submodules"));
        }
        let list = self.listing(self.tree).map_err(|error| error.to_string())?;
        let declared = match list.get(submodule::FILE_NAME) {
            Some((mode, _)) if Kind::of_git_mode(*mode) == Kind::File => {
                self.read(submodule::FILE_NAME, limits::FILE_BYTES).map_err(|it| it.to_string())?
            }
            _ => Vec::new(),
        };
        let declared = submodule::declared_at(&String::from_utf8_lossy(&declared), path);
        let declared = declared.ok_or(format!("{} gives no URL for it", submodule::FILE_NAME))?;
        let git_dir = self.repository.lock().path().to_owned();
        let (store, tree) = declared.open(id, &git_dir, &self.url, &self.family.access)?;
        Ok(Self::in_family(store, tree, self.family.clone()).into())
    }

    fn damage(&self, error: &git2::Error) -> FileError {
        let is_news = self.family.trouble.lock().replace(Trouble::Damaged).is_none();
        if let Some(cache) = self.cache.as_ref().filter(|_| is_news) {
            cache.discard(self.family.access.timeout);
        }
        FileError::Unreadable(error.message().into())
    }
}
