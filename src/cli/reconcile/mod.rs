//! `trueup reconcile` runs one unattended pass, or a watcher with `--watch`.

mod args;
mod watch;
mod watch_args;

pub use args::Args;

use super::execution::Execution;
use super::exit::{Exit, Failure};
use super::prepare::PassRequest;
use crate::gitops::pass::Mode;

pub async fn run(args: Args, verbose: bool) -> Result<Exit, Failure> {
    if args.watch.watch {
        return watch::run(args, verbose).await;
    }
    let statuses = args.status.statuses()?;
    let request = PassRequest::new(
        &args.source,
        &args.target,
        args.guards.overrides(),
        Mode::Unattended,
        true,
        verbose,
    )?;
    let connection = request.check_remote(request.target.connect_or_start().await?)?;
    Execution {
        client: connection.client.clone(),
        wait: &args.wait,
        may_ask: false,
        detach: false,
        statuses,
    }
    .run(&request.pass)
    .await
}
