//! `trueup plan` shows what `apply` would do, against a cluster or against another revision.

use std::collections::BTreeSet;
use std::path::PathBuf;

use tokio_util::task::AbortOnDropHandle;

use super::ci::{self, Comment};
use super::connection::Connections;
use super::exit::{self, Exit, Failure};
use super::failures::Failures;
use super::plan_view::Plans;
use super::prepare::{self, GuardArgs, PassRequest, Sources};
use super::source_args::{JobArgs, SourceArgs};
use super::target_args::TargetArgs;
use super::{diagnostics, local_agent, output, plan_view};
use crate::api::client::{Client, RemoteConfig};
use crate::gitops::pass::{Mode, plan_against_revision};
use crate::gitops::pass::{Pass, Prepared};
use crate::gitops::plan::{BlockReason, Fit, Step};
use crate::gitops::reconcile::ClusterReader;
use crate::gitops::reconcile::{GuardOverrides, Observer, intent_of};
use crate::gitops::redact::ShownPlan;
use crate::gitops::saved_plan::SavedPlan;
use crate::gitops::source::Source;
use crate::gitops::target::Target;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

/// Show what `apply` would do
///
/// This changes nothing and starts no agent.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup plan --local --detailed-exitcode")]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,

    #[command(flatten)]
    jobs: JobArgs,

    /// Print the plan as text, as JSON for scripts, or as Markdown for a pull request
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    format: Format,

    /// Exit 2 if there are changes, 4 if a job does not fit on the nodes, and 8 if a guard would
    /// refuse a change
    #[arg(long)]
    detailed_exitcode: bool,

    /// Save the plan in this file, for use with `apply --plan`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Compare the source with this branch, tag or commit instead of with a cluster
    ///
    /// The comparison starts from the last commit that the source shares with REF. It needs no
    /// cluster and no token.
    #[arg(long, value_name = "REF", conflicts_with = "out")]
    base: Option<String>,

    /// Shorten the Markdown to at most this many bytes
    #[arg(long, value_name = "N", default_value_t = 65_000)]
    max_bytes: usize,

    /// Post the plan as a comment on this CI run's pull request, or update the earlier comment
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
    let source = args.jobs.narrow(args.source.source())?;
    let planned = async {
        let early = args.base.is_none().then(|| {
            AbortOnDropHandle::new(tokio::spawn(read_local_agent(
                source.clone(),
                args.target.clone(),
            )))
        });
        let sources = Sources::load(&source, verbose)?;
        let owner = sources.owner.clone();
        let (plans, failures) = match &args.base {
            Some(base) => against_revision(&source, base, sources)?,
            None => against_cluster(&args, sources, early).await?,
        };
        Ok(Plans { owner, plans, failures })
    };
    let planned = planned.await;
    if let (Some(comment), Err(failure)) = (&comment, &planned) {
        comment.show_that_planning_failed(&source, failure).await;
    }
    let run = planned?;
    run.plans.iter().for_each(prepare::print_warnings);
    output::result(&match args.format {
        Format::Text => run.text(),
        Format::Json => output::json(&run.json(), true) + "\n",
        Format::Markdown => run.markdown(args.max_bytes),
    });
    ci::summarize(|room| run.markdown(room));
    if let Some(comment) = &comment {
        comment.show(&run.owner, |room| run.markdown(room), args.max_bytes).await?;
    }
    run.failures.finish(match run.plans.iter().map(detailed_exit).fold(Exit::Done, Ord::min) {
        exit if args.detailed_exitcode || exit == Exit::Invalid => exit,
        _ => Exit::Done,
    })
}

fn against_revision(
    source: &Source,
    base: &str,
    sources: Sources,
) -> Result<(Vec<ShownPlan>, Failures), Failure> {
    sources.loaded.iter().for_each(|it| prepare::announce_source(&intent_of(it)));
    output::progress(&output::inert(&format!("target: none; comparing with {base}")));
    let change = Vec::from_iter(&sources.loaded);
    let plans = tokio::task::block_in_place(|| plan_against_revision(source, base, &change))
        .map_err(|error| {
            diagnostics::failure(error)
                .hint(format!("the problem is in {base}, the revision that --base names"))
        })?;
    let dropped =
        Vec::from_iter(plans.iter().flat_map(|it| &it.steps).filter_map(|it| it.key.as_job()));
    let jobs = Vec::from_iter(
        change.iter().flat_map(|it| it.jobs.iter()).map(|it| it.job.key()).chain(dropped),
    );
    if sources.failures.list.is_empty() {
        prepare::refuse_unmatched(&source.only_jobs.unmatched(&jobs))?;
    }
    Ok((plans, sources.failures))
}

async fn against_cluster(
    args: &Args,
    sources: Sources,
    early: Option<EarlyRead>,
) -> Result<(Vec<ShownPlan>, Failures), Failure> {
    let sources = if args.out.is_some() { sources.require_environment()? } else { sources };
    // A plan is read or applied later, when another window may be open.
    let overrides = GuardOverrides { ignore_windows: true, ..args.guards.overrides() };
    let (mut requests, mut failures) = sources
        .into_requests(&args.target, |it| Pass::of(it, Mode::Attended, overrides.clone()))?;
    let (mut readers, mut written_earlier, mut planned) =
        (Readers { early, ..Readers::default() }, BTreeSet::new(), Vec::new());
    for request in &mut requests {
        request.pass.written_earlier.clone_from(&written_earlier);
        if let Some(prepared) =
            failures.keep(&request.desired.owner, readers.prepare(request).await)?
        {
            written_earlier.extend(
                prepared.shared_writes().into_iter().filter(|_| request.desired.list.is_some()),
            );
            planned.push((&*request, prepared));
        }
    }
    prepare::check_patterns(planned.iter().map(|(request, it)| (&request.pass, it)), &failures)?;
    if args.out.is_some() && !failures.list.is_empty() {
        output::warn("no plan was saved, because applying it would hide that a source has failed");
    } else if let Some(path) = &args.out {
        let saved = planned.iter().map(|(PassRequest { pass, desired, target }, it)| {
            SavedPlan::new(desired, pass, it, target)
        });
        SavedPlan::write(&Vec::from_iter(saved), path)?;
    }
    let plans = planned.iter().map(|it| it.1.shown()).collect();
    exit::leave_to_the_exit(planned);
    exit::leave_to_the_exit((requests, readers.observer));
    Ok((plans, failures))
}

type EarlyRead = AbortOnDropHandle<Option<Observer>>;

/// Reads the listings of this machine's agent while the source is still being read, if that agent is
/// the target. It says nothing, because the plan's own reads meet any problem again.
async fn read_local_agent(source: Source, args: TargetArgs) -> Option<Observer> {
    let address = tokio::task::spawn_blocking(move || source.address_without_fetching());
    let Target::Local(data_dir) = args.resolve(address.await.ok()??.as_deref()).ok()? else {
        return None;
    };
    let (socket, mut observer) = (data_dir.socket().ok()?, Observer::default());
    let client = Client::on_socket(&socket.path, &RemoteConfig::default(), Target::LOCAL).ok()?;
    client.agent().await.ok()??;
    observer.warm_up(&client).await.ok()?;
    Some(observer)
}

/// What the sources of a run are planned against.
#[derive(Default)]
struct Readers {
    connections: Connections,
    stored: Option<Box<dyn ClusterReader>>,
    early: Option<EarlyRead>,
    /// That of the latest source.
    observer: Observer,
}

impl Readers {
    async fn prepare(&mut self, request: &PassRequest) -> Result<Prepared, Failure> {
        self.observer = Observer::default();
        let observer = &mut self.observer;
        let Some(data_dir) = request.target.stopped_agent()? else {
            let client = request.connect(&mut self.connections).await?;
            if let Some(early) = self.early.take_if(|_| request.target.is_local()) {
                *observer = early.await.ok().flatten().unwrap_or_default();
            }
            return Ok(request.pass.prepare(&client, observer).await?);
        };
        let stored = match self.stored.take() {
            Some(stored) => stored,
            None => {
                let (stored, is_new) = local_agent::read_stored(data_dir).await?;
                output::progress(match is_new {
                    true => {
                        "no agent has run here: planning against an empty cluster of this one \
                         machine"
                    }
                    false => "no agent is running: planning against the state that it stored",
                });
                stored
            }
        };
        Ok(request.pass.prepare(&**self.stored.insert(stored), observer).await?)
    }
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
