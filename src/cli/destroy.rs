//! `trueup destroy`

use std::path::Path;

use super::carry_out::{CarryOut, has_terminal};
use super::deployment::{self, invalid};
use super::diagnostics;
use super::exit::{Exit, Failure};
use super::output;
use super::source_args::SourceArgs;
use super::target::TargetArgs;
use super::wait_args::WaitArgs;
use crate::gitops::plan::{self, Intent, Options, Scope};
use crate::gitops::reconcile::Observer;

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
    if !args.yes && !has_terminal() {
        return Err(
            invalid("there is no terminal to ask on, so nothing was changed").hint("pass --yes")
        );
    }
    let source = args.source.source();
    let (owner, settings) =
        tokio::task::block_in_place(|| source.load_owner()).map_err(diagnostics::failure)?;
    let location = Path::new(&source.location);
    let file = location
        .file_name()
        .filter(|_| location.is_file())
        .map(|name| name.to_string_lossy().into_owned());
    let intent = Intent { owner, scope: Scope::Destroy { file }, ..Intent::default() };
    let target = args.target.resolve(settings.address.as_deref())?;
    deployment::announce_source(&intent);
    target.announce();
    if target.stopped_agent()?.is_some_and(|data_dir| !data_dir.state_file().exists()) {
        output::progress("no agent has run here, so there is nothing to stop");
        return Ok(Exit::Done);
    }
    // Tasks may be running without an agent, and only an agent can stop them.
    let connection = target.connect_or_start().await?;
    let client = &connection.client;
    let plan = plan::make(
        &intent,
        &Observer::default().observe(client, &intent).await?,
        &Options::default(),
    );
    CarryOut {
        client,
        secrets: &intent.secrets,
        wait: &args.wait,
        may_ask: !args.yes,
        detach: false,
    }
    .run(&plan)
    .await
}
