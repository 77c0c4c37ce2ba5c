//! `trueup apply` plans a source or reads a saved plan, and carries the plan out.

use std::path::PathBuf;

use super::ci::StatusArgs;
use super::execution::Execution;
use super::exit::{Exit, Failure};
use super::prepare::{GuardArgs, PassRequest};
use super::source_args::SourceArgs;
use super::target_args::TargetArgs;
use super::wait_args::WaitArgs;
use crate::gitops::pass::Mode;
use crate::gitops::reconcile::GuardOverrides;
use crate::gitops::saved_plan::SavedPlan;
use crate::model::Time;

/// These flags affect planning, so they cannot be used with a saved plan.
const PLANNING_FLAGS: [&str; 10] = [
    "source",
    "reference",
    "path",
    "vars",
    "var_files",
    "retry",
    "adopt",
    "adopt_from",
    "force_prune",
    "allow_older",
];

/// Make the cluster match the source, and wait for the outcome
///
/// It exits 0 only once every service that it rolled is healthy and every batch job that it ran
/// has succeeded.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup apply --local examples/hello")]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,

    /// Do exactly what `plan --out` saved, or nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = PLANNING_FLAGS)]
    plan: Option<PathBuf>,

    /// Do not ask before removing jobs
    #[arg(short, long)]
    yes: bool,

    /// Submit, and wait only for jobs that others come after
    #[arg(long)]
    detach: bool,
    /// Deploy although a deploy window forbids it
    #[arg(long)]
    ignore_windows: bool,
    #[command(flatten)]
    status: StatusArgs,

    #[command(flatten)]
    wait: WaitArgs,

    #[command(flatten)]
    guards: GuardArgs,

    #[command(flatten)]
    target: TargetArgs,
}

pub async fn run(args: Args, verbose: bool) -> Result<Exit, Failure> {
    let statuses = args.status.statuses()?;
    let execution = |client| Execution {
        client,
        wait: &args.wait,
        may_ask: !args.yes,
        detach: args.detach,
        statuses,
    };
    if let Some(path) = &args.plan {
        let saved = SavedPlan::read(path)?;
        saved.check_source(&args.source.source())?;
        if !args.ignore_windows {
            saved.check_windows(Time::now())?;
        }
        let target = args.target.resolve(saved.repository_address.as_deref())?;
        target.announce();
        saved.check_target(&target)?;
        let connection = target.connect_or_start().await?;
        let prepared = saved.prepare(&connection.client).await?;
        return execution(connection.client.clone()).run_exactly(&prepared).await;
    }
    let overrides =
        GuardOverrides { ignore_windows: args.ignore_windows, ..args.guards.overrides() };
    let request =
        PassRequest::new(&args.source, &args.target, overrides, Mode::Attended, true, verbose)?;
    let connection = request.check_remote(request.target.connect_or_start().await?)?;
    execution(connection.client.clone()).run(&request.pass).await
}
