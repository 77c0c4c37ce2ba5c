//! The text that a job was read from, which Nomad's UI shows beside the job.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JobSource {
    /// It is usually the file's own text, and is then not copied.
    pub text: Arc<str>,
    /// The values that it was read with, as a var file.
    pub variables: String,
    /// The text is in the form of Nomad's API.
    pub is_json: bool,
}

impl std::fmt::Debug for JobSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes of text", self.text.len())
    }
}
