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
    for it in desired.volumes.iter().filter(|_| desired.only_file.is_none()) {
        let about = |why: &str| format!("{}: {why}", it.volume.key());
        errors.extend(
            it.volume
                .check_for_agent()
                .err()
                .map(|why| it.place.mark(Diagnostic::error(about(&why)))),
        );
        if it.volume.requested_capacity_min_bytes + it.volume.requested_capacity_max_bytes > 0 {
            warnings.push(it.place.mark(Diagnostic::warning(about(
                "its capacity has no effect, because `mkdir` sets no quota",
            ))));
        }
    }
    (errors, warnings)
}
