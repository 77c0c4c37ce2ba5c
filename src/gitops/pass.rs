//! Plans a single pass, as `plan`, `apply`, `destroy` and a `reconcile` that does not watch do.

use std::path::Path;

use super::plan::{self, Intent, Observed, Plan, PlanOptions, PruneScope};
use super::reconcile::{ClusterReader, GuardOverrides, Observer, ReconcileError, intent_of};
use super::source::{LoadError, LoadedSource, Source};
use crate::model::{Secrets, Time};

/// A source that has been read and found valid, with the guards that the user has lifted.
pub struct Pass {
    pub desired: LoadedSource,
    pub intent: Intent,
    overrides: GuardOverrides,
}

impl Pass {
    /// Fails if `overrides` asks to retry a job that the source does not have.
    pub fn new(
        desired: LoadedSource,
        intent: Intent,
        overrides: GuardOverrides,
    ) -> Result<Self, ReconcileError> {
        overrides.jobs_to_retry(&intent)?;
        Ok(Self { desired, intent, overrides })
    }

    /// The intent's secrets and the values of encrypted files. The intent leaves those values out,
    /// because it is written to disk.
    pub fn secrets(&self) -> Secrets {
        let items = self.intent.variables.iter().flat_map(|it| &it.items);
        let mut secrets = self.intent.secrets.clone();
        secrets.hide_in_messages(items.flat_map(|items| items.values().cloned()));
        secrets
    }

    /// An `unattended` pass keeps to deploy windows and to `self_heal = false`.
    pub async fn plan(
        &self,
        reader: &dyn ClusterReader,
        unattended: bool,
    ) -> Result<(Plan, Observed), ReconcileError> {
        let observed = Observer::default().observe(reader, &self.intent).await?;
        let mut options =
            self.overrides.options(&self.intent, &observed, Some(&self.desired.revision))?;
        options.unattended_at = unattended.then(Time::now);
        let mut plan = plan::make(&self.intent, &observed, &options);
        Observer::check_fit(reader, &self.intent, &mut plan).await?;
        Ok((plan, observed))
    }
}

/// Plans `head` against the revision `base` of the same source, without a cluster. A value that
/// either revision calls secret is hidden in both. It blocks while it reads `base`.
pub fn plan_against_revision(
    source: Source,
    base: &str,
    mut head: Intent,
) -> Result<(Plan, Secrets), LoadError> {
    let earlier = Source { reference: Some(base.to_owned()), ..source }.load_as_base()?;
    // The base has no source at all if this is the change that adds it.
    let mut base = earlier.as_ref().map(intent_of).unwrap_or_default();
    head.secrets.extend(&base.secrets);
    base.secrets = head.secrets.clone();
    Ok((plan::between(&base, &head), head.secrets))
}

/// The intent to remove every job of `owner`, or only one file's job if the source is a file.
pub fn destroy_intent(source: &Source, owner: String) -> Intent {
    let location = Path::new(&source.location);
    let file = location
        .file_name()
        .filter(|_| location.is_file())
        .map(|name| name.to_string_lossy().into_owned());
    Intent { owner, scope: PruneScope::Destroy { file }, ..Intent::default() }
}

/// Plans an intent from [`destroy_intent`]. It submits nothing, so it needs no check of fit.
pub async fn plan_destroy(
    reader: &dyn ClusterReader,
    intent: &Intent,
) -> Result<Plan, ReconcileError> {
    let observed = Observer::default().observe(reader, intent).await?;
    Ok(plan::make(intent, &observed, &PlanOptions::default()))
}
