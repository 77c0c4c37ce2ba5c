//! `trueup plan` shows what `apply` would do, against a cluster or against another revision.

use std::path::PathBuf;

use super::ci::{self, Comment};
use super::exit::{Exit, Failure};
use super::prepare::{self, GuardArgs, Prepared};
use super::source_args::SourceArgs;
use super::target_args::TargetArgs;
use super::{diagnostics, local_agent, output, plan_view};
use crate::gitops::pass::plan_against_revision;
use crate::gitops::plan::{self, Fit, Plan};
use crate::gitops::saved_plan::SavedPlan;
use crate::gitops::source::Source;
use crate::model::Secrets;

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
    let (plan, secrets) = &planned?;
    prepare::print_warnings(plan, secrets);
    output::result(&match args.format {
        Format::Text => plan_view::text(plan, secrets),
        Format::Json => output::json(&plan_view::json(plan, secrets), true) + "\n",
        Format::Markdown => plan_view::markdown(plan, secrets, args.max_bytes),
    });
    ci::summarize(|room| plan_view::markdown(plan, secrets, room));
    if let Some(comment) = &comment {
        comment.show(plan, secrets, args.max_bytes).await?;
    }
    Ok(if args.detailed_exitcode { detailed_exit(plan) } else { Exit::Done })
}

fn against_revision(source: Source, base: &str, verbose: bool) -> Result<(Plan, Secrets), Failure> {
    let (_, head) = prepare::load(&source, verbose)?;
    prepare::announce_source(&head);
    output::progress(&output::inert(&format!("target: none; comparing with {base}")));
    tokio::task::block_in_place(|| plan_against_revision(source, base, head))
        .map_err(|error| diagnostics::failure(error).hint(format!("that is at {base}, the base")))
}

async fn against_cluster(args: &Args, verbose: bool) -> Result<(Plan, Secrets), Failure> {
    let prepared = Prepared::new(&args.source, &args.target, &args.guards, verbose)?;
    let (plan, observed) = match prepared.target.stopped_agent()? {
        Some(data_dir) => {
            let (stored, is_new) = local_agent::read_stored(data_dir).await?;
            output::progress(match is_new {
                true => {
                    "no agent has run here: planning against an empty cluster of this one machine"
                }
                false => "no agent is running: planning against the state that it stored",
            });
            prepared.pass.plan(&*stored, false).await?
        }
        None => {
            let connection = prepared.check_remote(prepared.target.connect().await?)?;
            prepared.pass.plan(&connection.client, false).await?
        }
    };
    if let Some(path) = &args.out {
        SavedPlan::new(&prepared.pass, &prepared.target, &plan, &observed).write(path)?;
    }
    Ok((plan, prepared.pass.intent.secrets))
}

fn detailed_exit(plan: &Plan) -> Exit {
    let of_step = |step: &plan::Step| match step.fit {
        Fit::Unplaceable(_) => Exit::Unplaced,
        _ if step.is_refused() => Exit::Refused,
        _ if step.is_change() => Exit::ChangesPending,
        _ => Exit::Done,
    };
    let variables = plan.variables.iter().filter(|it| it.is_change());
    let variables =
        variables.map(|it| if it.is_refused() { Exit::Refused } else { Exit::ChangesPending });
    plan.steps.iter().map(of_step).chain(variables).fold(Exit::Done, Ord::min)
}
