//! Checks a source against what the embedded agent can run, which is less than Nomad can.

use super::source::LoadedSource;
use crate::spec::jobspec::{Diagnostic, embedded};

/// Returns errors for what the agent refuses, and warnings for settings that have no effect there.
pub fn check(desired: &LoadedSource) -> (Vec<Diagnostic>, Vec<Diagnostic>) {
    let (mut errors, mut warnings) = (Vec::new(), Vec::new());
    for it in desired.selected_jobs() {
        let redacted = |mut diagnostic: Diagnostic| {
            diagnostic.redact(&it.secrets, &[]);
            diagnostic
        };
        let refusals = embedded::refusals(&it.job).into_iter();
        errors.extend(refusals.map(|(at, why)| redacted(it.places.error(&at, why))));
        let idle = embedded::without_effect(&it.job).into_iter();
        warnings.extend(idle.map(|(at, why)| redacted(it.places.warning(&at, why))));
    }
    (errors, warnings)
}
