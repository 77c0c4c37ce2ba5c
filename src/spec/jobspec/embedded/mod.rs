//! Checks a job against the embedded agent, which runs less than Nomad does and has limits of its
//! own. None of this applies to a job for Nomad.

mod bounds;
mod driver_values;
mod expansion;
mod json_shape;
mod support;
#[cfg(test)]
mod tests;

use super::limits::DIAGNOSTICS;
use crate::model::Job;
pub use bounds::past_limits;
use support::{SettingNotes, SupportReport};

/// Returns each setting that the embedded agent cannot run or that is past a limit, with the
/// reason. The second list is that of `without_effect`.
pub fn check(job: &Job) -> (SettingNotes, SettingNotes) {
    let (past_limits, SupportReport { mut refusals, without_effect, .. }) =
        (past_limits(job), SupportReport::of(job));
    refusals.truncate(DIAGNOSTICS);
    (if past_limits.is_empty() { refusals } else { past_limits }, without_effect)
}

/// Returns each setting that the embedded agent cannot run, whatever its size.
pub fn unsupported(job: &Job) -> SettingNotes {
    SupportReport::of(job).refusals.into_iter().take(DIAGNOSTICS).collect()
}

/// Returns each setting that the embedded agent accepts but has no use for, with the reason.
pub fn without_effect(job: &Job) -> SettingNotes {
    SupportReport::of(job).without_effect
}
