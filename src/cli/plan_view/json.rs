//! Renders a plan as JSON. `docs/plans.md` describes it; fields may be added, and none may change.

use serde_json::{Value, json};

use super::{lines, variables};
use crate::gitops::plan::{Action, BlockReason, Fit, Plan, Step, VariableChange};
use crate::gitops::redact;
use crate::model::Secrets;

const FORMAT_VERSION: u32 = 1;

pub fn json(plan: &Plan, secrets: &Secrets) -> Value {
    let plan = &redact::for_a_log(plan, secrets);
    let awaited = plan.steps.iter().filter(|step| step.action == Action::Await);
    let in_progress = awaited.map(|it| json!({"job": it.job.id, "namespace": it.job.namespace}));
    let restated = plan.steps.iter().filter(|step| step.action == Action::Resubmit).count();
    json!({
        "format_version": FORMAT_VERSION,
        "owner": plan.owner,
        "revision": plan.commit.as_ref().map(|commit| &commit.id),
        "changes": Vec::from_iter(lines::in_reading_order(plan).into_iter().map(change)),
        "variables": Vec::from_iter(lines::variable_changes(plan).into_iter().map(variable_change)),
        "in_progress": Vec::from_iter(in_progress),
        "unchanged": plan.unchanged + restated,
        "warnings": plan.warnings,
    })
}

fn blocked(reason: &BlockReason) -> Value {
    json!({"reason": reason.to_string(), "guard": reason.is_guard()})
}

fn change(step: &Step) -> Value {
    let (action, ownership) = match step.action {
        Action::Create => ("create", None),
        Action::Remove => ("remove", None),
        Action::Adopt => ("update", Some("adopt")),
        Action::Release => ("update", Some("release")),
        _ => ("update", None),
    };
    let (fits, why_not) = match &step.fit {
        Fit::NotChecked => (None, None),
        Fit::Fits => (Some(true), None),
        Fit::Unplaceable(why) => (Some(false), Some(why)),
    };

    json!({
        "job": step.job.id,
        "namespace": step.job.namespace,
        "action": action,
        "ownership": ownership,
        "file": step.record.file,
        "cause": step.cause,
        "replaces": step.replaces_allocations(),
        "fits": fits,
        "does_not_fit": why_not,
        "held_back": step.blocked_by.as_ref().map(blocked),
        "after": step.waits_for.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "groups": step.effects,
        "risks": step.risks,
        "fields": step.fields,
    })
}

fn variable_change(change: &VariableChange) -> Value {
    json!({
        "path": change.record.path,
        "namespace": change.record.namespace,
        "action": variables::verb(change),
        "file": change.record.file,
        "keys": change.keys,
        "held_back": change.blocked_by.as_ref().map(blocked),
    })
}
