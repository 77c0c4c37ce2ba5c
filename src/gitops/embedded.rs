//! Checks a source against what the embedded agent can run, which is less than Nomad can.

use super::source::{LoadedJob, LoadedSource, map_on_threads};
use crate::spec::jobspec::{Diagnostic, embedded};

/// Returns errors for what the agent refuses, and warnings for settings that have no effect there.
pub fn check(desired: &LoadedSource) -> (Vec<Diagnostic>, Vec<Diagnostic>) {
    let (mut errors, mut warnings) = (Vec::new(), Vec::new());
    let jobs =
        Vec::from_iter(desired.selected_jobs().filter(|it| it.is_fit_for_agent.get().is_none()));
    for (refusals, idle) in map_on_threads(&jobs, |it| check_job(it)) {
        errors.extend(refusals);
        warnings.extend(idle);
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

fn check_job(it: &LoadedJob) -> (Vec<Diagnostic>, Vec<Diagnostic>) {
    let redacted = |mut diagnostic: Diagnostic| {
        diagnostic.redact(&it.secrets, &[]);
        diagnostic
    };
    let (refusals, idle) = embedded::check(&it.job);
    if refusals.is_empty() && idle.is_empty() {
        it.is_fit_for_agent.get_or_init(|| ());
    }
    (
        refusals.into_iter().map(|(at, why)| redacted(it.places.error(&at, why))).collect(),
        idle.into_iter().map(|(at, why)| redacted(it.places.warning(&at, why))).collect(),
    )
}
