//! From what a source wants and what a cluster has to a `Plan`. Every choice is made here: `apply`
//! executes the value that `plan` prints.

mod compare;
mod effects;
mod guards;
mod nomad_made;
mod order;
mod step;
mod variables;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use effects::*;
pub use step::{Action, Cause, Fit, Hindrance, Step, shell_word};

pub use variables::{SeenVariable, SeenVariables, VariableChange, VariableRecord, WantedVariable};

use crate::api::record::{Commit, Record, Standing};
use crate::api::{GroupSummary, JobStub, JobSummary};
use crate::model::{DeployWindow, Deployment, Job, JobKey, Secrets, TaskGroup, Time};

/// What a source asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub owner: String,
    /// Where the source is in git.
    pub commit: Option<Commit>,
    #[serde(with = "crate::model::pairs")]
    pub jobs: BTreeMap<JobKey, Wanted>,
    /// The files and folders that are there but give no job, and whether each is excluded.
    pub passed_over: BTreeMap<String, bool>,
    pub max_prune: usize,
    pub windows: Vec<DeployWindow>,
    #[serde(default)]
    pub variables: Vec<WantedVariable>,
    pub scope: Scope,
    pub secrets: Secrets,
}

impl Intent {
    pub fn revision(&self) -> Option<String> {
        self.commit.as_ref().map(|commit| commit.id.clone())
    }

    fn committed(&self) -> Option<Time> {
        self.commit.as_ref()?.committed
    }

    /// `None` if the file is gone.
    fn is_excluded(&self, file: &str) -> Option<bool> {
        let folders = file.match_indices('/').map(|(at, _)| &file[..at]);
        folders.chain([file]).find_map(|path| self.passed_over.get(path)).copied()
    }
}

/// Which of the owner's jobs are removed when the source does not have them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    #[default]
    WholeSource,
    /// A single file says nothing about the others.
    OneFile,
    /// Every one, or those of one file, whatever `prune` says.
    Destroy { file: Option<String> },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    /// As written, without defaults.
    pub job: Job,
    pub file: String,
    pub spec_hash: String,
    pub prune: bool,
    pub after: Vec<JobKey>,
    pub self_heal: bool,
    /// The groups whose count something else decides.
    pub autoscaled: Vec<String>,
}

/// What a cluster has.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub jobs: BTreeMap<JobKey, JobStub>,
    pub records: BTreeMap<JobKey, Record>,
    /// For the jobs that [`needs_detail`] names.
    pub details: BTreeMap<JobKey, Detail>,
    pub variables: SeenVariables,
}

#[derive(Clone, Debug, Default)]
pub struct Detail {
    pub job: Job,
    pub deployments: Vec<Deployment>,
}

/// What the user has allowed, and what only the source's history can tell.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub retry: BTreeSet<JobKey>,
    pub adopt: bool,
    pub adopt_from: Option<String>,
    pub force_prune: bool,
    /// A commit that was applied already, and descends from the one being planned.
    pub newer_revision: Option<String>,
    /// The time, for a pass that nobody attends: it keeps to deploy windows and `self_heal`.
    pub unattended_at: Option<Time>,
    /// Jobs that a watcher has tried a moment ago.
    pub deferred: BTreeSet<JobKey>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub owner: String,
    pub commit: Option<Commit>,
    /// Removals first, then by name.
    pub steps: Vec<Step>,
    #[serde(default)]
    pub variables: Vec<VariableChange>,
    pub unchanged: usize,
    pub warnings: Vec<String>,
}

impl Plan {
    /// The steps that alter a job or its owner, whether or not something holds them back.
    pub fn changes(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.is_change())
    }

    /// The steps that `apply` would carry out.
    pub fn unhindered(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.hindrance.is_none())
    }
}

/// The jobs whose record does not already prove that they are in sync.
pub fn needs_detail<'a>(
    intent: &'a Intent,
    observed: &'a Observed,
) -> impl Iterator<Item = &'a JobKey> {
    let is_open = |(key, wanted): &(&JobKey, &Wanted)| {
        let Some(stub) = observed.jobs.get(key) else { return false };
        !observed
            .records
            .get(key)
            .is_some_and(|record| proves_in_sync(record, &intent.owner, wanted, stub))
    };
    intent.jobs.iter().filter(is_open).map(|(key, _)| key)
}

/// The record is of the same spec, and nobody has written to the job since it succeeded.
pub fn proves_in_sync(record: &Record, owner: &str, wanted: &Wanted, stub: &JobStub) -> bool {
    record.owner == owner
        && record.spec_hash == wanted.spec_hash
        && record.job_index == stub.job_modify_index
        && record.standing == Standing::Succeeded
}

/// What applying `head` would do to a cluster that runs exactly `base`.
pub fn between(base: &Intent, head: &Intent) -> Plan {
    let mut observed = Observed::default();
    // A renamed source would otherwise show every job as another owner's.
    let base = Intent { owner: head.owner.clone(), ..base.clone() };
    for step in make(&base, &observed, &Options::default()).steps {
        let job = step.spec.unwrap_or_default();
        let running = |group: &TaskGroup| {
            let running = if job.kind().is_batch() { 0 } else { group.count() };
            (group.name.clone(), GroupSummary { running, ..GroupSummary::default() })
        };
        let job_summary =
            JobSummary { summary: job.task_groups.iter().map(running).collect(), outcome: None };
        observed.jobs.insert(
            step.job.clone(),
            JobStub { kind: job.kind(), job_summary, ..JobStub::default() },
        );
        observed
            .records
            .insert(step.job.clone(), Record { standing: Standing::Succeeded, ..step.record });
        observed.details.insert(step.job, Detail { job, deployments: Vec::new() });
    }
    observed.variables = variables::as_if_applied(&base);
    make(head, &observed, &Options::default())
}

pub fn make(intent: &Intent, observed: &Observed, options: &Options) -> Plan {
    let mut plan =
        Plan { owner: intent.owner.clone(), commit: intent.commit.clone(), ..Plan::default() };
    let owned = observed.records.values().filter(|record| record.owner == intent.owner);
    let kept = owned.clone().filter(|record| record.standing != Standing::Removed);
    let newest_commit = kept.filter_map(|record| record.committed).max();
    let comparison = compare::Comparison { intent, observed, options, newest_commit };
    for record in owned.filter(|record| !intent.jobs.contains_key(&record.job)) {
        plan.steps.extend(comparison.of_unwanted(record, &mut plan.warnings));
    }
    for (key, wanted) in &intent.jobs {
        let step = comparison.of_wanted(key, wanted);
        if step.as_ref().is_none_or(|step| step.action == Action::Note) {
            plan.unchanged += 1;
            plan.warnings.extend(comparison.health_warning(key, wanted));
        }
        plan.steps.extend(step);
    }
    guards::apply(&mut plan, intent, observed, options);
    order::link(&mut plan.steps);
    variables::add_to(&mut plan, intent, &observed.variables, options);
    plan
}
