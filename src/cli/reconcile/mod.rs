//! `trueup reconcile` runs one unattended pass, or a watcher with `--watch`.

mod args;
mod watch;
mod watch_args;

pub use args::Args;

use super::connection::Connections;
use super::execution::Execution;
use super::exit::{Exit, Failure};
use super::prepare::Sources;
use crate::gitops::pass::{Mode, Pass};

pub async fn run(args: Args, verbose: bool) -> Result<Exit, Failure> {
    if args.watch.dashboard.is_given() && args.watch.dashboard_listen.is_none() {
        return Err(Failure::invalid("--allow-actions and --allow-host need --dashboard-listen"));
    }
    if args.watch.watch {
        return watch::run(args, verbose).await;
    }
    let statuses = args.status.statuses()?;
    let sources =
        Sources::load(&args.jobs.narrow(args.source.source())?, verbose)?.require_environment()?;
    let (requests, failures) = sources.into_requests(&args.target, |it| {
        Pass::of(it, Mode::Unattended, args.guards.overrides())
    })?;
    let execution =
        Execution { wait: &args.wait, may_ask: false, detach: false, statuses, failures };
    execution.run(&requests, Connections::that_start_the_agent()).await
}
