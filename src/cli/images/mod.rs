//! `trueup images` lists a source's images with their newest versions, and writes or proposes the updates.

mod pull_requests;
mod view;

use super::diagnostics;
use super::exit::{Exit, Failure};
use super::output::{self, count, inert};
use super::source_args::SourceArgs;
use super::target_args::TargetArgs;
use crate::gitops::images::{Inventory, RegistryOptions, State};
use crate::gitops::source::Source;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// List each image, and the newest version that its policy allows
///
/// Without a policy in trueup.hcl, that is a tag of the same shape, suffix and major version. It covers
/// every environment unless --env names one.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup images --pull-request")]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,

    /// How to print the list
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    format: Format,

    /// Exit 2 if an image has a newer version
    #[arg(long)]
    detailed_exitcode: bool,

    /// Write the newer versions into the files
    #[arg(long, conflicts_with_all = ["reference", "pull_request"])]
    write: bool,

    /// Keep one branch and one pull request for each image that has a newer version
    #[arg(long, conflicts_with = "reference")]
    pull_request: bool,

    /// The branch that the pull requests are for [default: the one that is checked out]
    #[arg(long, value_name = "NAME", requires = "pull_request")]
    branch: Option<String>,

    /// Let this registry be reached without TLS; may be repeated
    #[arg(long, value_name = "HOST")]
    insecure_registry: Vec<String>,

    #[command(flatten)]
    target: TargetArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let source = args.source.source();
    if args.write && !std::path::Path::new(&source.location).exists() {
        return Err(Failure::invalid(format!("{source} is no folder or file here"))
            .hint("--write works in a checkout"));
    }
    let (inventory, notes, exit) = match args.pull_request {
        true => pull_requests::run(&args, source).await?,
        false => {
            let mut inventory = look_up(&args, &source).await?;
            let notes = if args.write { write(&mut inventory, &source)? } else { Vec::new() };
            (inventory, notes, Exit::Done)
        }
    };
    match args.format {
        Format::Text => {
            output::result(&view::text(&inventory));
            notes.iter().for_each(|it| output::result(&format!("{}\n", inert(it))));
        }
        Format::Json => {
            output::result(&(output::json(&view::json(&inventory), true) + "\n"));
            notes.iter().for_each(|it| output::progress(&inert(it)));
        }
    }
    finish(&inventory, exit, args.detailed_exitcode)
}

async fn look_up(args: &Args, source: &Source) -> Result<Inventory, Failure> {
    let mut inventory =
        tokio::task::block_in_place(|| Inventory::of(source)).map_err(diagnostics::failure)?;
    inventory.warnings.iter().for_each(|it| output::warn(it));
    let asked = inventory.images.iter().filter(|it| it.state == State::NotAsked).count();
    if asked > 0 {
        output::progress(&format!("asking the registries about {}", count(asked, "image")));
    }
    let options = RegistryOptions {
        insecure: args.insecure_registry.clone(),
        notify: |it| output::progress(&inert(it)),
    };
    inventory.ask_registries(&options).await;
    if inventory.images.iter().any(|it| it.update().is_some()) {
        tokio::task::block_in_place(|| inventory.trace(source, |_| true, true))
            .map_err(diagnostics::failure)?;
    }
    Ok(inventory)
}

fn write(inventory: &mut Inventory, source: &Source) -> Result<Vec<String>, Failure> {
    if !inventory.errors.is_empty() {
        return Ok(vec!["Nothing was written, because the source has errors.".to_owned()]);
    }
    let edits = tokio::task::block_in_place(|| inventory.trace(source, |_| true, false))
        .map_err(diagnostics::failure)?;
    edits.write().map_err(Failure::invalid)?;
    let updated = inventory.images.iter().filter(|it| it.update().is_some()).count();
    Ok(vec![format!(
        "Updated {} in {}.",
        count(updated, "image"),
        count(edits.contents().count(), "file")
    )])
}

fn finish(inventory: &Inventory, exit: Exit, is_detailed: bool) -> Result<Exit, Failure> {
    let unknown =
        inventory.images.iter().filter(|it| matches!(it.state, State::Unknown(_))).count();
    let is_behind = inventory
        .images
        .iter()
        .any(|it| matches!(it.state, State::Outdated(_) | State::Untraced(Some(_), _)));
    if !inventory.errors.is_empty() {
        Err(diagnostics::refuse(&inventory.errors))
    } else if unknown > 0 {
        Err(Failure::new(
            Exit::Unreachable.min(exit),
            format!("{} could not be looked up", count(unknown, "image")),
        ))
    } else {
        Ok(exit.min(if is_detailed && is_behind { Exit::ChangesPending } else { Exit::Done }))
    }
}
