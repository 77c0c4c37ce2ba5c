//! What a command asks of the process that fetches for it.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// It comes through a pipe, since other users can read arguments and a URL may hold a token.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub url: String,
    pub named: String,
    pub wanted: Option<String>,
    pub folder: OsString,
}
