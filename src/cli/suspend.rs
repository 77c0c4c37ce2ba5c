//! `trueup suspend` has every pass leave a job alone.

use super::cluster_args::ClusterArgs;
use super::command_log;
use super::exit::{Exit, Failure};
use super::output::{self, inert};
use crate::gitops::reconcile::set_suspended;

/// Have every pass leave a job as it is
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup suspend web")]
pub struct Args {
    /// The job
    job: String,

    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let connection = args.cluster.connect().await?;
    let job = args.cluster.find_key(&connection.client, &args.job).await?;
    set_suspended(&connection.client, &job, true).await?;
    command_log::record_for_job(&connection.client, &job, "suspend").await;
    output::result(&format!(
        "{} is suspended: it runs on as it is, and no pass changes it.\n",
        inert(&job.to_string())
    ));
    Ok(Exit::Done)
}
