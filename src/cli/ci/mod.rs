//! What a pipeline gets besides its log: a comment, a commit status, annotations and a summary.

mod actions;
mod comment;
pub mod forge;
mod status;

pub use actions::{annotate, annotate_diagnostic, summarize};
pub use comment::Comment;
pub use status::StatusArgs;
