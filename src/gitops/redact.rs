//! Decides what of a plan may be shown. No reader gets secrets, default values, or the specs that
//! the plan would submit, and the public gets less than a log does.

use crate::gitops::plan::{BlockReason, Fit, Plan, Risk, Step};
use crate::model::{JobKey, Secrets};
use crate::spec::diff::{self, FieldChange};

pub fn for_a_log(plan: &Plan, secrets: &Secrets) -> Plan {
    let mut plan = plan.clone();
    plan.steps.iter_mut().for_each(drop_defaults_and_spec);
    redact_names(&mut plan, secrets);
    plan
}

/// Also hides every value that the pipeline supplied, because a pull request can change which
/// values are declared sensitive.
pub fn for_the_public(plan: &Plan, secrets: &Secrets) -> Plan {
    let (mut plan, supplied) = (for_a_log(plan, secrets), secrets.for_public_output());
    for step in &mut plan.steps {
        let earlier = step.seen_record.as_ref().map_or(&[][..], |record| &record.supplied);
        if supplied.has_declared() || !earlier.is_empty() {
            supplied.mask_again(&mut step.fields, earlier);
        }
    }
    redact_names(&mut plan, &supplied);
    plan
}

fn drop_defaults_and_spec(step: &mut Step) {
    if let Some(spec) = step.spec.take() {
        diff::drop_defaults(&mut step.fields, &spec);
    }
    // A field forces a replacement only if some allocation is replaced. That is not so for a batch
    // job that runs again, or a stopped job that starts.
    for field in &mut step.fields {
        field.forces_replacement =
            step.effects.iter().any(|it| it.replaced > 0 && field.replaces_allocs_of(&it.group));
    }
}

/// Names are redacted too, because a name can be computed from a secret just as a value can.
fn redact_names(plan: &mut Plan, secrets: &Secrets) {
    let redact = |text: &mut String| *text = secrets.redact(text);
    let redact_key = |key: &mut JobKey| {
        [&mut key.id, &mut key.namespace]
            .into_iter()
            .filter(|it| *it != crate::model::DEFAULT_NAMESPACE)
            .for_each(redact)
    };
    redact(&mut plan.owner);
    plan.warnings.iter_mut().for_each(redact);
    for step in &mut plan.steps {
        step.waits_for.iter_mut().chain([&mut step.job]).for_each(redact_key);
        step.effects.iter_mut().for_each(|effect| redact(&mut effect.group));
        for FieldChange { path, .. } in &mut step.fields {
            path.group.iter_mut().chain(&mut path.task).chain([&mut path.field]).for_each(redact);
        }
        for risk in &mut step.risks {
            match risk {
                Risk::StaticPort { group, port } if secrets.is_declared_in(&port.to_string()) => {
                    *risk = Risk::Downtime { group: secrets.redact(group) };
                }
                Risk::Downtime { group: text }
                | Risk::StaticPort { group: text, .. }
                | Risk::NoHealthCheck { group: text }
                | Risk::MutableTag { image: text } => redact(text),
            }
        }
        if let Fit::Unplaceable(why) = &mut step.fit {
            redact(why);
        }
        match &mut step.blocked_by {
            Some(BlockReason::Held(text) | BlockReason::OtherOwner(text)) => redact(text),
            Some(BlockReason::After { job, .. }) => redact_key(job),
            _ => {}
        }
    }
}
