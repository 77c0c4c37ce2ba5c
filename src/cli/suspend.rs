//! `trueup suspend` has every pass leave a job alone, and `trueup resume` ends that.

use super::cluster_args::ClusterArgs;
use super::exit::{Exit, Failure};
use super::output::{self, inert};
use crate::gitops::lookup;
use crate::gitops::reconcile::set_suspended;

#[derive(clap::Args)]
pub struct Args {
    /// The job
    job: String,

    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args, suspended: bool) -> Result<Exit, Failure> {
    let connection = args.cluster.connect().await?;
    let job =
        lookup::job_or_record(&connection.client, &args.job, args.cluster.namespace()).await?;
    set_suspended(&connection.client, &job, suspended).await?;
    let state = match suspended {
        true => "is suspended: it runs on as it is, and no pass changes it",
        false => "is resumed: the next pass makes it match its source",
    };
    output::result(&format!("{} {state}.\n", inert(&job.to_string())));
    Ok(Exit::Done)
}
