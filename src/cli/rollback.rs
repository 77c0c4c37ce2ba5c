//! `trueup rollback` returns a job to an earlier version.

use super::cluster_args::ClusterArgs;
use super::exit::{Exit, Failure};
use super::wait_args::WaitArgs;

/// Return a job to an earlier version, and wait for it
///
/// The spec in the source is then held: it is not applied again until it changes, or until
/// `apply --retry`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup rollback web --to 3")]
pub struct Args {
    /// The job
    job: String,

    /// The version [default: the newest stable one that differs]
    #[arg(long, value_name = "VERSION")]
    to: Option<u64>,

    #[command(flatten)]
    wait: WaitArgs,

    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let connection = args.cluster.connect().await?;
    let job = args.cluster.find(&connection.client, &args.job).await?.key();
    args.wait
        .report_on(&connection.client, async |waiter| {
            Ok((job.clone(), waiter.roll_back(&job, args.to).await?))
        })
        .await
}
