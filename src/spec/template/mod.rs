//! Go's template language with consul-template's functions, as a `template` block holds it.
//!
//! Rendering is pure. It reports the queries that it read, and the caller fetches those that have
//! no result yet and renders again.

mod check;
mod encode;
mod env_file;
mod error;
mod execute;
mod format;
mod functions;
mod lex;
mod parse;
mod rendering;
#[cfg(test)]
mod tests;
mod value;
mod yaml;

use std::collections::BTreeSet;

pub use check::{
    FUNCTIONS, check, reads_consul, reads_consul_keys, transforms_values, unsupported_functions,
};
pub use env_file::{parse_env_file, values_cut_by_comment};
pub use error::{TemplateError, TemplateErrorKind};
pub use rendering::{QueryResults, RenderOutcome, Rendering, TemplateInputs};

pub fn render(text: &str, delimiters: (&str, &str), inputs: &TemplateInputs) -> Rendering {
    match parse::parse(text, delimiters) {
        Ok(template) => execute::run(&template, inputs),
        Err(error) => {
            Rendering { reads: BTreeSet::new(), outcome: RenderOutcome::Failed(error.to_string()) }
        }
    }
}
