//! `trueup logs` prints or follows the logs of a job's tasks.

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use super::cluster_args::ClusterArgs;
use super::exit::{Exit, Failure};
use super::output::{self, inert};
use crate::api::client::{Client, ClientResult, LogRequest};
use crate::gitops::lookup;
use crate::model::{Allocation, Job, JobKey};

/// A line that grows past this is shown in pieces.
const MAX_LINE_BYTES: usize = 64 * 1024;
/// Nomad never ends a followed log, so once the job has ended, this much silence ends it.
const FINAL_SILENCE: Duration = Duration::from_secs(2);

/// Print what a job's tasks have written
///
/// With several tasks or allocations, each line says whose it is.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup logs web -f")]
pub struct Args {
    /// The job
    job: String,

    /// Keep printing until the job ends
    #[arg(short, long)]
    follow: bool,

    /// Show stderr instead of stdout
    #[arg(long)]
    stderr: bool,

    /// Only this task
    #[arg(long, value_name = "NAME")]
    task: Option<String>,

    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let connection = args.cluster.connect().await?;
    let client = &connection.client;
    let key = args.cluster.find_with_tasks(client, &args.job).await?;
    let job = client.job(&key).await?.unwrap_or_default();
    let tasks = || job.task_groups.iter().flat_map(|group| &group.tasks);
    if let Some(name) = args.task.as_ref().filter(|name| !tasks().any(|task| task.name == **name)) {
        return Err(Failure::invalid(format!("{key} has no task {name}")));
    }
    let printer = Printer {
        client,
        args: &args,
        has_prefixes: has_several_streams(&job, args.task.as_deref()),
        names_nodes: job.kind().is_system(),
        logs_end: connection.is_embedded,
        job_ended: CancellationToken::new(),
    };
    if args.follow {
        return printer.follow(&key).await;
    }
    let allocs = client.allocations(&key).await?;
    let streams = lookup::tasks_with_logs(&allocs, args.task.as_deref());
    if streams.is_empty() {
        output::progress(&inert(&format!(
            "no task of {key} has started, or its logs have been collected"
        )));
    }
    let mut exit = Exit::Done;
    for (alloc, task) in streams {
        exit = exit.min(printer.print(alloc, task).await);
    }
    Ok(exit)
}

fn has_several_streams(job: &Job, task: Option<&str>) -> bool {
    let streams = job.task_groups.iter().map(|group| {
        group.tasks.iter().filter(|it| task.is_none_or(|name| name == it.name)).count()
            * group.count() as usize
    });
    streams.sum::<usize>() > 1 || job.kind().is_system()
}

struct Printer<'a> {
    client: &'a Client,
    args: &'a Args,
    has_prefixes: bool,
    /// Lines are labelled by node, because every allocation of a system job has the same slot.
    names_nodes: bool,
    /// The target ends a followed log when its allocation has ended.
    logs_end: bool,
    job_ended: CancellationToken,
}

impl Printer<'_> {
    async fn follow(&self, key: &JobKey) -> Result<Exit, Failure> {
        let (mut changes, mut open, mut seen) =
            (self.client.changes_of(key), FuturesUnordered::new(), BTreeSet::new());
        let mut exit = Exit::Done;
        loop {
            let job = self.client.job(key).await?;
            let allocs = self.client.allocations(key).await?;
            for (alloc, task) in lookup::tasks_with_logs(&allocs, self.args.task.as_deref()) {
                if seen.insert((alloc.id.clone(), task.clone())) {
                    open.push(self.print(alloc, task));
                }
            }
            if job.is_none_or(|job| job.status.as_deref() == Some("dead"))
                && allocs.iter().all(Allocation::has_ended)
            {
                self.job_ended.cancel();
                return Ok(open.fold(exit, async |exit, other| exit.min(other)).await);
            }
            tokio::select! {
                Some(ended) = open.next() => exit = exit.min(ended),
                () = changes.next() => {}
            }
        }
    }

    /// A log that cannot be read, as on a node that is down, is reported and does not stop the
    /// others.
    async fn print(&self, alloc: Allocation, task: String) -> Exit {
        let whose = match self.names_nodes {
            true => format!("{} {task}", alloc.node_name),
            false => format!("{}[{}] {task}", alloc.task_group, alloc.slot()),
        };
        let prefix =
            if self.has_prefixes { format!("{} | ", inert(&whose)) } else { String::new() };
        let mut pending = Vec::new();
        let result = self.copy(&alloc, &task, &prefix, &mut pending).await;
        write_lines(&prefix, &pending);
        let Err(error) = result else { return Exit::Done };
        output::progress(&inert(&format!("cannot read the log of {whose}: {error}")));
        Failure::from(error).exit
    }

    /// Copies the log to stdout. A last line that has no line break is left in `pending`.
    async fn copy(
        &self,
        alloc: &Allocation,
        task: &str,
        prefix: &str,
        pending: &mut Vec<u8>,
    ) -> ClientResult<()> {
        let (stderr, follow) = (self.args.stderr, self.args.follow && !alloc.has_ended());
        let request = LogRequest { alloc, task, stderr, follow, last_bytes: None };
        let Some(mut log) =
            self.unless_job_ended(follow, self.client.log(request)).await.transpose()?
        else {
            return Ok(());
        };
        while let Some(chunk) =
            self.unless_job_ended(follow, log.chunk()).await.transpose()?.flatten()
        {
            pending.extend(chunk);
            let whole = pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
            let ready = if pending.len() - whole > MAX_LINE_BYTES { pending.len() } else { whole };
            write_lines(prefix, pending.drain(..ready).as_slice());
        }
        Ok(())
    }

    async fn unless_job_ended<T>(&self, follows: bool, read: impl Future<Output = T>) -> Option<T> {
        let silence = async {
            self.job_ended.cancelled().await;
            tokio::time::sleep(FINAL_SILENCE).await;
        };
        tokio::select! {
            biased;
            result = read => Some(result),
            () = silence, if follows && !self.logs_end => None,
        }
    }
}

/// A pipe gets the bytes as they are, and a terminal gets them as inert text. The process exits if
/// nobody reads its output any more.
fn write_lines(prefix: &str, bytes: &[u8]) {
    let mut stdout = std::io::stdout().lock();
    let is_terminal = stdout.is_terminal();
    let mut out = Vec::new();
    for line in bytes.split_inclusive(|&byte| byte == b'\n') {
        out.extend(prefix.bytes());
        if is_terminal {
            let text = String::from_utf8_lossy(line);
            out.extend(
                inert(&console::strip_ansi_codes(text.trim_end_matches(['\r', '\n']))).bytes(),
            );
        } else {
            out.extend(line);
        }
        if is_terminal || (!prefix.is_empty() && !line.ends_with(b"\n")) {
            out.push(b'\n');
        }
    }
    if stdout.write_all(&out).and_then(|()| stdout.flush()).is_err() {
        std::process::exit(Exit::Done.code().into());
    }
}
