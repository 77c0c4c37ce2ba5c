//! The arguments of `trueup reconcile`, which a single pass and a watcher both take.

use super::watch_args::WatchArgs;
use crate::cli::ci::StatusArgs;
use crate::cli::prepare::GuardArgs;
use crate::cli::source_args::{JobArgs, SourceArgs};
use crate::cli::target_args::TargetArgs;
use crate::cli::wait_args::WaitArgs;

/// Make the cluster match the source with nobody attending, once or for good
///
/// As `apply`, but it never asks, it keeps to `self_heal = false`, and a closed deploy window is no
/// failure.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  trueup reconcile --local --watch https://git.example/ops/jobs.git"
)]
pub struct Args {
    #[command(flatten)]
    pub source: SourceArgs,

    #[command(flatten)]
    pub jobs: JobArgs,

    #[command(flatten)]
    pub status: StatusArgs,

    #[command(flatten)]
    pub wait: WaitArgs,

    #[command(flatten)]
    pub guards: GuardArgs,

    #[command(flatten)]
    pub target: TargetArgs,

    #[command(flatten)]
    pub watch: WatchArgs,
}
