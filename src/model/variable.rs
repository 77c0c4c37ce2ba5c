//! A variable: a small map stored in the cluster under a path.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Time, null_as_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Variable {
    pub namespace: String,
    pub path: String,
    /// Empty in a listing.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub items: BTreeMap<String, String>,
    pub create_time: Time,
    pub modify_time: Time,
    pub create_index: u64,
    pub modify_index: u64,
}

impl Variable {
    pub const MAX_PATH_BYTES: usize = 128;
    pub const MAX_ITEM_BYTES: usize = 64 * 1024;

    pub fn allows_in_path(byte: u8) -> bool {
        byte.is_ascii_alphanumeric() || b"-_~/".contains(&byte)
    }
}
