//! `trueup destroy` stops every job that a source owns.

use super::confirm;
use super::execution::Execution;
use super::exit::{Exit, Failure};
use super::source_args::SourceArgs;
use super::target_args::TargetArgs;
use super::wait_args::WaitArgs;
use super::{diagnostics, local_agent, output, prepare};
use crate::gitops::commit_status::CommitStatuses;
use crate::gitops::pass::Pass;

/// Stop every job that the source owns
///
/// The job files need not be valid, or there at all. For a single file, only its job is stopped.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup destroy --local --yes examples/hello")]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,

    /// Do not ask first; needed without a terminal
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    wait: WaitArgs,

    #[command(flatten)]
    target: TargetArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    if !args.yes {
        confirm::require_terminal()?;
    }
    let source = args.source.source();
    let loaded =
        tokio::task::block_in_place(|| source.load_for_destroy()).map_err(diagnostics::failure)?;
    loaded.settings.require_environment().map_err(diagnostics::failure)?;
    let pass = Pass::to_destroy(&loaded);
    let target = args.target.resolve(loaded.settings.address.as_deref())?;
    prepare::announce_source(&pass.intent);
    target.announce();
    if let Some(data_dir) = target.stopped_agent()?
        && !data_dir.state_file().exists()
        && !local_agent::may_have_tasks(data_dir)?
    {
        output::progress("no agent has run here, so there is nothing to stop");
        return Ok(Exit::Done);
    }
    // Tasks may be running without an agent, and only an agent can stop them.
    let connection = target.connect_or_start().await?;
    let (client, statuses) =
        (connection.client.clone(), CommitStatuses { forge: None, warn: output::warn });
    Execution { client, wait: &args.wait, may_ask: !args.yes, detach: false, statuses }
        .run(&pass)
        .await
}
