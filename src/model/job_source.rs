//! The text that a job was read from, which Nomad's UI shows beside the job.

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JobSource {
    pub text: String,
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
