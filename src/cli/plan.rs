//! `trueup plan` shows what `apply` would do, against a cluster or against another revision.

use std::path::PathBuf;

use super::ci::{self, Comment};
use super::exit::{Exit, Failure};
use super::prepare::{self, GuardArgs, PassRequest};
use super::source_args::SourceArgs;
use super::target_args::TargetArgs;
use super::{diagnostics, local_agent, output, plan_view};
use crate::gitops::pass::{Mode, plan_against_revision};
use crate::gitops::plan::{BlockReason, Fit, Step};
use crate::gitops::reconcile::{GuardOverrides, Observer, intent_of};
use crate::gitops::redact::ShownPlan;
use crate::gitops::saved_plan::SavedPlan;
use crate::gitops::source::Source;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

/// Show what `apply` would do
///
/// It changes nothing and starts nothing.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup plan --local --detailed-exitcode")]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,

    /// How to print the plan
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    format: Format,

    /// Exit 4 if a change does not fit, 8 if a guard would refuse, 2 if there are changes
    #[arg(long)]
    detailed_exitcode: bool,

    /// Save the plan for `apply --plan`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Compare with this branch, tag or commit instead of a cluster
    #[arg(long, value_name = "REF", conflicts_with = "out")]
    base: Option<String>,

    /// The most that the Markdown may take
    #[arg(long, value_name = "N", default_value_t = 65_000)]
    max_bytes: usize,

    /// Post the Markdown on this run's pull request, or update the comment that is there
    #[arg(long)]
    comment: bool,

    #[command(flatten)]
    guards: GuardArgs,

    #[command(flatten)]
    target: TargetArgs,
}

pub async fn run(args: Args, verbose: bool) -> Result<Exit, Failure> {
    if args.max_bytes < plan_view::MIN_BYTES {
        return Err(Failure::invalid(format!(
            "--max-bytes must be at least {}",
            plan_view::MIN_BYTES
        )));
    }
    let comment = args.comment.then(Comment::on_this_pull_request).transpose()?;
    let planned = match &args.base {
        Some(base) => against_revision(args.source.source(), base, verbose),
        None => against_cluster(&args, verbose).await,
    };
    if let (Some(comment), Err(failure)) = (&comment, &planned) {
        comment.show_that_planning_failed(&args.source.source(), failure).await;
    }
    let plan = &planned?;
    prepare::print_warnings(plan);
    output::result(&match args.format {
        Format::Text => plan_view::text(plan),
        Format::Json => output::json(&plan_view::json(plan), true) + "\n",
        Format::Markdown => plan_view::markdown(plan, args.max_bytes),
    });
    ci::summarize(|room| plan_view::markdown(plan, room));
    if let Some(comment) = &comment {
        comment.show(plan, args.max_bytes).await?;
    }
    Ok(match detailed_exit(plan) {
        exit if args.detailed_exitcode || exit == Exit::Invalid => exit,
        _ => Exit::Done,
    })
}

fn against_revision(source: Source, base: &str, verbose: bool) -> Result<ShownPlan, Failure> {
    let head = intent_of(&prepare::load(&source, verbose)?);
    prepare::announce_source(&head);
    output::progress(&output::inert(&format!("target: none; comparing with {base}")));
    tokio::task::block_in_place(|| plan_against_revision(source, base, head))
        .map_err(|error| diagnostics::failure(error).hint(format!("that is at {base}, the base")))
}

async fn against_cluster(args: &Args, verbose: bool) -> Result<ShownPlan, Failure> {
    // A plan is read or applied later, when another window may be open.
    let overrides = GuardOverrides { ignore_windows: true, ..args.guards.overrides() };
    let request = PassRequest::new(
        &args.source,
        &args.target,
        overrides,
        Mode::Attended,
        args.out.is_some(),
        verbose,
    )?;
    let mut observer = Observer::default();
    let prepared = match request.target.stopped_agent()? {
        Some(data_dir) => {
            let (stored, is_new) = local_agent::read_stored(data_dir).await?;
            output::progress(match is_new {
                true => {
                    "no agent has run here: planning against an empty cluster of this one machine"
                }
                false => "no agent is running: planning against the state that it stored",
            });
            request.pass.prepare(&*stored, &mut observer).await?
        }
        None => {
            let connection = request.check_remote(request.target.connect().await?)?;
            request.pass.prepare(&connection.client, &mut observer).await?
        }
    };
    if let Some(path) = &args.out {
        let address = request.desired.settings.address.clone();
        SavedPlan::new(&request.pass, &prepared, &request.target, address)
            .write(path, request.desired.recipients.as_deref())?;
    }
    Ok(prepared.shown())
}

fn detailed_exit(plan: &ShownPlan) -> Exit {
    let of_step = |step: &Step| match (&step.blocked_by, step.job().map(|job| &job.fit)) {
        (Some(BlockReason::Rejected(_)), _) => Exit::Invalid,
        (_, Some(Fit::Unplaceable(_))) => Exit::Unplaced,
        _ if step.is_refused() => Exit::Refused,
        _ if step.is_change() => Exit::ChangesPending,
        _ => Exit::Done,
    };
    plan.steps.iter().map(of_step).fold(Exit::Done, Ord::min)
}
