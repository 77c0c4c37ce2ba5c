//! The images that we brought onto the engine, and their removal once nothing has used them for a
//! while. An image that was there before is never removed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, RwLock};
use tokio::time::Instant;

use crate::host::write_atomically;

const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    format: u32,
    /// The names under which each image id was fetched.
    images: BTreeMap<String, BTreeSet<String>>,
}

pub struct ImageStore {
    path: PathBuf,
    ours: Mutex<Stored>,
    uses: Arc<Uses>,
    /// Written during a removal, so that no start finds an image that is about to go.
    pub removal: RwLock<()>,
}

struct Uses {
    holders: Mutex<BTreeMap<String, usize>>,
    released_at: Mutex<BTreeMap<String, Instant>>,
    released: Notify,
}

/// Keeps an image from being removed.
pub struct Hold {
    id: String,
    uses: Arc<Uses>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut holders = self.uses.holders.lock();
        holders.entry(self.id.clone()).and_modify(|count| *count -= 1);
        holders.retain(|_, count| *count > 0);
        self.uses.released_at.lock().insert(self.id.clone(), Instant::now());
        self.uses.released.notify_one();
    }
}

impl ImageStore {
    pub fn open(path: PathBuf) -> Self {
        let stored = std::fs::read(&path).ok().and_then(|text| serde_json::from_slice(&text).ok());
        let ours: Stored = stored.unwrap_or_default();
        let released_at = ours.images.keys().map(|id| (id.clone(), Instant::now())).collect();
        let uses = Uses {
            holders: Mutex::default(),
            released_at: Mutex::new(released_at),
            released: Notify::new(),
        };
        Self { path, ours: Mutex::new(ours), uses: Arc::new(uses), removal: RwLock::default() }
    }

    pub fn hold(&self, id: &str) -> Hold {
        // Podman leaves the algorithm out of some answers.
        let id = id.trim_start_matches("sha256:").to_owned();
        *self.uses.holders.lock().entry(id.clone()).or_default() += 1;
        Hold { id, uses: self.uses.clone() }
    }

    /// `before` is what the name stood for until it was fetched.
    pub fn fetched(&self, name: &str, before: Option<&Hold>, now: &Hold) {
        self.change(|images| {
            if before
                .is_none_or(|old| images.get(&old.id).is_some_and(|names| names.contains(name)))
            {
                images.entry(now.id.clone()).or_default().insert(name.to_owned());
            }
        });
    }

    /// Returns the names under which we fetched the image.
    pub fn names_of(&self, id: &str) -> BTreeSet<String> {
        self.ours.lock().images.get(id).cloned().unwrap_or_default()
    }

    /// Takes an image that has been removed off the list.
    pub fn forget(&self, id: &str) {
        self.change(|images| drop(images.remove(id)));
    }

    /// Resolves when a lease on any image is dropped.
    pub async fn wait_for_release(&self) {
        self.uses.released.notified().await;
    }

    /// If the list cannot be written, the worst outcome is an image that stays.
    fn change(&self, edit: impl FnOnce(&mut BTreeMap<String, BTreeSet<String>>)) {
        let mut ours = self.ours.lock();
        edit(&mut ours.images);
        ours.format = FORMAT;
        let text = serde_json::to_vec(&*ours).unwrap_or_default();
        if let Err(error) = write_atomically(&self.path, &text) {
            tracing::warn!("cannot write {}: {error}", self.path.display());
        }
    }

    /// The image of ours that has been unused for longest, and since when.
    pub fn longest_unused(&self) -> Option<(Instant, String)> {
        let (ours, holders) = (self.ours.lock(), self.uses.holders.lock());
        let mut released_at = self.uses.released_at.lock();
        released_at.retain(|id, _| ours.images.contains_key(id) && !holders.contains_key(id));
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
        assert!(store.ours.lock().images[&id].contains("trueup-sample:1"));
    }
}
