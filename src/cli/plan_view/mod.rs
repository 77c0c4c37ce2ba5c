//! Renders a plan as text, JSON or Markdown. All three get their wording from `gitops::plan_text`.

mod escape;
mod json;
mod markdown;
mod plans;
mod text;

pub use escape::code;
pub use json::json;
pub use markdown::{MIN_BYTES, markdown, markdown_of_no_plan};
pub use plans::Plans;
pub use text::{text, text_among_others};
