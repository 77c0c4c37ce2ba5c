//! Turns a network error into a short message.

use std::io;

/// Describes the innermost error. The outer ones only say that a request failed, and may quote its
/// URL.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |it| it.source()).last().unwrap_or(error);
    let text = root.to_string();
    match root.downcast_ref().and_then(io::Error::raw_os_error) {
        Some(code) => text.replace(&format!(" (os error {code})"), "").to_lowercase(),
        None => text,
    }
}
