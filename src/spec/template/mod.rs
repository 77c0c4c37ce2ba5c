//! Go's template language with consul-template's functions, as a `template` block holds it.
//!
//! Rendering is pure. It says which queries it read, and the caller fetches those that were not
//! answered yet and renders again.

mod check;
mod encode;
mod env_file;
mod execute;
mod format;
mod functions;
mod lex;
mod parse;
#[cfg(test)]
mod tests;
mod value;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};

pub use check::{FUNCTIONS, check, functions_not_offered, reads_consul};
pub use env_file::parse_env_file;

use crate::model::{Query, Time};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct Fault {
    /// Counted from 1.
    pub line: usize,
    pub problem: Problem,
}

/// None of these quotes a value, which may be a secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Syntax(String),
    #[error("this action has no `end`")]
    Unclosed,
    #[error("this `end` or `else` closes nothing")]
    SpareEnd,
    #[error("unknown function `{0}`")]
    UnknownFunction(String),
    #[error("undefined variable `{0}`")]
    UndefinedVariable(String),
}

pub type Answers = BTreeMap<Query, Result<serde_json::Value, String>>;

/// All that a template can see.
pub struct Inputs<'a> {
    pub answers: &'a Answers,
    pub env: &'a dyn Fn(&str) -> Option<String>,
    pub interfaces: &'a dyn Fn() -> Vec<(String, std::net::IpAddr)>,
    pub now: Time,
    pub error_on_missing_key: bool,
}

#[derive(Debug, PartialEq)]
pub struct Rendering {
    pub reads: BTreeSet<Query>,
    pub outcome: Outcome,
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Done(Vec<u8>),
    /// It read something that has no answer yet.
    Unanswered,
    /// It cannot do without something that does not exist.
    Missing(Query),
    Failed(String),
}

pub fn render(text: &str, delimiters: (&str, &str), inputs: &Inputs) -> Rendering {
    match parse::parse(text, delimiters) {
        Ok(template) => execute::run(&template, inputs),
        Err(fault) => {
            Rendering { reads: BTreeSet::new(), outcome: Outcome::Failed(fault.to_string()) }
        }
    }
}
