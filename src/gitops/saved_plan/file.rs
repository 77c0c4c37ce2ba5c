//! Saves a plan to a file, and checks that it is still valid before it is applied. The file is a
//! stored format. A plan that holds secrets is encrypted.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::format_1;
use crate::api::PreviewRequest;
use crate::api::client::Client;
use crate::gitops::pass::{Pass, Prepared};
use crate::gitops::plan::WantedObject;
use crate::gitops::plan::{
    Change, Intent, Observed, Plan, SourceUpdate, Step, WantedVariable, WantedVolume,
};
use crate::gitops::reconcile::{Observer, PassError, items_of, learn_variable_secrets};
use crate::gitops::sops;
use crate::gitops::source::LoadedSource;
use crate::gitops::source::Source;
use crate::gitops::target::Target;
use crate::host::{Durability, FormatError, from_versioned_json, read_at_most, write_atomically};
use crate::model::{
    DeployWindow, JobKey, MASK, Redacted, Redactor, ResourceKey, Secrets, Time, pairs, short_id,
};
use crate::spec::diff;

const FORMAT_VERSION: u32 = 2;
/// A file in this format holds an encrypted file in the other.
const SEALED_FORMAT_VERSION: u32 = 3;
/// A file in this format holds one in either of those for each source of a run.
const SEVERAL_FORMAT_VERSION: u32 = 4;
const MAX_BYTES: usize = 256 << 20;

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
    #[error("{} is encrypted, because it holds secrets, and no key here opens it", path.display())]
    NoKey { path: PathBuf },
    #[error("the target does not accept {job}, so nothing was changed: {why}")]
    Rejected { job: Redacted, why: Redacted },
    #[error("no deploy window is open, so nothing was changed")]
    WindowClosed,
    #[error("only signed commits may be applied here, and a saved plan has no signature")]
    Unsigned,
    #[error("the plan was made for {owner}, not for the environment {environment}")]
    OtherEnvironment { owner: String, environment: String },
    #[error("the plan was made for {planned}, not for {chosen}")]
    OtherTarget { planned: String, chosen: String },
    #[error("the plan is stale, so nothing was changed: {}", changes.join("; "))]
    Stale { changes: Vec<String> },
    #[error(transparent)]
    Pass(#[from] PassError),
}

impl SavedPlanError {
    pub fn hint(&self) -> Option<&'static str> {
        match self {
            Self::NotAPlan { .. } => Some("`trueup plan --out FILE` makes one"),
            Self::NoKey { .. } => Some(
                "set SOPS_AGE_KEY or SOPS_AGE_KEY_FILE to the same age key for `plan` and for `apply`; `age-keygen` makes one",
            ),
            Self::WindowClosed => Some("--ignore-windows applies it anyway"),
            Self::Unsigned => Some("apply the commit itself"),
            Self::Stale { .. } => Some("make a new plan"),
            _ => None,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct SavedPlan<P = Plan> {
    format_version: u32,
    target: String,
    /// The `address` of `trueup.hcl`, so that the same rules choose the target again.
    pub repository_address: Option<String>,
    /// Every job that the source has or owns, as the cluster had it.
    #[serde(with = "pairs")]
    seen: BTreeMap<JobKey, SeenIndexes>,
    /// The modify index of every variable that the source has, even if the plan leaves it alone.
    #[serde(default, with = "pairs")]
    seen_variables: BTreeMap<ResourceKey, u64>,
    secrets: Secrets,
    #[serde(default)]
    windows: Vec<DeployWindow>,
    /// Those of the encrypted var files. Without any such file, this machine's keys count.
    #[serde(skip)]
    recipients: Option<Vec<String>>,
    plan: P,
}

#[derive(Serialize, Deserialize)]
struct Sealed {
    format_version: u32,
    /// The plan, encrypted with age. Each copy is for another kind of key.
    encrypted: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Several {
    format_version: u32,
    plans: Vec<serde_json::Value>,
}

#[derive(Deserialize)]
struct Header {
    format_version: u32,
}

impl SavedPlan<format_1::Plan> {
    fn upgrade(self) -> SavedPlan {
        let Self { target, repository_address, seen, seen_variables, secrets, plan, .. } = self;
        let plan = plan.upgrade(&redactor_of(&secrets));
        SavedPlan {
            format_version: FORMAT_VERSION,
            target,
            repository_address,
            seen,
            seen_variables,
            secrets,
            windows: Vec::new(),
            recipients: None,
            plan,
        }
    }
}

/// The deployed values that only an earlier run was given. They are there only to be shown.
fn without_passed_values(mut plan: Plan) -> Plan {
    for change in plan.steps.iter_mut().filter_map(Step::job_mut) {
        let passed = change.record.seen.as_ref().map_or(&[][..], |it| &it.policy.passed);
        let fields = change.fields.iter_mut().filter(|it| passed.contains(&it.path));
        fields.flat_map(|it| &mut it.old).for_each(|old| *old = MASK.into());
    }
    plan
}

/// Whether any output would mask something of what the plan submits or replaces.
fn holds_secrets(plan: &Plan, secrets: &Secrets) -> bool {
    let supplied = secrets.for_public_output();
    let mut objects = plan.steps.iter().filter_map(|it| it.object()?.spec.as_ref());
    objects.any(|it| !it.secret_settings().is_empty())
        || plan.steps.iter().filter_map(Step::job).any(|change| {
            let plain = change.spec.as_deref().map(diff::of_new).unwrap_or_default();
            let mut masked = plain.clone();
            secrets.mask(&mut masked, &[]);
            supplied.mask_again(&mut masked, &[]);
            let was_supplied =
                change.record.seen.as_ref().is_some_and(|it| !it.policy.supplied.is_empty());
            let has_secret_name = change.spec.iter().any(|job| {
                let groups = job
                    .task_groups
                    .iter()
                    .flat_map(|it| it.tasks.iter().map(|task| &task.name).chain([&it.name]));
                groups.chain([&job.id, &job.name]).any(|name| secrets.is_declared_in(name))
            });
            masked != plain || has_secret_name || (was_supplied && !change.fields.is_empty())
        })
}

fn unusable(error: FormatError, path: &Path) -> SavedPlanError {
    match error {
        FormatError::Newer { found, .. } => {
            SavedPlanError::NewerFormat { path: path.into(), found }
        }
        FormatError::Damaged(_) => SavedPlanError::NotAPlan { path: path.into() },
    }
}

fn redactor_of(known: &Secrets) -> Redactor {
    let redactor = Redactor::default();
    redactor.learn(|secrets| secrets.extend(known));
    redactor
}

/// An index is zero if the job or the record did not exist.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct SeenIndexes {
    job_index: u64,
    record_index: u64,
}

fn seen_in<'a>(
    observed: &'a Observed,
    owner: &'a str,
    jobs: impl Iterator<Item = &'a JobKey>,
) -> BTreeMap<JobKey, SeenIndexes> {
    let owned = observed.records_of(owner).map(|record| &record.job);
    let seen = |job: &JobKey| SeenIndexes {
        job_index: observed.jobs.get(job).map_or(0, |stub| stub.job_modify_index),
        record_index: observed.record(job).map_or(0, |record| record.stamp.index),
    };
    owned.chain(jobs).map(|job| (job.clone(), seen(job))).collect()
}

impl SavedPlan {
    pub fn new(desired: &LoadedSource, pass: &Pass, prepared: &Prepared, target: &Target) -> Self {
        let Prepared { plan, observed, .. } = prepared;
        Self {
            format_version: FORMAT_VERSION,
            target: target.to_string(),
            repository_address: desired.settings.address.clone(),
            recipients: desired.recipients.clone(),
            seen: seen_in(observed, &plan.owner, pass.intent.jobs.keys()),
            seen_variables: (pass.intent.variables.iter().map(WantedVariable::key))
                .filter_map(|key| Some((key.clone(), observed.variables.get(&key)?.index)))
                .collect(),
            // Those of jobs that the plan leaves alone are learned from the cluster if they are needed.
            secrets: if holds_secrets(plan, &pass.intent.secrets) {
                pass.intent.secrets.clone()
            } else {
                Secrets::default()
            },
            windows: pass.intent.windows.clone(),
            plan: without_passed_values(plan.clone()),
        }
    }

    fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let bytes = serde_json::to_vec(self)?;
        if !holds_secrets(&self.plan, &self.secrets) {
            return Ok(bytes);
        }
        let encrypted = sops::seal(
            &bytes,
            &self.recipients.clone().unwrap_or_else(|| sops::Keys::from_environment().recipients()),
        )?;
        Ok(serde_json::to_vec(&Sealed { format_version: SEALED_FORMAT_VERSION, encrypted })?)
    }

    /// Replaces the file, so that the plan is complete and private whatever was there before.
    pub fn write(plans: &[Self], path: &Path) -> Result<(), SavedPlanError> {
        let write = || {
            if path.metadata().is_ok_and(|found| !found.is_file()) {
                return Err(io::Error::other("it is not a regular file"));
            }
            let bytes = match plans {
                [only] => only.to_bytes()?,
                _ => {
                    let plans = plans
                        .iter()
                        .map(|it| Ok(serde_json::from_slice(&it.to_bytes()?)?))
                        .collect::<io::Result<_>>()?;
                    serde_json::to_vec(&Several { format_version: SEVERAL_FORMAT_VERSION, plans })?
                }
            };
            if bytes.len() > MAX_BYTES {
                return Err(io::Error::other(format!(
                    "it is over the limit of {} MiB",
                    MAX_BYTES >> 20
                )));
            }
            write_atomically(path, &bytes, Durability::Crash)
        };
        write().map_err(|cause| SavedPlanError::Unwritable { path: path.into(), cause })
    }

    /// There is one for each source of the run that made the file.
    pub fn read(path: &Path) -> Result<Vec<Self>, SavedPlanError> {
        let bytes = read_at_most(path, MAX_BYTES)
            .map_err(|cause| SavedPlanError::Unreadable { path: path.into(), cause })?;
        let header: Header =
            from_versioned_json(&bytes, SEVERAL_FORMAT_VERSION).map_err(|it| unusable(it, path))?;
        if header.format_version != SEVERAL_FORMAT_VERSION {
            return Ok(vec![Self::from_bytes(bytes, path)?]);
        }
        let several: Several =
            from_versioned_json(&bytes, SEVERAL_FORMAT_VERSION).map_err(|it| unusable(it, path))?;
        several.plans.iter().map(|it| Self::from_bytes(it.to_string().into_bytes(), path)).collect()
    }

    fn from_bytes(bytes: Vec<u8>, path: &Path) -> Result<Self, SavedPlanError> {
        let unusable = |error| unusable(error, path);
        let header: Header =
            from_versioned_json(&bytes, SEALED_FORMAT_VERSION).map_err(unusable)?;
        let bytes = match header.format_version {
            1 => return from_versioned_json(&bytes, 1).map(SavedPlan::upgrade).map_err(unusable),
            SEALED_FORMAT_VERSION => {
                let sealed: Sealed =
                    from_versioned_json(&bytes, SEALED_FORMAT_VERSION).map_err(unusable)?;
                sops::unseal(&sealed.encrypted, &sops::Keys::from_environment())
                    .ok_or_else(|| SavedPlanError::NoKey { path: path.into() })?
                    .map_err(|_| SavedPlanError::NotAPlan { path: path.into() })?
            }
            _ => bytes,
        };
        from_versioned_json(&bytes, FORMAT_VERSION).map_err(unusable)
    }

    pub fn check_windows(&self, now: Time) -> Result<(), SavedPlanError> {
        let is_allowed =
            DeployWindow::allow(&self.windows, now) || !self.plan.unblocked().any(Step::acts);
        if is_allowed { Ok(()) } else { Err(SavedPlanError::WindowClosed) }
    }

    /// Checks the source options that are still allowed beside a saved plan. A pipeline may name
    /// the environment in every step, but it must be the one that the plan was made for.
    pub fn check_source(plans: &[Self], source: &Source) -> Result<(), SavedPlanError> {
        if source.allowed_signers.is_some() {
            return Err(SavedPlanError::Unsigned);
        }
        let owner = plans.first().map(|it| it.plan.owner.clone()).unwrap_or_default();
        match source
            .environment
            .clone()
            .filter(|name| plans.iter().all(|it| !it.plan.owner.ends_with(&format!("@{name}"))))
        {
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

    /// Fails if a file cannot be decrypted, or if a job, record or variable that the plan depends
    /// on has changed since it was made.
    pub async fn prepare(mut self, client: &Client) -> Result<Prepared, SavedPlanError> {
        let redactor = redactor_of(&self.secrets);
        let names = self.seen.keys().flat_map(|job| [&*job.id, &*job.namespace]);
        redactor.learn(|secrets| secrets.keep_visible(names.chain([&*self.plan.owner])));
        let mut keys = BTreeSet::from_iter(self.seen_variables.keys().cloned());
        for step in &mut self.plan.steps {
            let is_written = step.submits() && step.blocked_by.is_none();
            let Change::Variable(change) = &mut step.change else { continue };
            if is_written {
                let items =
                    items_of(&step.file, &change.encrypted, change.values.is_some(), &redactor);
                change.items = Some(items.map_err(|error| PassError::new(error, &redactor))?);
            }
            keys.insert(step.key.clone());
        }
        let named = |key: ResourceKey| WantedVariable {
            namespace: key.namespace,
            path: key.name,
            ..WantedVariable::default()
        };
        let variables = keys.into_iter().map(named).collect();
        learn_variable_secrets(client, &redactor).await;
        let volumes = self.plan.steps.iter().filter_map(|it| it.volume()?.spec.clone());
        let volumes =
            volumes.map(|volume| WantedVolume { volume, ..WantedVolume::default() }).collect();
        let objects = self.plan.steps.iter().filter_map(|it| it.object()?.spec.clone());
        let objects = objects
            .map(|object| WantedObject {
                object,
                file: String::new(),
                prune: false,
                self_heal: false,
            })
            .collect();
        let intent = Intent {
            owner: self.plan.owner.clone(),
            variables,
            volumes,
            objects,
            ..Intent::default()
        };
        let observed = Observer::default().observe(client, &intent).await;
        let observed = observed.map_err(|error| PassError::new(error, &redactor))?;
        let changes = self.changes_since(&observed);
        if changes.is_empty() {
            self.check_accepted(client, &redactor).await?;
        }
        match changes.is_empty() {
            true => Ok(Prepared { plan: self.plan, observed, redactor, cache: None }),
            false => Err(SavedPlanError::Stale {
                changes: changes.iter().map(|it| redactor.redact(it).to_string()).collect(),
            }),
        }
    }

    /// This run's token may have other rights than the one that made the plan.
    async fn check_accepted(
        &self,
        client: &Client,
        redactor: &Redactor,
    ) -> Result<(), SavedPlanError> {
        let register = Vec::from_iter(
            self.plan
                .unblocked()
                .filter_map(|it| it.job().filter(|it| !it.changes_type)?.spec.as_deref().cloned()),
        );
        if register.is_empty() {
            return Ok(());
        }
        // Only a trueup agent answers this.
        let previews =
            client.preview(&PreviewRequest { register, ..PreviewRequest::default() }).await;
        let previews = previews.map_err(|error| PassError::new(error, redactor))?;
        match previews.into_iter().flatten().find_map(|it| Some((it.job, it.rejection?))) {
            Some((job, why)) => Err(SavedPlanError::Rejected {
                job: redactor.redact(job),
                why: redactor.redact(why),
            }),
            None => Ok(()),
        }
    }

    fn changes_since(&self, observed: &Observed) -> Vec<String> {
        let now = seen_in(observed, &self.plan.owner, self.seen.keys());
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
        let now = |key: &ResourceKey| observed.variables.get(key).cloned().unwrap_or_default();
        let is_changed = |step: &&Step| {
            let (record, index) = observed.resource(&step.key);
            (index, record.map_or(0, |it| it.stamp.index))
                != (step.seen_index, step.seen_record_index())
        };
        let planned = self.plan.steps.iter().filter(|step| step.job().is_none());
        let left_alone =
            self.seen_variables.iter().filter(|(key, index)| now(key).index != **index);
        let variables =
            planned.filter(is_changed).map(|step| &step.key).chain(left_alone.map(|it| it.0));
        changes.extend(
            BTreeSet::from_iter(variables).iter().map(|it| format!("{it} has been changed")),
        );
        // A later commit can make the plan wrong without changing any job, as a revert does.
        let own = self.plan.commit.as_ref();
        let applied = observed.sources.iter().flat_map(|record| &record.state.applied);
        let mut others = applied.filter(|it| own.is_none_or(|own| own.id != it.id));
        let later = others.find(|other| match &self.plan.source {
            Some(SourceUpdate::Apply { seen, obsolete, .. }) => {
                let mut known = seen.as_deref().into_iter().chain(obsolete);
                !known.any(|record| record.state.applied.contains(other))
            }
            _ => own.is_some_and(|own| own.committed < other.committed),
        });
        changes.extend(later.map(|it| format!("the commit {} has been applied", short_id(&it.id))));
        changes
    }
}
