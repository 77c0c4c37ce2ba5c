//! `trueup restart` restarts a job's allocations one at a time.

use super::cluster_args::ClusterArgs;
use super::exit::{Exit, Failure};
use super::wait_args::WaitArgs;

/// Restart a job's tasks in place, one allocation at a time
///
/// What waits out a restart or reschedule delay is started at once. A running allocation restarts
/// only when the one before has passed its checks for `min_healthy_time`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup restart web")]
pub struct Args {
    /// The job
    job: String,

    #[command(flatten)]
    wait: WaitArgs,

    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let connection = args.cluster.connect().await?;
    let job = args.cluster.find(&connection.client, &args.job).await?.key();
    args.wait
        .report_on(&connection.client, &job, "restart", async |waiter| {
            Ok((job.clone(), waiter.restart(&job).await?))
        })
        .await
}
