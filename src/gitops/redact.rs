//! A plan as it may be shown. No reader gets secrets, default values, records, or the specs that the
//! plan would submit, and the public gets less than a log does.

use std::ops::Deref;

use crate::gitops::plan::{Change, Fit, JobChange, Plan, RecordWrites, Risk, Step};
use crate::model::{DEFAULT_NAMESPACE, MASK, Redacted, Redactor, ResourceKey};
use crate::spec::diff::{self, FieldChange, FieldPath};

/// Outputs can get a plan only in this form.
#[derive(Clone, Default)]
pub struct ShownPlan {
    plan: Plan,
    redactor: Redactor,
    /// For each step, the fields whose earlier values came from the environment.
    supplied: Vec<Vec<FieldPath>>,
    /// The same for values that were passed on the command line.
    passed: Vec<Vec<FieldPath>>,
}

impl Deref for ShownPlan {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.plan
    }
}

impl ShownPlan {
    pub(super) fn new(plan: &Plan, redactor: &Redactor) -> Self {
        let supplied = |step: &Step| step.job_record().map(|it| it.policy.supplied.clone());
        let supplied = plan.steps.iter().map(|step| supplied(step).unwrap_or_default()).collect();
        let passed = |step: &Step| step.job_record().map(|it| it.policy.passed.clone());
        let passed = plan.steps.iter().map(|step| passed(step).unwrap_or_default()).collect();
        let mut plan = Plan { source: None, relied_on: Default::default(), ..plan.clone() };
        plan.steps.iter_mut().for_each(|step| drop_private_parts(&mut step.change));
        // A watcher knows the secrets of earlier revisions too.
        let jobs = plan.steps.iter_mut().filter_map(Step::job_mut);
        redactor.with_secrets(|known| jobs.for_each(|job| known.mask_old_values(&mut job.fields)));
        redact_names(&mut plan, redactor);
        Self { plan, redactor: redactor.clone(), supplied, passed }
    }

    /// Also hides every value that the pipeline supplied, because a pull request can change which
    /// values are declared sensitive.
    pub fn for_the_public(&self) -> Self {
        let mut shown = Self { redactor: self.redactor.for_public_output(), ..self.clone() };
        let jobs = shown.plan.steps.iter_mut().map(Step::job_mut).zip(&self.supplied);
        for (job, earlier) in jobs.filter_map(|(job, earlier)| Some((job?, earlier))) {
            shown.redactor.with_secrets(|supplied| {
                if supplied.has_declared() || !earlier.is_empty() {
                    supplied.mask_again(&mut job.fields, earlier);
                }
            });
        }
        for (step, passed) in shown.plan.steps.iter_mut().zip(&self.passed) {
            let fields = step.job_mut().into_iter().flat_map(|job| &mut job.fields);
            let earlier = fields.filter(|it| passed.contains(&it.path)).flat_map(|it| &mut it.old);
            earlier.for_each(|old| *old = MASK.into());
        }
        redact_names(&mut shown.plan, &shown.redactor);
        shown
    }
}

fn drop_private_parts(change: &mut Change) {
    match change {
        Change::Volume(volume) => (volume.record, volume.spec) = (RecordWrites::default(), None),
        Change::Object(object) => (object.record, object.spec) = (RecordWrites::default(), None),
        Change::Variable(variable) => {
            (variable.record, variable.items) = (RecordWrites::default(), None);
            variable.encrypted.clear();
        }
        Change::Job(job) => {
            let JobChange { record, spec, source, fields, effects, .. } = &mut **job;
            (*record, *source) = (RecordWrites::default(), None);
            if let Some(spec) = spec.take() {
                diff::drop_defaults(fields, &spec);
            }
            // A field forces a replacement only if some allocation is replaced. That is not so for
            // a batch job that runs again, or a stopped job that starts.
            for field in fields {
                field.forces_replacement =
                    effects.iter().any(|it| it.replaced > 0 && field.replaces_allocs_of(&it.group));
            }
        }
    }
}

/// Names are redacted too, because a name can be computed from a secret just as a value can.
fn redact_names(plan: &mut Plan, redactor: &Redactor) {
    let redact = |text: &mut String| *text = redactor.redact(&*text).to_string();
    let again = |text: &mut Redacted| *text = redactor.redact(&*text);
    let redact_key = |key: &mut ResourceKey| {
        let names = [&mut key.name, &mut key.namespace].into_iter();
        names.filter(|it| *it != DEFAULT_NAMESPACE).for_each(redact)
    };
    redact(&mut plan.owner);
    plan.commit.iter_mut().flat_map(|it| [&mut it.author, &mut it.subject]).for_each(redact);
    plan.warnings.iter_mut().for_each(again);
    for step in &mut plan.steps {
        let keys = step.waits_for.iter_mut().chain(&mut step.makes_way_for);
        keys.chain([&mut step.key]).for_each(redact_key);
        step.needs_healthy.iter_mut().for_each(|job| redact(&mut job.id));
        step.blocked_by.iter_mut().flat_map(|reason| reason.texts_mut()).for_each(again);
        if let Change::Variable(variable) = &mut step.change {
            variable.readers.iter_mut().for_each(|it| redact(&mut it.job.id));
        }
        for (name, values) in step.change.settings_mut().into_iter().flatten() {
            redactor.with_secrets(|secrets| secrets.mask_setting(name, values));
        }
        let Some(job) = step.job_mut() else { continue };
        job.effects.iter_mut().for_each(|effect| redact(&mut effect.group));
        for FieldChange { path, .. } in &mut job.fields {
            path.group.iter_mut().chain(&mut path.task).chain([&mut path.field]).for_each(redact);
        }
        for risk in &mut job.risks {
            match risk {
                Risk::StaticPort { group, port }
                    if redactor.with_secrets(|it| it.is_declared_in(&port.to_string())) =>
                {
                    *risk =
                        Risk::Downtime { group: redactor.redact(group).to_string(), cure: None };
                }
                Risk::Downtime { group: text, .. }
                | Risk::StaticPort { group: text, .. }
                | Risk::NoHealthCheck { group: text }
                | Risk::LeavesStickyData { group: text }
                | Risk::ReachesHost { task: text, .. }
                | Risk::VolumeInAllocation { volume: text }
                | Risk::LeavesVolume { volume: text }
                | Risk::ValueCutShort { variable: text }
                | Risk::ConstraintOnText { attribute: text }
                | Risk::MutableTag { image: text } => redact(text),
                Risk::Moves { group, leaves, .. } => {
                    leaves.iter_mut().chain([group]).for_each(redact)
                }
                Risk::DeletesStickyData | Risk::ChangesType => {}
            }
        }
        if let Fit::Unplaceable(why) = &mut job.fit {
            again(why);
        }
    }
}
