//! A plan in a file. It is a stored format, and holds secrets, so only its owner may read it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::deployment::{Loaded, invalid};
use super::exit::{Exit, Failure};
use super::target::Target;
use crate::api::client::Client;
use crate::gitops::plan::{Intent, Observed, Plan, VariableRecord, WantedVariable};
use crate::gitops::reconcile::Observer;
use crate::model::{JobKey, Secrets, pairs};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct SavedPlan {
    format_version: u32,
    target: String,
    /// The `address` of `trueup.hcl`, so that the same rules choose the target again.
    pub repository_address: Option<String>,
    /// Every job that the source has or owns, as the cluster had it.
    #[serde(with = "pairs")]
    seen: BTreeMap<JobKey, Seen>,
    pub secrets: Secrets,
    pub plan: Plan,
}

/// Zero for what did not exist.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Seen {
    job_index: u64,
    record_index: u64,
}

fn seen_in<'a>(
    observed: &'a Observed,
    owner: &str,
    jobs: impl Iterator<Item = &'a JobKey>,
) -> BTreeMap<JobKey, Seen> {
    let owned =
        observed.records.values().filter(|record| record.owner == owner).map(|record| &record.job);
    let seen = |job: &JobKey| Seen {
        job_index: observed.jobs.get(job).map_or(0, |stub| stub.job_modify_index),
        record_index: observed.records.get(job).map_or(0, |record| record.index),
    };
    owned.chain(jobs).map(|job| (job.clone(), seen(job))).collect()
}

impl SavedPlan {
    pub fn new(loaded: &Loaded, plan: &Plan, observed: &Observed) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            target: loaded.target.to_string(),
            repository_address: loaded.desired.settings.address.clone(),
            seen: seen_in(observed, &plan.owner, loaded.intent.jobs.keys()),
            secrets: loaded.intent.secrets.clone(),
            plan: plan.clone(),
        }
    }

    /// By a rename, so that the file is whole and private whatever was there before.
    pub fn write(&self, path: &Path) -> Result<(), Failure> {
        let write = || {
            if path.metadata().is_ok_and(|found| !found.is_file()) {
                return Err(std::io::Error::other("it is not a regular file"));
            }
            let mut file = tempfile::NamedTempFile::new_in(
                std::path::absolute(path)?.parent().unwrap_or(path),
            )?;
            file.write_all(&serde_json::to_vec(self)?)?;
            Ok(file.persist(path).map(drop)?)
        };
        write().map_err(|error| {
            invalid(format!("cannot save the plan to {}: {error}", path.display()))
        })
    }

    pub fn read(path: &Path) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Header {
            format_version: u32,
        }
        let name = path.display();
        let bytes =
            std::fs::read(path).map_err(|error| invalid(format!("cannot read {name}: {error}")))?;
        // The parser's own words could quote a secret.
        let not_a_plan = |_| {
            invalid(format!("{name} is not a saved plan"))
                .hint("`trueup plan --out FILE` makes one")
        };
        match serde_json::from_slice::<Header>(&bytes).map_err(not_a_plan)?.format_version {
            ..=FORMAT_VERSION => serde_json::from_slice(&bytes).map_err(not_a_plan),
            newer => {
                Err(invalid(format!("{name} is in format {newer}, which needs a newer trueup")))
            }
        }
    }

    pub fn check_target(&self, target: &Target) -> Result<(), Failure> {
        match self.target == target.to_string() {
            true => Ok(()),
            false => Err(Failure::new(
                Exit::Refused,
                format!("the plan was made for {}, not for {target}", self.target),
            )),
        }
    }

    /// A pipeline may name the environment in every step, but not another one.
    pub fn check_environment(&self, named: Option<&str>) -> Result<(), Failure> {
        let owner = &self.plan.owner;
        match named.filter(|name| !owner.ends_with(&format!("@{name}"))) {
            None => Ok(()),
            Some(name) => Err(Failure::new(
                Exit::Refused,
                format!("the plan was made for {owner}, not for the environment {name}"),
            )),
        }
    }

    pub async fn check_fresh(&self, client: &Client) -> Result<(), Failure> {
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
        if changes.is_empty() {
            return Ok(());
        }
        let message = format!("the plan is stale, so nothing was changed: {}", changes.join("; "));
        Err(Failure::new(Exit::Refused, message).hint("make a new plan"))
    }
}
