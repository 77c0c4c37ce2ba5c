//! What the embedded agent cannot run.

use super::SpecPath;
use crate::model::Job;

/// Each setting that the embedded agent cannot run, with the reason.
pub fn refusals(_job: &Job) -> Vec<(SpecPath, String)> {
    Vec::new()
}
