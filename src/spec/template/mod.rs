//! Go's template language with consul-template's functions, as a `template` block holds it.
//!
//! Rendering is pure. It says which queries it read, and the caller fetches those that were not
//! answered yet and renders again.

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

pub use check::{FUNCTIONS, check, functions_not_offered, reads_consul};
pub use env_file::parse_env_file;
pub use error::{Fault, Problem};
pub use rendering::{Answers, Inputs, Outcome, Rendering};

pub fn render(text: &str, delimiters: (&str, &str), inputs: &Inputs) -> Rendering {
    match parse::parse(text, delimiters) {
        Ok(template) => execute::run(&template, inputs),
        Err(fault) => {
            Rendering { reads: BTreeSet::new(), outcome: Outcome::Failed(fault.to_string()) }
        }
    }
}
