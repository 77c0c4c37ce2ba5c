//! The list of the images that we fetched, and the leases that keep them from being removed. An
//! image that the engine had before is not listed, so it is never removed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, RwLock};
use tokio::time::Instant;

use crate::host::{Durability, write_atomically};

const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
struct ImageList {
    format: u32,
    /// The names under which each image id was fetched.
    images: BTreeMap<String, BTreeSet<String>>,
}

pub struct ImageStore {
    path: PathBuf,
    list: Mutex<ImageList>,
    leases: Arc<Leases>,
    /// A removal holds the write lock, so a starting task cannot find an image that is about to be
    /// removed.
    pub removal: RwLock<()>,
}

struct Leases {
    counts: Mutex<BTreeMap<String, usize>>,
    released_at: Mutex<BTreeMap<String, Instant>>,
    released: Notify,
}

/// Keeps an image from being removed until the lease is dropped.
pub struct ImageLease {
    id: String,
    leases: Arc<Leases>,
}

impl Drop for ImageLease {
    fn drop(&mut self) {
        let mut counts = self.leases.counts.lock();
        counts.entry(self.id.clone()).and_modify(|count| *count -= 1);
        counts.retain(|_, count| *count > 0);
        self.leases.released_at.lock().insert(self.id.clone(), Instant::now());
        self.leases.released.notify_one();
    }
}

impl ImageStore {
    pub fn open(path: PathBuf) -> Self {
        let stored = std::fs::read(&path).ok().and_then(|text| serde_json::from_slice(&text).ok());
        let list: ImageList = stored.unwrap_or_default();
        let released_at = list.images.keys().map(|id| (id.clone(), Instant::now())).collect();
        let leases = Leases {
            counts: Mutex::default(),
            released_at: Mutex::new(released_at),
            released: Notify::new(),
        };
        Self { path, list: Mutex::new(list), leases: Arc::new(leases), removal: RwLock::default() }
    }

    pub fn lease(&self, id: &str) -> ImageLease {
        // Podman leaves the `sha256:` prefix out of some replies.
        let id = id.trim_start_matches("sha256:").to_owned();
        *self.leases.counts.lock().entry(id.clone()).or_default() += 1;
        ImageLease { id, leases: self.leases.clone() }
    }

    /// Records a fetch. `before` is the image that had this name until then. If we did not fetch
    /// that one, the name belongs to someone else, and the new image is not listed either.
    pub fn record_fetch(&self, name: &str, before: Option<&ImageLease>, now: &ImageLease) {
        self.update(|images| {
            if before
                .is_none_or(|old| images.get(&old.id).is_some_and(|names| names.contains(name)))
            {
                images.entry(now.id.clone()).or_default().insert(name.to_owned());
            }
        });
    }

    /// Returns the names under which we fetched the image.
    pub fn names_of(&self, id: &str) -> BTreeSet<String> {
        self.list.lock().images.get(id).cloned().unwrap_or_default()
    }

    /// Deletes the entry of an image that has been removed from the engine.
    pub fn forget(&self, id: &str) {
        self.update(|images| drop(images.remove(id)));
    }

    /// Resolves when a lease on any image is dropped.
    pub async fn wait_for_release(&self) {
        self.leases.released.notified().await;
    }

    /// Edits the list and saves it. A failed write is only logged, because at worst an image is
    /// never removed.
    fn update(&self, edit: impl FnOnce(&mut BTreeMap<String, BTreeSet<String>>)) {
        let mut list = self.list.lock();
        edit(&mut list.images);
        list.format = FORMAT;
        let text = serde_json::to_vec(&*list).unwrap_or_default();
        if let Err(error) = write_atomically(&self.path, &text, Durability::Crash) {
            tracing::warn!("cannot write {}: {error}", self.path.display());
        }
    }

    /// Returns the listed image that has been unused for longest, and the time of its last use.
    pub fn longest_unused(&self) -> Option<(Instant, String)> {
        let (list, counts) = (self.list.lock(), self.leases.counts.lock());
        let mut released_at = self.leases.released_at.lock();
        released_at.retain(|id, _| list.images.contains_key(id) && !counts.contains_key(id));
        released_at.iter().map(|(id, at)| (*at, id.clone())).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_format_1_still_opens() {
        let sample = "testdata/stored/node-1/node/docker-images.json";
        let store = ImageStore::open(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(sample));
        let (_, id) = store.longest_unused().unwrap();
        assert!(store.list.lock().images[&id].contains("trueup-sample:1"));
    }
}
