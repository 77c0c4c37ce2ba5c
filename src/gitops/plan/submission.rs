//! What submitting a wanted job would change in the cluster.

use super::intent::WantedJob;
use super::{effects, nomad_rewrites};
use crate::model::{Job, Secrets, TaskGroup};
use crate::spec::diff::{self, FieldChange};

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
    /// `renamed` is the job under its old name, whose autoscaled counts a new job starts with.
    pub fn new(wanted: &WantedJob, stored: Option<&Job>, renamed: Option<&Job>) -> Self {
        let live = stored.map(canonical);
        let mut spec = wanted.job.clone();
        if let Some(live) = live.as_ref().or(renamed) {
            leave_counts_to_autoscaler(&mut spec, live, &wanted.autoscaled);
        }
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
        let effects = effects::of_change(running, Some(&self.full), &self.fields);
        let mut risks = effects::risks(&self.full, &effects, secrets);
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

    pub fn runs_once(&self) -> bool {
        self.job.kind().is_batch() && !self.job.is_launcher()
    }
}

fn leave_counts_to_autoscaler(spec: &mut Job, live: &Job, listed: &[String]) {
    for group in &mut spec.task_groups {
        let Some(count) = live.group(&group.name).and_then(|live| live.count) else { continue };
        let written = group.count();
        if let Some(scaling) =
            group.scaling.as_mut().filter(|scaling| scaling.enabled != Some(false))
        {
            // An unset minimum defaults to the count. It is pinned to the written count, so that it
            // does not rise with the live one.
            let min = *scaling.min.get_or_insert(written.into());
            group.count = Some(count.min(scaling.max.unwrap_or(count)).max(min));
        } else if listed.contains(&group.name) {
            group.count = Some(count);
        }
    }
}
