//! `trueup agent` runs the embedded agent. Its subcommands stop it and repair its files.

use std::path::PathBuf;

use super::exit::{Exit, Failure};
use super::output::{self, inert};
use super::target_args::DataDirArg;
use super::wait_args::duration;
use super::{drain, local_agent};
use crate::api::ListenRequest;
use crate::api::client::ClientError;
use crate::gitops::target::Target;
use crate::host::{DataDir, DataDirError};
use crate::model::Nanos;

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

    /// Open the agent to the network, with TLS and tokens; the port is 4646 unless given
    ///
    /// The address is remembered for later starts. An agent that is running is opened where it is.
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,

    /// The address by which other machines reach this one, if that is not --listen
    #[arg(long, value_name = "ADDR", requires = "listen")]
    advertise: Option<String>,

    /// Join a cluster with what `trueup cluster invite` printed; later starts may repeat it
    #[arg(long, value_name = "INVITE", env = "TRUEUP_JOIN", hide_env_values = true)]
    join: Option<String>,

    /// How long the certificates last that this server issues; they are renewed after a third of it
    /// [default: as last time, or 72h]
    #[arg(
        long,
        value_name = "DURATION",
        value_parser = certificate_lifetime
    )]
    certificate_ttl: Option<Nanos>,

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
        /// Stop its tasks first. They move to other nodes, or start again with the next agent
        #[arg(long)]
        drain: bool,

        /// How long to wait for the tasks to stop
        #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = duration)]
        timeout: Nanos,

        /// Accepted as on other commands: this one always means the local agent
        #[arg(long)]
        local: bool,
    },
    /// Let an agent start that refuses to, because files of its node are lost or damaged
    ///
    /// The node gets its id back. Allocations whose records are damaged are given up: the next
    /// agent ends their tasks and replaces them, and keeps their sticky data. A batch job among
    /// them counts as failed.
    #[command(after_help = "Example:\n  trueup agent repair")]
    Repair,
}

pub async fn run(args: Args, verbose: bool) -> Result<Exit, Failure> {
    let data_dir = args.data_dir.of_local_agent()?;
    match args.command {
        Some(Command::Stop { drain, timeout, .. }) => {
            stop(data_dir, drain.then_some(timeout)).await
        }
        Some(Command::Repair) => local_agent::repair(&data_dir).map(|()| Exit::Done),
        None => {
            local_agent::start_logging(verbose, args.background.then(|| data_dir.log_file()));
            serve(data_dir, args).await
        }
    }
}

fn certificate_lifetime(text: &str) -> Result<Nanos, String> {
    let allowed = Nanos::from_secs(3)..=Nanos::from_hours(365 * 24);
    let lifetime = Some(duration(text)?).filter(|lifetime| allowed.contains(lifetime));
    lifetime.ok_or_else(|| format!("it must be from {} to {}", allowed.start(), allowed.end()))
}

async fn serve(data_dir: DataDir, args: Args) -> Result<Exit, Failure> {
    let listen = args.listen.map(|listen| ListenRequest { listen, advertise: args.advertise });
    // Only the address can be applied to an agent that is running already.
    let open_request = listen.clone().filter(|_| args.join.is_none() && args.config.is_none());
    let run = local_agent::run(&data_dir, args.config, listen, args.join, args.certificate_ttl);
    let Some(pid) = run.await? else { return Ok(Exit::Done) };
    let Some(request) = open_request else {
        return Err(Failure::from(DataDirError::AlreadyRunning(pid))
            .hint("`trueup agent stop` ends it, and leaves its tasks running"));
    };
    let address = Target::Local(data_dir).connect().await?.client.start_listening(&request).await?;
    output::result(&format!(
        "The running agent, process {pid}, now listens at {}.\n",
        inert(&address)
    ));
    Ok(Exit::Done)
}

async fn stop(data_dir: DataDir, drain_within: Option<Nanos>) -> Result<Exit, Failure> {
    let target = Target::Local(data_dir.clone());
    target.announce();
    // Tasks may be running without an agent, and only an agent can stop them.
    if drain_within.is_some() && local_agent::may_have_tasks(&data_dir)? {
        local_agent::start_if_stopped(&data_dir).await?;
    }
    let Some(pid) = data_dir.agent_pid()? else {
        output::result("No agent is running.\n");
        return Ok(Exit::Done);
    };
    let connection = target.connect().await?;
    let client = &connection.client;
    if let Some(timeout) = drain_within {
        // Half of the time is for moving tasks to other nodes, and the other half for stopping the
        // rest.
        let drained = drain::own_node(client, Nanos(timeout.0 / 2), timeout).await;
        drained.map_err(|failure| failure.hint("the agent keeps running"))?;
    }
    match client.stop_agent().await {
        // The agent may exit before its reply arrives.
        Ok(()) | Err(ClientError::Unreachable { .. }) => {
            local_agent::wait_until_gone(&data_dir, pid).await?
        }
        Err(error) => return Err(error.into()),
    }
    output::result(match drain_within {
        Some(_) => "The agent and its tasks have stopped.\n",
        None => "The agent has stopped. Its tasks keep running.\n",
    });
    Ok(Exit::Done)
}
