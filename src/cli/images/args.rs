//! The arguments of `trueup images`.

use crate::cli::source_args::SourceArgs;
use crate::cli::target_args::TargetArgs;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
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
    pub(super) source: SourceArgs,

    /// How to print the list
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(super) format: Format,

    /// Exit 2 if an image has a newer version
    #[arg(long)]
    pub(super) detailed_exitcode: bool,

    /// Write the newer versions into the files
    #[arg(long, conflicts_with_all = ["reference", "pull_request"])]
    pub(super) write: bool,

    /// Keep one branch and one pull request for each image that has a newer version
    #[arg(long, conflicts_with = "reference")]
    pub(super) pull_request: bool,

    /// The branch that the pull requests are for [default: the one that is checked out]
    #[arg(long, value_name = "NAME", requires = "pull_request")]
    pub(super) branch: Option<String>,

    /// Let this registry be reached without TLS; may be repeated
    #[arg(long, value_name = "HOST")]
    pub(super) insecure_registry: Vec<String>,

    #[command(flatten)]
    pub(super) target: TargetArgs,
}
