//! What a command asks of the process that fetches for it.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// The request is sent through a pipe, because a URL may hold a token, and other users can read a
/// process's arguments.
#[derive(Serialize, Deserialize)]
pub struct FetchRequest {
    pub url: String,
    /// The source's own URL. It differs from `url` when a submodule is fetched.
    pub source_url: String,
    /// A ref or a commit's id to fetch besides the branches and tags.
    pub wanted: Option<String>,
    /// The bare repository in the cache to fetch into.
    pub folder: OsString,
}
