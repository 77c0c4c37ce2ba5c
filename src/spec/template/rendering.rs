//! The inputs and the result of rendering a template once.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Query, Time};

/// The queries that have been fetched, each with its reply or the reason why it failed.
pub type QueryResults = BTreeMap<Query, Result<serde_json::Value, String>>;

/// Everything that a template can read.
pub struct TemplateInputs<'a> {
    pub answers: &'a QueryResults,
    pub env: &'a dyn Fn(&str) -> Option<String>,
    pub interfaces: &'a dyn Fn() -> Vec<(String, std::net::IpAddr)>,
    pub now: Time,
    pub error_on_missing_key: bool,
}

#[derive(Debug, PartialEq)]
pub struct Rendering {
    /// The queries that the template read, whether or not they had a result.
    pub reads: BTreeSet<Query>,
    pub outcome: RenderOutcome,
}

#[derive(Debug, PartialEq)]
pub enum RenderOutcome {
    Rendered(Vec<u8>),
    /// The template read a query that has not been fetched yet.
    Pending,
    /// The template requires something that does not exist.
    Missing(Query),
    Failed(String),
}
