//! Turns a network error into a short message.

use std::io;

/// Describes the innermost error. The outer ones only say that a request failed, and may quote its
/// URL.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |it| it.source()).last().unwrap_or(error);
    match root.downcast_ref::<io::Error>().filter(|it| it.raw_os_error().is_some()) {
        Some(error) => error.kind().to_string(),
        None => root.to_string(),
    }
}
