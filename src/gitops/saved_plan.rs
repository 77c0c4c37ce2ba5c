//! Saves a plan to a file, and checks that it is still valid before it is applied. The file is a
//! stored format. It holds secrets, so only its owner may read it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::pass::Pass;
use super::plan::{Intent, Observed, Plan, VariableRecord, WantedVariable};
use super::reconcile::{Observer, ReconcileError};
use super::source::Source;
use super::target::Target;
use crate::api::client::Client;
use crate::host::{Durability, FormatError, from_versioned_json, write_atomically};
use crate::model::{JobKey, Secrets, pairs};

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum SavedPlanError {
    #[error("cannot save the plan to {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    /// The parser's message is left out, because it could quote a secret.
    #[error("{} is not a saved plan", path.display())]
    NotAPlan { path: PathBuf },
    #[error("{} is in format {found}, which needs a newer trueup", path.display())]
    NewerFormat { path: PathBuf, found: u32 },
    #[error("only signed commits may be applied here, and a saved plan has no signature")]
    Unsigned,
    #[error("the plan was made for {owner}, not for the environment {environment}")]
    OtherEnvironment { owner: String, environment: String },
    #[error("the plan was made for {planned}, not for {chosen}")]
    OtherTarget { planned: String, chosen: String },
    #[error("the plan is stale, so nothing was changed: {}", changes.join("; "))]
    Stale { changes: Vec<String> },
    #[error(transparent)]
    Reconcile(#[from] ReconcileError),
}

impl SavedPlanError {
    pub fn hint(&self) -> Option<&'static str> {
        match self {
            Self::NotAPlan { .. } => Some("`trueup plan --out FILE` makes one"),
            Self::Unsigned => Some("apply the commit itself"),
            Self::Stale { .. } => Some("make a new plan"),
            _ => None,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct SavedPlan {
    format_version: u32,
    target: String,
    /// The `address` of `trueup.hcl`, so that the same rules choose the target again.
    pub repository_address: Option<String>,
    /// Every job that the source has or owns, as the cluster had it.
    #[serde(with = "pairs")]
    seen: BTreeMap<JobKey, SeenIndexes>,
    pub secrets: Secrets,
    pub plan: Plan,
}

/// An index is zero if the job or the record did not exist.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct SeenIndexes {
    job_index: u64,
    record_index: u64,
}

fn seen_in<'a>(
    observed: &'a Observed,
    owner: &str,
    jobs: impl Iterator<Item = &'a JobKey>,
) -> BTreeMap<JobKey, SeenIndexes> {
    let owned =
        observed.records.values().filter(|record| record.owner == owner).map(|record| &record.job);
    let seen = |job: &JobKey| SeenIndexes {
        job_index: observed.jobs.get(job).map_or(0, |stub| stub.job_modify_index),
        record_index: observed.records.get(job).map_or(0, |record| record.index),
    };
    owned.chain(jobs).map(|job| (job.clone(), seen(job))).collect()
}

impl SavedPlan {
    pub fn new(pass: &Pass, target: &Target, plan: &Plan, observed: &Observed) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            target: target.to_string(),
            repository_address: pass.desired.settings.address.clone(),
            seen: seen_in(observed, &plan.owner, pass.intent.jobs.keys()),
            secrets: pass.intent.secrets.clone(),
            plan: plan.clone(),
        }
    }

    /// Replaces the file, so that the plan is complete and private whatever was there before.
    pub fn write(&self, path: &Path) -> Result<(), SavedPlanError> {
        let write = || {
            if path.metadata().is_ok_and(|found| !found.is_file()) {
                return Err(io::Error::other("it is not a regular file"));
            }
            write_atomically(path, &serde_json::to_vec(self)?, Durability::Crash)
        };
        write().map_err(|cause| SavedPlanError::Unwritable { path: path.into(), cause })
    }

    pub fn read(path: &Path) -> Result<Self, SavedPlanError> {
        let bytes = std::fs::read(path)
            .map_err(|cause| SavedPlanError::Unreadable { path: path.into(), cause })?;
        from_versioned_json(&bytes, FORMAT_VERSION).map_err(|error| match error {
            FormatError::Newer { found, .. } => {
                SavedPlanError::NewerFormat { path: path.into(), found }
            }
            FormatError::Damaged(_) => SavedPlanError::NotAPlan { path: path.into() },
        })
    }

    /// Checks the source options that are still allowed beside a saved plan. A pipeline may name
    /// the environment in every step, but it must be the one that the plan was made for.
    pub fn check_source(&self, source: &Source) -> Result<(), SavedPlanError> {
        if source.allowed_signers.is_some() {
            return Err(SavedPlanError::Unsigned);
        }
        let owner = self.plan.owner.clone();
        match source.environment.clone().filter(|name| !owner.ends_with(&format!("@{name}"))) {
            None => Ok(()),
            Some(environment) => Err(SavedPlanError::OtherEnvironment { owner, environment }),
        }
    }

    pub fn check_target(&self, target: &Target) -> Result<(), SavedPlanError> {
        let (planned, chosen) = (self.target.clone(), target.to_string());
        if planned == chosen {
            Ok(())
        } else {
            Err(SavedPlanError::OtherTarget { planned, chosen })
        }
    }

    /// Fails if a job, record or variable that the plan depends on has changed since it was made.
    pub async fn check_fresh(&self, client: &Client) -> Result<(), SavedPlanError> {
        let named = |VariableRecord { namespace, path, .. }| WantedVariable {
            namespace,
            path,
            ..WantedVariable::default()
        };
        let variables = self.plan.variables.iter().map(|it| named(it.record.clone())).collect();
        let intent = Intent { owner: self.plan.owner.clone(), variables, ..Intent::default() };
        let observed = Observer::default().observe(client, &intent).await?;
        let now = seen_in(&observed, &self.plan.owner, self.seen.keys());
        let jobs: BTreeSet<_> = self.seen.keys().chain(now.keys()).collect();
        let describe = |job: &JobKey| {
            let [then, now] =
                [&self.seen, &now].map(|seen| seen.get(job).copied().unwrap_or_default());
            let what = match (then.job_index, now.job_index) {
                _ if then == now => return None,
                (0, 1..) => "has been created",
                (1.., 0) => "has been purged",
                (then, now) if then != now => "has been changed",
                _ => "has a new owner, outcome or hold",
            };
            Some(format!("{job} {what}"))
        };
        let mut changes: Vec<_> = jobs.into_iter().filter_map(describe).collect();
        for change in &self.plan.variables {
            let VariableRecord { namespace, path, .. } = change.record.clone();
            let now = observed.variables.get(&(namespace, path)).cloned().unwrap_or_default();
            if (now.index, &now.record) != (change.seen_index, &change.seen_record) {
                changes.push(format!("{} has been changed", change.name()));
            }
        }
        if changes.is_empty() { Ok(()) } else { Err(SavedPlanError::Stale { changes }) }
    }
}
