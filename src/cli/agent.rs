//! `trueup agent` and `trueup agent stop`

use std::path::PathBuf;

use super::exit::{Exit, Failure};
use super::output::{self, count, inert};
use super::target::{DataDirArg, Target};
use super::wait_args::duration;
use crate::agent::{self, DataDir};
use crate::client::{Client, ClientError};
use crate::model::Nanos;
use crate::plan::Record;

/// Run the embedded agent in the foreground
///
/// `apply` and `reconcile` start it in the background when they need it. Tasks outlive the agent,
/// and the next one adopts them.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup agent --config agent.hcl")]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    /// The agent's settings [default: agent.hcl in the data folder]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Stderr is the log file in the data folder, which the agent keeps from growing
    #[arg(long, hide = true)]
    background: bool,

    #[command(flatten)]
    data_dir: DataDirArg,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Stop the local agent
    ///
    /// Its tasks keep running unless they are drained.
    #[command(after_help = "Example:\n  trueup agent stop --drain")]
    Stop {
        /// Stop its tasks first. They start again with the next agent
        #[arg(long)]
        drain: bool,

        /// How long to wait for the tasks to stop
        #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = duration)]
        timeout: Nanos,

        /// Accepted as on other commands: this one always means the local agent
        #[arg(long)]
        local: bool,
    },
}

pub async fn run(args: Args, verbose: bool) -> Result<Exit, Failure> {
    let data_dir = args.data_dir.locate()?;
    match args.command {
        Some(Command::Stop { drain, timeout, .. }) => {
            stop(data_dir, drain.then_some(timeout)).await
        }
        None => {
            agent::log_to_stderr(verbose, args.background.then(|| data_dir.log_file()));
            agent::run(&data_dir, args.config.as_deref()).await?;
            Ok(Exit::Done)
        }
    }
}

async fn stop(data_dir: DataDir, drain_within: Option<Nanos>) -> Result<Exit, Failure> {
    let target = Target::Local(data_dir.clone());
    target.announce();
    // Tasks may be running without an agent, and only an agent can stop them.
    if drain_within.is_some() && data_dir.state_file().exists() {
        agent::ensure_running(&data_dir).await?;
    }
    let Some(pid) = data_dir.agent_pid()? else {
        output::result("No agent is running.\n");
        return Ok(Exit::Done);
    };
    let connection = target.connect().await?;
    let client = &connection.client;
    if let Some(timeout) = drain_within {
        tokio::time::timeout(timeout.to_std(), drain(client)).await.map_err(|_| {
            Failure::new(
                Exit::TimedOut,
                format!("tasks are still stopping after {timeout}, so the agent keeps running"),
            )
        })??;
    }
    match client.stop_agent().await {
        // It may be gone before its answer arrives.
        Ok(()) | Err(ClientError::Unreachable { .. }) => {
            agent::wait_until_gone(&data_dir, pid).await?
        }
        Err(error) => return Err(error.into()),
    }
    output::result(match drain_within {
        Some(_) => "The agent and its tasks have stopped.\n",
        None => "The agent has stopped. Its tasks keep running.\n",
    });
    Ok(Exit::Done)
}

async fn drain(client: &Client) -> Result<(), ClientError> {
    client.drain_agent().await?;
    let (mut changes, mut said) = (client.changes_anywhere(Record::PATH_PREFIX), 0);
    loop {
        let mut left = client.all_allocations().await?;
        left.retain(|alloc| !alloc.has_ended());
        let Some(first) = left.first() else { return Ok(()) };
        if std::mem::replace(&mut said, left.len()) != left.len() {
            output::progress(&inert(&format!(
                "waiting for {} to stop, such as {}",
                count(said, "allocation"),
                first.name
            )));
        }
        changes.next().await;
    }
}
