//! The inputs and the result of rendering a template once.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Query, Time};

/// The queries that have been fetched, each with its reply or the reason why it failed.
// RENAME QueryResults
pub type Answers = BTreeMap<Query, Result<serde_json::Value, String>>;

/// Everything that a template can read.
// RENAME TemplateInputs
pub struct Inputs<'a> {
    pub answers: &'a Answers,
    pub env: &'a dyn Fn(&str) -> Option<String>,
    pub interfaces: &'a dyn Fn() -> Vec<(String, std::net::IpAddr)>,
    pub now: Time,
    pub error_on_missing_key: bool,
}

#[derive(Debug, PartialEq)]
pub struct Rendering {
    /// The queries that the template read, whether or not they had a result.
    pub reads: BTreeSet<Query>,
    pub outcome: Outcome,
}

#[derive(Debug, PartialEq)]
// RENAME RenderOutcome
pub enum Outcome {
    // RENAME Rendered
    Done(Vec<u8>),
    /// The template read a query that has not been fetched yet.
    // RENAME Pending
    Unanswered,
    /// The template requires something that does not exist.
    Missing(Query),
    Failed(String),
}
