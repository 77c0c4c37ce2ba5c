//! `trueup run` launches a batch job now, and waits for its result.

use std::io::Read;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::cluster_args::ClusterArgs;
use super::exit::{Exit, Failure};
use super::wait_args::WaitArgs;
use crate::api::DispatchRequest;

/// Launch a batch, periodic or parameterized job now, and wait for its result
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup run backup --meta database=shop")]
pub struct Args {
    /// The job
    job: String,

    /// A meta value for a parameterized job
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    meta: Vec<(String, String)>,

    /// A file to send as a parameterized job's payload; `-` reads stdin
    #[arg(long, value_name = "FILE")]
    payload: Option<PathBuf>,

    #[command(flatten)]
    wait: WaitArgs,

    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let connection = args.cluster.connect().await?;
    let job = args.cluster.find(&connection.client, &args.job).await?.key();
    let payload = args.payload.as_deref().map(read_payload).transpose()?;
    let request =
        DispatchRequest { job_id: job.id.clone(), meta: args.meta.into_iter().collect(), payload };
    args.wait.report_on(&connection.client, async |waiter| waiter.run(&job, &request).await).await
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("write KEY=VALUE")
}

fn read_payload(path: &Path) -> Result<String, Failure> {
    let limit = DispatchRequest::MAX_PAYLOAD_BYTES;
    let invalid = |why: String| Failure::invalid(format!("the payload {}: {why}", path.display()));
    let mut bytes = Vec::new();
    let file = std::fs::File::open(if path == "-" { Path::new("/dev/stdin") } else { path });
    file.and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| invalid(error.to_string()))?;
    if bytes.len() > limit {
        return Err(invalid(format!("it is larger than the limit of {limit} bytes")));
    }
    Ok(BASE64_STANDARD.encode(bytes))
}
