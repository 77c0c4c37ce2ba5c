//! The inputs and the result of rendering a template once.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Query, Time};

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
