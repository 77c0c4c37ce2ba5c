//! Decides whether an IO error on an artifact is worth another attempt.

use crate::agent::node::driver::{permanent, transient};
use crate::agent::node::lifecycle::StartFailure;

/// A full disk is transient, because space may be freed. Any other error, such as a bad archive, is
/// permanent.
pub fn io_failure(error: std::io::Error) -> StartFailure {
    use std::io::ErrorKind::{QuotaExceeded, StorageFull};
    if matches!(error.kind(), StorageFull | QuotaExceeded) {
        transient(error.to_string())
    } else {
        permanent(error.to_string())
    }
}
