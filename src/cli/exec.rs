//! `trueup exec`

use std::collections::BTreeSet;
use std::io::{IsTerminal, Read, Write};
use std::time::Duration;

use futures_util::{Sink, SinkExt, Stream, StreamExt};
use rustix::stdio::{stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::exit::{Exit, Failure};
use super::job_args::ClusterArgs;
use super::logs::job_or_latest_launch;
use crate::api::client::Answer;
use crate::api::{ExecData, ExecFrame, TerminalSize};
use crate::model::{Allocation, JobKey, TaskPhase};

/// Proxies close a line that stays silent.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// Run a command inside one of a job's running tasks, and exit with its exit code
///
/// The command has the task's user, environment and confinement. It gets a terminal if both the
/// input and the output of trueup are one.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup exec web -- sh")]
pub struct Args {
    /// The job
    job: String,

    /// The command and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<String>,

    /// The task, where the job runs several
    #[arg(long, value_name = "NAME")]
    task: Option<String>,

    /// The start of an allocation's id, as `status JOB` shows it [default: the first]
    #[arg(long, value_name = "ID")]
    alloc: Option<String>,

    /// Give the command no terminal
    #[arg(short = 'T', long)]
    no_tty: bool,

    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let connection = args.cluster.connect().await?;
    let client = &connection.client;
    let key = job_or_latest_launch(client, &args.cluster, &args.job).await?;
    let allocs = client.allocations(&key).await?;
    let (alloc, task) = choose(&key, &allocs, &args)?;
    let terminal = !args.no_tty && stdin().is_terminal() && stdout().is_terminal();
    let (outgoing, incoming) = client.exec(alloc, task, &args.command, terminal).await?;

    let raw_mode = terminal.then(RawMode::enter);
    let code = tokio::select! {
        code = show_output(incoming) => code?,
        () = send_input(outgoing, terminal) => Exit::Interrupted.code().into(),
    };
    drop(raw_mode);
    std::process::exit(code)
}

fn choose<'a>(
    key: &JobKey,
    allocs: &'a [Allocation],
    args: &Args,
) -> Result<(&'a Allocation, &'a str), Failure> {
    let mut running = Vec::new();
    for alloc in allocs.iter().filter(|alloc| !alloc.has_ended()) {
        let tasks = alloc.task_states.iter().filter(|(_, it)| it.state == TaskPhase::Running);
        running.extend(tasks.map(|(name, _)| (alloc, name.as_str())));
    }
    running.sort_by_key(|&(alloc, _)| (!alloc.is_wanted(), &alloc.task_group, alloc.slot()));
    let names = |tasks: &[(_, &'a str)]| {
        Vec::from_iter(BTreeSet::from_iter(tasks.iter().map(|(_, name)| *name)))
    };
    let refusal = |message: String| Failure::new(Exit::Invalid, message);
    let see_status = format!("`trueup status {key}` shows its allocations");
    if running.is_empty() {
        return Err(refusal(format!("no task of {key} is running")).hint(see_status));
    }
    if let Some(id) = &args.alloc {
        running.retain(|(alloc, _)| alloc.id.starts_with(id));
        if running.is_empty() {
            return Err(refusal(format!("{key} has no running allocation {id}")).hint(see_status));
        }
    }
    let offer = format!("--task can be {}", names(&running).join(" or "));
    running.retain(|(_, name)| args.task.as_ref().is_none_or(|wanted| wanted == name));
    match (&args.task, names(&running).len()) {
        (_, 1) => Ok(running[0]),
        (Some(name), _) => Err(refusal(format!("{key} has no running task {name}")).hint(offer)),
        (None, _) => Err(refusal(format!("{key} runs several tasks")).hint(offer)),
    }
}

/// Returns the command's exit code.
async fn show_output(
    mut frames: impl Stream<Item = Answer<ExecFrame>> + Unpin,
) -> Result<i32, Failure> {
    let write = |data: Option<ExecData>, to: &mut dyn Write| {
        let bytes = data.and_then(|data| data.bytes().ok()).unwrap_or_default();
        tokio::task::block_in_place(|| to.write_all(&bytes).and_then(|()| to.flush()))
    };
    while let Some(frame) = frames.next().await.transpose()? {
        let shown = write(frame.stdout, &mut std::io::stdout());
        if shown.and(write(frame.stderr, &mut std::io::stderr())).is_err() {
            // As if the command itself had written to a pipe that nobody reads.
            return Ok(128 + libc::SIGPIPE);
        }
        if frame.exited {
            return Ok(frame.result.unwrap_or_default().exit_code);
        }
    }
    Err(Failure::new(Exit::Unreachable, "the connection closed before the command ended"))
}

/// Returns only when this process is told to end.
async fn send_input(mut outgoing: impl Sink<ExecFrame> + Unpin, terminal: bool) {
    let send = async {
        let (mut input, mut resized) = (read_input(), signal(SignalKind::window_change()).ok());
        let size = || {
            let size = tcgetwinsize(stdout()).ok().filter(|_| terminal);
            let tty_size = size.map(|it| TerminalSize { height: it.ws_row, width: it.ws_col });
            ExecFrame { tty_size, ..ExecFrame::default() }
        };
        let mut frame = size();
        while outgoing.send(frame).await.is_ok() {
            frame = tokio::select! {
                Some(data) = input.recv() => ExecFrame { stdin: Some(data), ..ExecFrame::default() },
                Some(()) = async { resized.as_mut()?.recv().await } => size(),
                () = tokio::time::sleep(KEEP_ALIVE) => ExecFrame::default(),
            };
        }
        std::future::pending().await
    };
    let told = async |kind| signal(kind).ok()?.recv().await;
    tokio::select! {
        () = send => {}
        Some(()) = told(SignalKind::interrupt()) => {}
        Some(()) = told(SignalKind::terminate()) => {}
    }
}

fn read_input() -> mpsc::Receiver<ExecData> {
    let (chunks, receiver) = mpsc::channel(4);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 16 * 1024];
        while let Ok(count @ 1..) = std::io::stdin().read(&mut buffer) {
            chunks.blocking_send(ExecData::of(&buffer[..count])).ok()?;
        }
        chunks.blocking_send(ExecData { close: true, ..ExecData::default() }).ok()
    });
    receiver
}

/// While it lives, every key goes to the command, Ctrl-C too.
struct RawMode(Option<Termios>);

impl RawMode {
    fn enter() -> Self {
        let before = tcgetattr(stdin()).ok();
        if let Some(mut raw) = before.clone() {
            raw.make_raw();
            let _ = tcsetattr(stdin(), OptionalActions::Now, &raw);
        }
        Self(before)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        if let Some(before) = &self.0 {
            let _ = tcsetattr(stdin(), OptionalActions::Now, before);
        }
    }
}
