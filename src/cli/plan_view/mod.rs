//! One plan in three renderings. All three get their words from `lines`.

mod escape;
mod json;
mod lines;
mod markdown;
mod shown;

mod text;
mod variables;

pub use json::json;

pub use markdown::{LEAST_BYTES, markdown, markdown_of_no_plan};
pub use text::text;
