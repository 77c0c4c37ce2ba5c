//! What `plan`, `apply`, `reconcile` and `destroy` share: a source, its target, and the guards' flags.

use super::connection::Connection;
use super::diagnostics;
use super::exit::{Exit, Failure};
use super::output::{self, inert};
use super::source_args::SourceArgs;
use super::target::{Target, TargetArgs};
use crate::gitops::plan::{self, Intent, Observed, Plan};
use crate::gitops::reconcile::{Lookout, Observer, Permissions, intent_of};
use crate::gitops::source::{Desired, Source};
use crate::model::{Secrets, Time, short_id};
use crate::spec::jobspec::{Diagnostic, embedded};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Guards")]
pub struct GuardArgs {
    /// Try a held spec again; may be repeated
    #[arg(long, value_name = "JOB")]
    retry: Vec<String>,

    /// Take over jobs that exist and have no owner
    #[arg(long)]
    adopt: bool,

    /// Take over jobs from this owner
    #[arg(long, value_name = "OWNER")]
    adopt_from: Option<String>,

    /// Allow removing every owned job, or more than `max_prune`
    #[arg(long)]
    force_prune: bool,

    /// Allow a commit that is older than the last one applied
    #[arg(long)]
    allow_older: bool,
}

impl GuardArgs {
    pub fn permissions(&self) -> Permissions {
        let Self { retry, adopt, adopt_from, force_prune, allow_older } = self.clone();
        Permissions { retry, adopt, adopt_from, force_prune, allow_older }
    }
}

/// A source that has been read and found valid, and where it is to go.
pub struct Loaded {
    pub desired: Desired,
    pub intent: Intent,
    pub target: Target,
    permissions: Permissions,
}

/// Reading a source blocks, and may take as long as a fetch.
pub fn load(source: &Source, verbose: bool) -> Result<(Desired, Intent), Failure> {
    let desired = tokio::task::block_in_place(|| diagnostics::load(source, verbose))?;
    let intent = intent_of(&desired);
    Ok((desired, intent))
}

pub fn announce_source(intent: &Intent) {
    let at = intent.commit.as_ref().map(|commit| {
        format!(
            " at {}{}",
            short_id(&commit.id),
            if commit.dirty { ", with uncommitted changes" } else { "" }
        )
    });
    output::progress(&inert(&format!("source: {}{}", intent.owner, at.unwrap_or_default())));
}

/// What the embedded agent has to say about these jobs: errors, then warnings.
pub fn embedded_objections(desired: &Desired) -> (Vec<Diagnostic>, Vec<Diagnostic>) {
    let (mut errors, mut warnings) = (Vec::new(), Vec::new());
    for it in &desired.jobs {
        let redacted = |mut diagnostic: Diagnostic| {
            diagnostic.redact(&it.secrets, &[]);
            diagnostic
        };
        let refusals = embedded::refusals(&it.job).into_iter();
        errors.extend(refusals.map(|(at, why)| redacted(it.places.error(&at, why))));
        let idle = embedded::without_effect(&it.job).into_iter();
        warnings.extend(idle.map(|(at, why)| redacted(it.places.warning(&at, why))));
    }
    (errors, warnings)
}

pub fn check_embedded(desired: &Desired) -> Result<(), Failure> {
    let (errors, warnings) = embedded_objections(desired);
    if !errors.is_empty() {
        return Err(diagnostics::refuse(&errors)
            .hint("a Nomad cluster can run these: name one with --address"));
    }
    diagnostics::print(&warnings);
    Ok(())
}

impl Loaded {
    /// Whatever is wrong with the input is found here, before anything is started.
    pub fn new(
        source: &SourceArgs,
        target: &TargetArgs,
        guards: &GuardArgs,
        verbose: bool,
    ) -> Result<Self, Failure> {
        let (desired, intent) = load(&source.source(), verbose)?;
        let target = target.resolve(desired.settings.address.as_deref())?;
        announce_source(&intent);
        target.announce();
        if matches!(target, Target::Local(_)) {
            check_embedded(&desired)?;
        }
        let permissions = guards.permissions();
        permissions.jobs_to_retry(&intent)?;
        Ok(Self { desired, intent, target, permissions })
    }

    /// With the values of encrypted files, which the intent leaves out because it is written to disk.
    pub fn secrets(&self) -> Secrets {
        let items = self.intent.variables.iter().flat_map(|it| &it.items);
        let mut secrets = self.intent.secrets.clone();
        secrets.hide_in_messages(items.flat_map(|items| items.values().cloned()));
        secrets
    }

    /// An embedded agent that is reached by an address is known as one only once it has answered.
    pub fn accept(&self, connection: Connection) -> Result<Connection, Failure> {
        if connection.is_embedded && !matches!(self.target, Target::Local(_)) {
            check_embedded(&self.desired)?;
        }
        Ok(connection)
    }

    pub async fn plan(
        &self,
        lookout: &dyn Lookout,
        unattended: bool,
    ) -> Result<(Plan, Observed), Failure> {
        let observed = Observer::default().observe(lookout, &self.intent).await?;
        let mut options =
            self.permissions.options(&self.intent, &observed, Some(&self.desired.revision))?;
        options.unattended_at = unattended.then(Time::now);
        let mut plan = plan::make(&self.intent, &observed, &options);
        Observer::check_fit(lookout, &self.intent, &mut plan).await?;
        Ok((plan, observed))
    }
}

pub fn warn_of(plan: &Plan, secrets: &Secrets) {
    plan.warnings.iter().for_each(|warning| {
        output::progress(&format!("warning: {}", inert(&secrets.scrub(warning))))
    });
}

pub fn invalid(message: impl ToString) -> Failure {
    Failure::new(Exit::Invalid, message)
}
