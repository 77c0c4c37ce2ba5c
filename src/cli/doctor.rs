//! `trueup doctor` checks the source, the target and this machine, and prints what it finds.

use console::style;

use super::exit::{Exit, Failure};
use super::output::{self, count, inert};
use super::prepare::Sources;
use super::source_args::SourceArgs;
use super::target_args::TargetArgs;
use super::{local_agent, prepare};
use crate::gitops::doctor::{
    DRIVERS, Finding, UsableFolder, check_clock, check_driver, check_source,
};
use crate::gitops::source::LoadedSource;
use crate::gitops::source::Source;
use crate::gitops::target::Target;
use crate::host::DataDir;

/// Check the source, the target and this machine, and say how to fix each problem
///
/// This changes nothing and starts no agent. If it finds problems, it exits with the code that
/// `apply` would give for the most serious one.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup doctor --local examples/hello")]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,

    #[command(flatten)]
    target: TargetArgs,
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
            output::result(&format!("{:21} to fix it: {}\n", "", inert(&remedy)));
        }
    }
}

fn or_hint(failure: impl Into<Failure>, hint: &str) -> Failure {
    let failure = failure.into();
    if failure.hint.is_some() { failure } else { failure.hint(hint) }
}

/// The jobs of the sources that it lists count as its own.
fn load(source: &Source, verbose: bool) -> Result<LoadedSource, Failure> {
    let Sources { mut loaded, failures, .. } = Sources::load(source, verbose)?;
    failures.finish(Exit::Done)?;
    let mut first = loaded.remove(0);
    first.jobs =
        first.jobs.iter().chain(loaded.iter().flat_map(|it| it.jobs.iter())).cloned().collect();
    Ok(first)
}

pub async fn run(args: Args, verbose: bool) -> Result<Exit, Failure> {
    let (mut checklist, source) = (Checklist(Exit::Done), args.source.source());
    let (desired, address) = match load(&source, verbose) {
        Ok(desired) => {
            checklist.print("source", Ok(check_source(&desired)));
            let address = desired.settings.address.clone();
            (Some(desired), address)
        }
        Err(failure) => {
            let is_invalid = failure.exit == Exit::Invalid;
            let hint = match is_invalid {
                true => {
                    "correct the error above, then run `trueup validate` to check the source again"
                }
                false => {
                    "check the URL and the key or token that you use for it; `git ls-remote URL` \
                     should work"
                }
            };
            checklist.print("source", Err(or_hint(failure, hint)));
            let settings =
                is_invalid.then(|| tokio::task::block_in_place(|| source.load_settings().ok()));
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
                        let checked = check_driver(&node, driver, desired.as_ref());
                        let needed = |why| Failure::new(Exit::Unplaced, why).hint(remedy);
                        checklist.print(subject, checked.map_err(needed));
                    }
                }
                written_at = data_dir.state_file().metadata().and_then(|it| it.modified()).ok();
            }
        }
    }
    // The clock is checked for the agent's sake, and only Linux says whether it is synchronised.
    if local_agent::require().is_ok() {
        checklist.print("clock", Ok(check_clock(written_at, local_agent::is_clock_synchronised())));
    }
    Ok(checklist.0)
}

async fn check_target(target: &Target, desired: Option<&LoadedSource>) -> CheckResult {
    let check_embedded = || desired.map_or(Ok(()), prepare::check_embedded);
    if target.stopped_agent()?.is_some() {
        check_embedded()?;
        return Ok(Finding::Healthy(format!("{target}: no agent runs, and `apply` starts one")));
    }
    let hint = match target {
        Target::Network { .. } => {
            "check the address and TRUEUP_TOKEN; for an HTTPS address, also check TRUEUP_CACERT"
        }
        _ => {
            "read agent.log in the data folder; after `trueup agent stop`, \
             `apply` starts a new agent"
        }
    };
    let connection = target.connect().await.map_err(|it| or_hint(it, hint))?;
    let jobs = connection.client.jobs().await.map_err(|it| or_hint(it, hint))?;
    for namespace in std::collections::BTreeSet::from_iter(
        desired.iter().flat_map(|it| it.jobs.iter()).map(|it| it.job.namespace()),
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
    let unfit =
        |why| Failure::invalid(why).hint("name another folder with --data-dir or TRUEUP_DATA_DIR");
    let folder = UsableFolder::check(data_dir).map_err(unfit)?;
    local_agent::check_settings(data_dir).map_err(|it| or_hint(it, "correct agent.hcl"))?;
    if data_dir.agent_pid()?.is_none() {
        let hint = "put the right file back; if a newer version of trueup wrote this file, run \
                    that version";
        local_agent::read_stored(data_dir).await.map_err(|it| or_hint(it, hint))?;
    }
    folder.finding(|bytes| indicatif::HumanBytes(bytes).to_string()).map_err(unfit)
}
