//! `trueup doctor` checks the source, the target and this machine, and prints what it finds.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use console::style;
use rustix::fs::Access;

use super::exit::{Exit, Failure};
use super::output::{self, count, inert};
use super::source_args::SourceArgs;
use super::target_args::TargetArgs;
use super::{diagnostics, local_agent, prepare};
use crate::gitops::source::LoadedSource;
use crate::gitops::target::Target;
use crate::host::DataDir;
use crate::model::{Nanos, Node};

const MIN_FREE_BYTES: u64 = 1 << 30;
const TOLERATED_SKEW: Duration = Duration::from_secs(60);

/// Each entry has the label to print, the driver that it checks, and what to do if that is missing.
const DRIVERS: [(&str, &str, &str); 4] = [
    (
        "docker",
        "docker",
        "start Docker Engine, let this user reach its socket (the group `docker`), \
         or set DOCKER_HOST",
    ),
    ("podman", "podman", "start Podman's socket: systemctl enable --now podman.socket"),
    ("cgroups", "exec", "run the agent as root outside a container, or use the raw_exec driver"),
    ("raw_exec", "raw_exec", "turn it on in agent.hcl"),
];

/// Check the source, the target and this machine, and say how to mend what is wrong
///
/// It changes nothing and starts nothing. It exits as the worst thing that it finds would make
/// `apply` exit.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup doctor --local examples/hello")]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,

    #[command(flatten)]
    target: TargetArgs,
}

enum Finding {
    Healthy(String),
    /// It is missing, and nothing needs it.
    Absent(String),
    /// It holds the message, and what to do about it.
    Warning(String, &'static str),
}

type CheckResult = Result<Finding, Failure>;

/// Prints each finding at once, since the next may take a while, and keeps the worst exit code.
struct Checklist(Exit);

impl Checklist {
    fn print(&mut self, subject: &str, checked: CheckResult) {
        let (label, message, remedy) = match checked {
            Ok(Finding::Healthy(message)) => (style("ok").green(), message, None),
            Ok(Finding::Absent(message)) => (style("absent").dim(), message, None),
            Ok(Finding::Warning(message, remedy)) => {
                (style("warning").yellow(), message, Some(remedy.into()))
            }
            Err(Failure { exit, message, hint }) => {
                self.0 = self.0.min(exit);
                (style("problem").red(), message, hint)
            }
        };
        output::result(&format!("{label:8} {subject:12} {}\n", inert(&message)));
        if let Some(remedy) = remedy {
            output::result(&format!("{:21} to mend it: {}\n", "", inert(&remedy)));
        }
    }
}

fn or_hint(failure: impl Into<Failure>, hint: &str) -> Failure {
    let failure = failure.into();
    if failure.hint.is_some() { failure } else { failure.hint(hint) }
}

pub async fn run(args: Args, verbose: bool) -> Result<Exit, Failure> {
    let (mut checklist, source) = (Checklist(Exit::Done), args.source.source());
    let (desired, address) = match tokio::task::block_in_place(|| {
        diagnostics::load(&source, verbose)
    }) {
        Ok(desired) => {
            checklist.print("source", Ok(check_source(&desired)));
            let address = desired.settings.address.clone();
            (Some(desired), address)
        }
        Err(failure) => {
            let is_invalid = failure.exit == Exit::Invalid;
            let hint = match is_invalid {
                true => "correct what the error names; `trueup validate` checks it again",
                false => {
                    "check the URL, and the key or token for it: `git ls-remote URL` should work"
                }
            };
            checklist.print("source", Err(or_hint(failure, hint)));
            let settings =
                is_invalid.then(|| tokio::task::block_in_place(|| source.load_owner().ok()));
            (None, settings.flatten().and_then(|(_, settings)| settings.address))
        }
    };
    let mut written_at = None;
    match args.target.resolve(address.as_deref()) {
        Err(failure) => checklist.print("target", Err(failure)),
        Ok(target) => {
            checklist.print("target", check_target(&target, desired.as_ref()).await);
            if let Target::Local(data_dir) = &target {
                checklist.print("data folder", check_data_folder(data_dir).await);
                if let Some(node) = local_agent::describe_node(data_dir).await {
                    for (subject, driver, remedy) in DRIVERS {
                        checklist
                            .print(subject, check_driver(&node, driver, remedy, desired.as_ref()));
                    }
                }
                written_at = data_dir.state_file().metadata().and_then(|it| it.modified()).ok();
            }
        }
    }
    // The clock is checked for the agent's sake, and only Linux says whether it is synchronised.
    if local_agent::require().is_ok() {
        checklist.print("clock", Ok(check_clock(written_at)));
    }
    Ok(checklist.0)
}

fn check_source(desired: &LoadedSource) -> Finding {
    let message = format!("{} of {}", count(desired.jobs.len(), "job"), desired.owner);
    match desired.jobs.len() {
        0 => Finding::Warning(
            message,
            "name the folder that has the job files, or run `trueup init`",
        ),
        _ if desired.owner.starts_with('/') => Finding::Warning(
            format!("{message}, an owner that changes if the folder moves"),
            "set `name` in trueup.hcl before the first apply",
        ),
        _ => Finding::Healthy(message),
    }
}

async fn check_target(target: &Target, desired: Option<&LoadedSource>) -> CheckResult {
    let check_embedded = || desired.map_or(Ok(()), prepare::check_embedded);
    if target.stopped_agent()?.is_some() {
        check_embedded()?;
        return Ok(Finding::Healthy(format!("{target}: no agent runs, and `apply` starts one")));
    }
    let hint = match target {
        Target::Network { .. } => "check the address, TRUEUP_TOKEN, and for HTTPS TRUEUP_CACERT",
        _ => {
            "read agent.log in the data folder; after `trueup agent stop`, \
             `apply` starts a new agent"
        }
    };
    let connection = target.connect().await.map_err(|it| or_hint(it, hint))?;
    let jobs = connection.client.jobs().await.map_err(|it| or_hint(it, hint))?;
    for namespace in std::collections::BTreeSet::from_iter(
        desired.iter().flat_map(|it| &it.jobs).map(|it| it.job.namespace()),
    ) {
        connection.client.check_can_list_jobs(namespace).await.map_err(|it| or_hint(it, hint))?;
    }
    if connection.is_embedded {
        check_embedded()?;
    }
    let kind = if connection.is_embedded { "a trueup agent" } else { "Nomad" };
    Ok(Finding::Healthy(format!("{target}: {kind} answers, and has {}", count(jobs.len(), "job"))))
}

async fn check_data_folder(data_dir: &DataDir) -> CheckResult {
    let (path, name) = (data_dir.path(), data_dir.path().display());
    let unfit = |why: &str| {
        Failure::invalid(format!("{name} {why}"))
            .hint("name another with --data-dir or TRUEUP_DATA_DIR")
    };
    let (nearest, found) = path
        .ancestors()
        .find_map(|it| Some((it, it.metadata().ok()?)))
        .ok_or_else(|| unfit("cannot be reached"))?;
    if !found.is_dir() || rustix::fs::access(nearest, Access::WRITE_OK | Access::EXEC_OK).is_err() {
        return Err(unfit("is not a folder that this user can write or make"));
    }
    if nearest == path && found.uid() != rustix::process::geteuid().as_raw() {
        return Err(unfit("belongs to another user"));
    }
    local_agent::check_settings(data_dir).map_err(|it| or_hint(it, "correct agent.hcl"))?;
    if data_dir.agent_pid()?.is_none() {
        let hint = "run the trueup that wrote it, or restore the folder from a backup";
        local_agent::read_stored(data_dir).await.map_err(|it| or_hint(it, hint))?;
    }
    let space = rustix::fs::statvfs(nearest)
        .map_err(|error| unfit(&format!("cannot be measured: {error}")))?;
    let free = space.f_bavail.saturating_mul(space.f_frsize);
    let message = format!("{name}, with {} free", indicatif::HumanBytes(free));
    Ok(match free {
        ..MIN_FREE_BYTES => {
            Finding::Warning(message, "free some space; `trueup gc` removes ended allocations")
        }
        _ if nearest == path && found.mode() & 0o077 != 0 => Finding::Warning(
            format!("{name} is open to other users"),
            "chmod 700 it: whoever can enter it can run anything as this user",
        ),
        _ => Finding::Healthy(message),
    })
}

/// A driver that cannot run is a problem only if some job needs it.
fn check_driver(
    node: &Node,
    driver: &str,
    remedy: &str,
    desired: Option<&LoadedSource>,
) -> CheckResult {
    let info = node.drivers.get(driver);
    if info.is_some_and(|info| info.healthy) {
        let version = node.attributes.get(&format!("driver.{driver}.version"));
        let version = version.map(|version| format!(", on version {version}")).unwrap_or_default();
        return Ok(Finding::Healthy(format!("{driver} tasks can run{version}")));
    }
    let why = info.map_or("it was not found", |info| &info.health_description);
    let mut jobs = desired.iter().flat_map(|desired| &desired.jobs).map(|it| &it.job);
    match jobs
        .find(|job| job.task_groups.iter().flat_map(|it| &it.tasks).any(|it| it.driver == driver))
    {
        Some(job) => Err(Failure::new(
            Exit::Unplaced,
            format!("{} needs the driver {driver}: {why}", job.key()),
        )
        .hint(remedy)),
        None => Ok(Finding::Absent(format!("no job here needs the driver {driver}: {why}"))),
    }
}

/// Deadlines, schedules and certificates all go by the wall clock.
fn check_clock(state_written_at: Option<SystemTime>) -> Finding {
    let remedy = "turn time synchronisation on: timedatectl set-ntp true";
    let behind = state_written_at.and_then(|at| at.duration_since(SystemTime::now()).ok());
    if let Some(behind) = behind.filter(|behind| *behind > TOLERATED_SKEW) {
        let behind = Nanos::from(behind).whole_seconds();
        return Finding::Warning(format!("it is {behind} behind the agent's last write"), remedy);
    }
    match local_agent::is_clock_synchronised() {
        Some(true) => Finding::Healthy("it is synchronised".into()),
        Some(false) => Finding::Warning("nothing keeps it synchronised".into(), remedy),
        None => {
            Finding::Warning("the kernel does not say whether it is synchronised".into(), remedy)
        }
    }
}
