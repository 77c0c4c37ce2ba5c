//! One plan in three renderings. All three get their words from `lines`.

mod json;
mod lines;
mod markdown;
#[cfg(test)]
mod tests;
mod text;

pub use json::json;
pub use lines::{headline, verb};
pub use markdown::{LEAST_BYTES, markdown};
pub use text::text;
