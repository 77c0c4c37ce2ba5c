//! `trueup gc`

use std::collections::BTreeSet;

use super::exit::{Exit, Failure};
use super::job_args::ClusterArgs;
use super::output::{self, count};
use crate::api::client::{Answer, Client};
use crate::model::{AllocId, JobKey};

/// Collect ended allocations and finished jobs now, with their files
///
/// The embedded agent also does this by itself, by age and by count.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup gc --local")]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let connection = args.cluster.connect().await?;
    let client = &connection.client;
    let (allocs, jobs) = listed(client).await?;
    client.collect_garbage().await?;
    let (allocs_left, jobs_left) = listed(client).await?;
    let (allocs, jobs) =
        (allocs.difference(&allocs_left).count(), jobs.difference(&jobs_left).count());
    output::result(&format!(
        "Collected {} and {}.\n",
        count(allocs, "allocation"),
        count(jobs, "job")
    ));
    if !connection.is_embedded {
        output::progress("Nomad collects in the background, so more may follow");
    }
    Ok(Exit::Done)
}

type Listing = (BTreeSet<AllocId>, BTreeSet<JobKey>);

async fn listed(client: &Client) -> Answer<Listing> {
    let (allocs, jobs) = tokio::try_join!(client.all_allocations(), client.jobs())?;
    Ok((
        allocs.into_iter().map(|alloc| alloc.id).collect(),
        jobs.iter().map(|job| job.key()).collect(),
    ))
}
