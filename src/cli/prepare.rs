//! What `plan`, `apply`, `reconcile` and `destroy` share: the guards' flags, and reading and
//! announcing a source and its target.

use super::connection::Connection;
use super::diagnostics;
use super::exit::Failure;
use super::output::{self, inert};
use super::source_args::SourceArgs;
use super::target_args::TargetArgs;
use crate::gitops::embedded;
use crate::gitops::pass::{Mode, Pass};
use crate::gitops::plan::Intent;
use crate::gitops::reconcile::GuardOverrides;
use crate::gitops::redact::ShownPlan;
use crate::gitops::source::{LoadedSource, Source};
use crate::gitops::target::Target;
use crate::model::short_id;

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
    pub fn overrides(&self) -> GuardOverrides {
        let Self { retry, adopt, adopt_from, force_prune, allow_older } = self.clone();
        GuardOverrides { retry, adopt, adopt_from, force_prune, allow_older, ignore_windows: false }
    }
}

/// Reading a source blocks, and may take as long as a fetch.
pub fn load(source: &Source, verbose: bool) -> Result<LoadedSource, Failure> {
    tokio::task::block_in_place(|| diagnostics::load(source, verbose))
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

pub fn check_embedded(desired: &LoadedSource) -> Result<(), Failure> {
    let (errors, warnings) = embedded::check(desired);
    if !errors.is_empty() {
        return Err(diagnostics::refuse(&errors)
            .hint("a Nomad cluster can run these: name one with --address"));
    }
    diagnostics::print(&warnings);
    Ok(())
}

/// A pass, and the cluster that it is for.
pub struct PassRequest {
    pub pass: Pass,
    pub desired: LoadedSource,
    pub target: Target,
}

impl PassRequest {
    /// Finds whatever is wrong with the input, before any agent is started. `writes` says whether the plan
    /// will be carried out, now or from a file.
    pub fn new(
        source: &SourceArgs,
        target: &TargetArgs,
        overrides: GuardOverrides,
        mode: Mode,
        writes: bool,
        verbose: bool,
    ) -> Result<Self, Failure> {
        let desired = load(&source.source(), verbose)?;
        if writes {
            desired.settings.require_environment().map_err(diagnostics::failure)?;
        }
        Self::of(desired, target, overrides, mode)
    }

    pub fn of(
        desired: LoadedSource,
        target: &TargetArgs,
        overrides: GuardOverrides,
        mode: Mode,
    ) -> Result<Self, Failure> {
        let pass = Pass::of(&desired, mode, overrides)?;
        let target = target.resolve(desired.settings.address.as_deref())?;
        announce_source(&pass.intent);
        target.announce();
        if target.is_local() {
            check_embedded(&desired)?;
        }
        Ok(Self { pass, desired, target })
    }

    /// Checks the source against a remote trueup agent. Only its reply tells such an agent from
    /// Nomad, so this cannot be done before connecting.
    pub fn check_remote(&self, connection: Connection) -> Result<Connection, Failure> {
        if connection.is_embedded && !self.target.is_local() {
            check_embedded(&self.desired)?;
        }
        Ok(connection)
    }
}

pub fn print_warnings(plan: &ShownPlan) {
    plan.warnings
        .iter()
        .for_each(|warning| output::progress(&format!("warning: {}", inert(warning))));
}
