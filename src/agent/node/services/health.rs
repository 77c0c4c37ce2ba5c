//! Translates a check's status into the health of its service.

use crate::agent::node::lifecycle::{Check, CheckStatus};
use crate::model::ServiceHealth;

/// A check that has no result yet counts as its `initial_status`.
pub fn health(check: &Check) -> ServiceHealth {
    match (check.status, check.spec.initial_status.as_str()) {
        (Some(CheckStatus::Passing), _) | (None, "passing") => ServiceHealth::Passing,
        (Some(CheckStatus::Warning), _) | (None, "warning") => ServiceHealth::Warning,
        (Some(CheckStatus::Failing) | None, _) => ServiceHealth::Critical,
    }
}
