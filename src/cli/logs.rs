//! `trueup logs`

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::exit::{Exit, Failure};
use super::job_args::ClusterArgs;
use super::output::{self, inert};
use crate::client::{Answer, Client, LogRequest};
use crate::model::{Allocation, Job, JobKey};

/// A line that grows past this is shown in pieces.
const LONGEST_LINE_BYTES: usize = 64 * 1024;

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
    let mut key = args.cluster.find(client, &args.job).await?.key();
    if let Some(child) = newest_child(client, &key).await? {
        output::progress(&inert(&format!("showing its latest launch, {child}")));
        key = child;
    }
    let job = client.job(&key).await?.unwrap_or_default();
    let tasks = || job.task_groups.iter().flat_map(|group| &group.tasks);
    if let Some(name) = args.task.as_ref().filter(|name| !tasks().any(|task| task.name == **name)) {
        return Err(Failure::new(Exit::Invalid, format!("{key} has no task {name}")));
    }
    let printer = Printer {
        client,
        args: &args,
        has_prefixes: has_several_streams(&job, args.task.as_deref()),
    };
    if args.follow {
        printer.follow(&key).await?;
        return Ok(Exit::Done);
    }
    let allocs = client.allocations(&key).await?;
    let streams = printer.streams(&allocs);
    if streams.is_empty() {
        output::progress(&inert(&format!(
            "no task of {key} has started, or its logs have been collected"
        )));
    }
    for (alloc, task) in streams {
        printer.print(alloc, task).await?;
    }
    Ok(Exit::Done)
}

async fn newest_child(client: &Client, parent: &JobKey) -> Answer<Option<JobKey>> {
    let jobs = client.jobs().await?;
    let children =
        jobs.iter().filter(|job| job.parent_id == parent.id && job.namespace == parent.namespace);
    Ok(children.max_by_key(|child| child.create_index).map(|child| child.key()))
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
}

impl Printer<'_> {
    /// The tasks that have started, in the newest allocation of each slot where any has.
    fn streams(&self, allocs: &[Allocation]) -> Vec<(Allocation, String)> {
        let has_started =
            |alloc: &&Allocation| alloc.task_states.values().any(|task| task.started_at.is_some());
        let mut allocs: Vec<_> = allocs.iter().filter(has_started).collect();
        if allocs.iter().any(|alloc| alloc.is_wanted()) {
            allocs.retain(|alloc| alloc.is_wanted());
        }
        allocs.sort_by_key(|it| {
            (&it.task_group, it.slot(), &it.node_id, std::cmp::Reverse(it.create_index))
        });
        allocs.dedup_by(|older, newer| {
            older.has_ended() && (&older.name, &older.node_id) == (&newer.name, &newer.node_id)
        });
        let tasks = allocs
            .into_iter()
            .flat_map(|alloc| alloc.task_states.iter().map(move |task| (alloc, task)));
        tasks
            .filter(|(_, (name, task))| {
                task.started_at.is_some() && self.args.task.as_ref().is_none_or(|it| it == *name)
            })
            .map(|(alloc, (name, _))| (alloc.clone(), name.clone()))
            .collect()
    }

    async fn follow(&self, key: &JobKey) -> Answer<()> {
        let (mut changes, mut open, mut seen) =
            (self.client.changes_of(key), FuturesUnordered::new(), BTreeSet::new());
        loop {
            let has_ended =
                self.client.job(key).await?.is_none_or(|job| job.status.as_deref() == Some("dead"));
            for (alloc, task) in self.streams(&self.client.allocations(key).await?) {
                if seen.insert((alloc.id.clone(), task.clone())) {
                    open.push(self.print(alloc, task));
                }
            }
            if has_ended && open.is_empty() {
                return Ok(());
            }
            tokio::select! {
                Some(ended) = open.next() => ended?,
                () = changes.next() => {}
            }
        }
    }

    async fn print(&self, alloc: Allocation, task: String) -> Answer<()> {
        let prefix = match self.has_prefixes {
            true => {
                inert(&format!("{}[{}] {task} | ", alloc.task_group, alloc.slot())).into_owned()
            }
            false => String::new(),
        };
        let (stderr, follow) = (self.args.stderr, self.args.follow);
        let mut log = self
            .client
            .log(LogRequest { alloc: &alloc, task: &task, stderr, follow, last_bytes: None })
            .await?;
        let mut pending = Vec::new();
        while let Some(chunk) = log.chunk().await? {
            pending.extend(chunk);
            let whole = pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
            let ready =
                if pending.len() - whole > LONGEST_LINE_BYTES { pending.len() } else { whole };
            write_lines(&prefix, pending.drain(..ready).as_slice());
        }
        write_lines(&prefix, &pending);
        Ok(())
    }
}

/// A pipe gets the bytes as they are; a terminal gets them as text. With nobody left to read
/// them, there is nothing more to do.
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
