//! What submitting a wanted job would change in the cluster.

use super::intent::WantedJob;
use super::pitfalls;
use super::scaling;
use super::{effects, nomad_rewrites};
use crate::api::JobStub;
use crate::model::{Job, JobKind, Secrets, TaskGroup};
use crate::spec::diff::{self, FieldChange};
use std::collections::BTreeMap;

pub struct Submission {
    /// The job to submit, with the counts that an autoscaler has set.
    pub spec: Job,
    /// The same with its defaults filled in.
    pub full: Job,
    /// The cluster's job, in the same form.
    pub live: Option<Job>,
    /// The fields that differ. They are not masked yet.
    pub fields: Vec<FieldChange>,
}

impl Submission {
    /// `scaled` has the counts that an autoscaler has set.
    pub fn new(wanted: &WantedJob, stored: Option<&Job>, scaled: &BTreeMap<String, i64>) -> Self {
        let live = stored.map(canonical);
        let mut spec = Job::clone(&wanted.job);
        scaling::keep_scaled_counts(&mut spec, scaled);
        let full = canonical(&spec);
        let live = live.map(|live| nomad_rewrites::undo(live, &full));
        let fields =
            live.as_ref().map_or_else(|| diff::of_new(&spec), |live| diff::between(live, &full));
        Self { spec, full, live, fields }
    }

    /// Whether the cluster has this job already.
    pub fn is_stored(&self) -> bool {
        self.live.is_some() && self.fields.is_empty()
    }

    pub fn effects(&self, secrets: &Secrets) -> (Vec<effects::GroupEffect>, Vec<effects::Risk>) {
        let running = self.live.as_ref().filter(|live| !live.is_stopped());
        let is_other_type = running.is_some_and(|live| !live.has_type_of(&self.full));
        let effects = match is_other_type {
            true => [
                effects::of_change(running, None, &[]),
                effects::of_change(None, Some(&self.full), &[]),
            ]
            .concat(),
            false => effects::of_change(running, Some(&self.full), &self.fields),
        };
        let mut risks = effects::risks(&self.full, &effects, secrets);
        risks.extend(is_other_type.then_some(effects::Risk::ChangesType));
        risks.extend(pitfalls::of(&self.full, &effects));
        risks.extend(running.iter().flat_map(|old| effects::data_left_behind(old, &self.full)));
        (effects, risks)
    }
}

fn canonical(job: &Job) -> Job {
    let mut job = job.clone();
    job.canonicalize();
    job
}

impl WantedJob {
    /// The groups that are listed as autoscaled, or have a scaling policy.
    pub fn autoscaled_groups(&self) -> Vec<String> {
        let has_policy =
            |it: &&TaskGroup| it.scaling.as_ref().is_some_and(|it| it.enabled != Some(false));
        let with_policy = self.job.task_groups.iter().filter(has_policy).map(|group| &group.name);
        with_policy.chain(&self.autoscaled).cloned().collect()
    }

    /// Whether nothing runs of a service's group whose count is the source's to set.
    pub fn has_dead_group(&self, stub: &JobStub) -> bool {
        let autoscaled = self.autoscaled_groups();
        let is_dead = |group: &TaskGroup| {
            let running = stub.job_summary.summary.get(&group.name).map_or(0, |it| it.running);
            running == 0 && group.count() > 0 && !autoscaled.contains(&group.name)
        };
        self.job.kind() == JobKind::Service && self.job.task_groups.iter().any(is_dead)
    }

    pub fn runs_once(&self) -> bool {
        self.job.kind().is_batch() && !self.job.is_launcher()
    }
}
