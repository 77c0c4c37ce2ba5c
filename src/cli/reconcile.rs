//! `trueup reconcile`

use super::carry_out::CarryOut;
use super::ci::StatusArgs;
use super::deployment::{GuardArgs, Loaded};
use super::exit::{Exit, Failure};
use super::source_args::SourceArgs;
use super::target::TargetArgs;
use super::wait_args::WaitArgs;
use super::watcher::{self, WatchArgs};

/// Make the cluster match the source with nobody attending, once or for good
///
/// As `apply`, but it never asks, and it keeps to deploy windows and `self_heal = false`.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  trueup reconcile --local --watch https://git.example/ops/jobs.git"
)]
pub struct Args {
    #[command(flatten)]
    pub source: SourceArgs,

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

pub async fn run(args: Args, verbose: bool) -> Result<Exit, Failure> {
    if args.watch.watch {
        return watcher::run(args, verbose).await;
    }
    let statuses = args.status.statuses()?;
    let loaded = Loaded::new(&args.source, &args.target, &args.guards, verbose)?;
    let connection = loaded.accept(loaded.target.connect_or_start().await?)?;
    let (client, secrets) = (&connection.client, &loaded.secrets());
    let (plan, _) = loaded.plan(client, true).await?;
    CarryOut { client, secrets, wait: &args.wait, may_ask: false, detach: false }
        .run_and_mark(&plan, &statuses)
        .await
}
