//! `trueup status`

mod overview;
mod single;

use std::io::IsTerminal;
use std::time::Duration;

use console::Term;
use serde_json::Value;

use super::exit::{Exit, Failure};
use super::job_args::ClusterArgs;
use super::output;
use super::reporter::Format;
use crate::client::Client;
use crate::plan::Record;
use crate::reconcile::Observer;

const FORMAT_VERSION: u32 = 1;
/// Ages and countdowns move even when the cluster does not.
const REDRAW_EVERY: Duration = Duration::from_secs(1);
const LEAST_PAUSE: Duration = Duration::from_millis(200);

/// Show whether each job is in sync and healthy, or one job's allocations
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup status web --watch")]
pub struct Args {
    /// The job to show in detail
    job: Option<String>,

    /// Keep the view up to date until interrupted
    #[arg(long)]
    watch: bool,

    /// With --watch, `json` prints one line for each change
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    format: Format,

    #[command(flatten)]
    cluster: ClusterArgs,
}

/// One look at the cluster, in both forms.
struct Picture {
    text: String,
    json: Value,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let connection = args.cluster.connect().await?;
    let client = &connection.client;
    let mut observer = Observer::default();
    let (mut changes, mut shown) = (client.changes_anywhere(Record::PATH_PREFIX), Value::Null);
    let redraws = args.watch && args.format == Format::Text && std::io::stdout().is_terminal();
    loop {
        let Picture { text, mut json } = look(&args, client, &mut observer).await?;
        json["format_version"] = FORMAT_VERSION.into();
        if redraws {
            redraw(&text);
        } else if json != shown {
            output::result(&match args.format {
                Format::Text if args.watch => format!("{text}\n"),
                Format::Text => text,
                Format::Json => format!("{}\n", output::json(&json, !args.watch)),
            });
            shown = json;
        }
        if !args.watch {
            return Ok(Exit::Done);
        }
        tokio::time::sleep(LEAST_PAUSE).await;
        let _ = tokio::time::timeout(REDRAW_EVERY, changes.next()).await;
    }
}

async fn look(args: &Args, client: &Client, observer: &mut Observer) -> Result<Picture, Failure> {
    match &args.job {
        Some(name) => single::look(client, &args.cluster.find(client, name).await?).await,
        None => overview::look(client, observer).await,
    }
}

/// Overwrites the screen in place, which does not flicker as clearing it does.
fn redraw(text: &str) {
    let (rows, columns) = Term::stdout().size();
    let lines = text.lines().take(usize::from(rows).saturating_sub(1));
    let fitted = lines.map(|line| {
        format!("{}\x1b[K\n", console::truncate_str(line, usize::from(columns) - 1, "…"))
    });
    output::result(&format!("\x1b[H{}\x1b[J", fitted.collect::<String>()));
}
