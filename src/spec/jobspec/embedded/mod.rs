//! Checks a job against the embedded agent, which runs less than Nomad does and has limits of its
//! own. None of this applies to a job for Nomad.

mod bounds;
mod driver_values;
mod expansion;
mod support;
#[cfg(test)]
mod tests;

use super::limits::DIAGNOSTICS;
use crate::model::Job;
pub use bounds::past_limits;
use support::{SettingNotes, SupportReport};

/// Returns each setting that the embedded agent cannot run or that is past a limit, with the
/// reason.
pub fn refusals(job: &Job) -> SettingNotes {
    Some(past_limits(job)).filter(|found| !found.is_empty()).unwrap_or_else(|| unsupported(job))
}

/// Returns each setting that the embedded agent cannot run, whatever its size.
pub fn unsupported(job: &Job) -> SettingNotes {
    SupportReport::of(job).refusals.into_iter().take(DIAGNOSTICS).collect()
}

/// Returns each setting that the embedded agent accepts but has no use for, with the reason.
pub fn without_effect(job: &Job) -> SettingNotes {
    SupportReport::of(job).without_effect
}
