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
    for it in desired.volumes.iter().filter(|_| desired.is_whole()) {
        let about = |why: &str| format!("{}: {why}", it.spec.key());
        errors.extend(
            it.spec
                .check_for_agent()
                .err()
                .map(|why| it.place.mark(Diagnostic::error(about(&why)))),
        );
        if it.spec.requested_capacity_min_bytes + it.spec.requested_capacity_max_bytes > 0 {
            warnings.push(it.place.mark(Diagnostic::warning(about(
                "its capacity has no effect, because `mkdir` sets no quota",
            ))));
        }
    }
    for it in desired.objects.iter().filter(|_| desired.is_whole()) {
        errors.extend(
            it.spec
                .check_for_agent()
                .err()
                .map(|why| it.place.mark(Diagnostic::error(format!("{}: {why}", it.spec.key)))),
        );
    }
    (errors, warnings)
}
