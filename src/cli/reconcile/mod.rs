//! `trueup reconcile` runs one unattended pass, or a watcher with `--watch`.

mod args;
mod watch;
mod watch_args;

pub use args::Args;

use super::execution::Execution;
use super::exit::{Exit, Failure};
use super::prepare::Prepared;

pub async fn run(args: Args, verbose: bool) -> Result<Exit, Failure> {
    if args.watch.watch {
        return watch::run(args, verbose).await;
    }
    let statuses = args.status.statuses()?;
    let prepared = Prepared::new(&args.source, &args.target, &args.guards, verbose)?;
    let connection = prepared.check_remote(prepared.target.connect_or_start().await?)?;
    let (client, secrets) = (&connection.client, &prepared.pass.secrets());
    let (plan, _) = prepared.pass.plan(client, true).await?;
    Execution { client, secrets, wait: &args.wait, may_ask: false, detach: false }
        .run(&plan, &statuses)
        .await
}
