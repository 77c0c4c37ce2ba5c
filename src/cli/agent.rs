//! `trueup agent` and `trueup agent stop`

use std::path::PathBuf;

use super::drain;
use super::exit::{Exit, Failure};
use super::output::{self, inert};
use super::target::{DataDirArg, Target};
use super::wait_args::duration;
use crate::agent::{self, AgentError, Options};
use crate::api::ListenRequest;
use crate::api::client::ClientError;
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
    #[arg(long, value_name = "DURATION", default_value = "72h", value_parser = certificate_lifetime)]
    certificate_ttl: Nanos,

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
}

pub async fn run(args: Args, verbose: bool) -> Result<Exit, Failure> {
    let data_dir = args.data_dir.locate()?;
    match args.command {
        Some(Command::Stop { drain, timeout, .. }) => {
            stop(data_dir, drain.then_some(timeout)).await
        }
        None => {
            agent::log_to_stderr(verbose, args.background.then(|| data_dir.log_file()));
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
    // Read here, because clap would repeat the secret in its error.
    let join = args.join.map(|text| text.parse()).transpose();
    let join = join.map_err(|why| Failure::new(Exit::Invalid, format!("--join: {why}")))?;
    if join.is_some() && listen.is_none() {
        return Err(Failure::new(
            Exit::Invalid,
            "--join needs --listen, so that the servers can reach this machine",
        ));
    }
    let may_open_running = listen.clone().filter(|_| join.is_none() && args.config.is_none());
    let options = Options {
        settings_file: args.config,
        listen,
        join,
        certificate_lifetime: args.certificate_ttl,
    };
    match (agent::run(&data_dir, options).await, may_open_running) {
        (Err(AgentError::DataDir(DataDirError::AlreadyRunning(pid))), Some(request)) => {
            let address =
                Target::Local(data_dir).connect().await?.client.open_agent(&request).await?;
            output::result(&format!(
                "The running agent, process {pid}, now listens at {}.\n",
                inert(&address)
            ));
        }
        (Err(error @ AgentError::DataDir(DataDirError::AlreadyRunning(_))), None) => {
            return Err(Failure::from(error)
                .hint("`trueup agent stop` ends it, and leaves its tasks running"));
        }
        (ended, _) => ended?,
    }
    Ok(Exit::Done)
}

async fn stop(data_dir: DataDir, drain_within: Option<Nanos>) -> Result<Exit, Failure> {
    let target = Target::Local(data_dir.clone());
    target.announce();
    // Tasks may be running without an agent, and only an agent can stop them.
    let has_state = data_dir.membership()?.map_or(data_dir.state_file().exists(), |it| !it.removed);
    if drain_within.is_some() && has_state {
        agent::ensure_running(&data_dir).await?;
    }
    let Some(pid) = data_dir.agent_pid()? else {
        output::result("No agent is running.\n");
        return Ok(Exit::Done);
    };
    let connection = target.connect().await?;
    let client = &connection.client;
    if let Some(timeout) = drain_within {
        // Half the time for moving elsewhere in good order leaves the other half for stopping.
        let drained = drain::own_node(client, Nanos(timeout.0 / 2), timeout).await;
        drained.map_err(|failure| failure.hint("the agent keeps running"))?;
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
