//! A whole plan: the steps for jobs and the changes to variables. Saved plans store this type.

use serde::{Deserialize, Serialize};

use super::step::Step;
use super::variable_change::VariableChange;
use crate::api::record::Commit;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub owner: String,
    pub commit: Option<Commit>,
    /// Removals come first, and the rest are sorted by name.
    pub steps: Vec<Step>,
    #[serde(default)]
    pub variables: Vec<VariableChange>,
    pub unchanged: usize,
    pub warnings: Vec<String>,
}

impl Plan {
    /// The steps that change a job or its owner, including those that are blocked.
    pub fn changes(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.is_change())
    }

    /// The steps that `apply` would carry out.
    pub fn unblocked(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.blocked_by.is_none())
    }
}
