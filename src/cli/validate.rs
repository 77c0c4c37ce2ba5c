//! `trueup validate` checks a source without a cluster.

use super::exit::{Exit, Failure};
use super::source_args::SourceArgs;
use super::{diagnostics, output, prepare};

/// Check job files offline, driver config included
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup validate --embedded jobs")]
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
    if args.embedded {
        prepare::check_embedded(&desired)?;
    }
    output::result(&match desired.selected_jobs().count() {
        0 => format!(
            "No job files in {}; -v says what was passed over.\n",
            output::inert(&source.to_string())
        ),
        1 => "1 job is valid.\n".to_owned(),
        count => format!("{count} jobs are valid.\n"),
    });
    Ok(Exit::Done)
}
