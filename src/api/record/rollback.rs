//! What `rollback --to COMMIT` holds. It is part of the source's record, so that one write puts every
//! hold in place before any job is touched.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::stored::short_hash;
use crate::model::ResourceKey;

/// Names and hashes are shortened to this, to keep the record within a variable's size.
const DIGEST_CHARS: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceRollback {
    /// The commit that the source was returned to.
    pub commit: String,
    /// For each resource that is held, what the source asked for until then. An empty text stands for
    /// its absence.
    left: BTreeMap<String, String>,
}

fn digest(text: &str) -> String {
    short_hash(text)[..DIGEST_CHARS].to_owned()
}

fn name_of(resource: &ResourceKey) -> String {
    digest(&format!("{}\0{}\0{}", resource.kind.noun(), resource.namespace, resource.name))
}

impl SourceRollback {
    pub const MAX_HELD: usize = 1000;

    pub fn held_count(&self) -> usize {
        self.left.len()
    }

    pub fn covers(&self, resource: &ResourceKey) -> bool {
        self.left.contains_key(&name_of(resource))
    }

    /// Whether the rollback has left this spec or file behind. `None` is the resource's absence.
    pub fn has_left(&self, resource: &ResourceKey, hash: Option<&str>) -> bool {
        self.left.get(&name_of(resource)) == Some(&hash.map(digest).unwrap_or_default())
    }

    pub fn hold(&mut self, resource: &ResourceKey, left: Option<&str>) {
        self.left.insert(name_of(resource), left.map(digest).unwrap_or_default());
    }

    pub fn release(&mut self, resource: &ResourceKey) {
        self.left.remove(&name_of(resource));
    }

    pub fn unless_empty(self) -> Option<Self> {
        Some(self).filter(|it| !it.left.is_empty())
    }
}
