//! `trueup validate`

use super::exit::{Exit, Failure};
use super::source_args::SourceArgs;
use super::{diagnostics, output};
use crate::jobspec::embedded;
use crate::source::DesiredJob;

/// Check job files offline, driver config included
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,

    /// Also check that the embedded agent can run the jobs
    #[arg(long)]
    embedded: bool,
}

pub fn run(args: Args, verbose: bool) -> Result<Exit, Failure> {
    let source = args.source.source();
    let desired = diagnostics::load(&source, verbose)?;
    let refusals = desired.jobs.iter().filter(|_| args.embedded).flat_map(
        |DesiredJob { job, places, .. }| {
            embedded::refusals(job).into_iter().map(|(path, reason)| places.error(&path, reason))
        },
    );
    let refusals: Vec<_> = refusals.collect();
    if !refusals.is_empty() {
        return Err(diagnostics::refuse(&refusals)
            .hint("a Nomad cluster can run these: name one with --address"));
    }
    output::result(&match desired.jobs.len() {
        0 => format!(
            "No job files in {}; -v says what was passed over.\n",
            output::inert(&source.to_string())
        ),
        1 => "1 job is valid.\n".to_owned(),
        count => format!("{count} jobs are valid.\n"),
    });
    Ok(Exit::Done)
}
