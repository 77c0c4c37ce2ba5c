//! `trueup render` prints a job file as Nomad's JSON.

use serde::Serialize;

use super::exit::{Exit, Failure};
use super::source_args::ValueArgs;
use super::{diagnostics, output};
use crate::model::Job;

/// Print a job file as Nomad's JSON, without validating it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup render web.nomad.hcl --var tag=1.4")]
pub struct Args {
    /// A job file
    file: String,

    /// Use this environment of trueup.hcl
    #[arg(long = "env", value_name = "NAME")]
    environment: Option<String>,

    #[command(flatten)]
    values: ValueArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Rendered {
    job: Job,
}

pub fn run(args: Args, _verbose: bool) -> Result<Exit, Failure> {
    let source = args.values.source_at(&args.file, args.environment.as_deref());
    let (job, warnings) = source.load_unvalidated().map_err(diagnostics::failure)?;
    diagnostics::print(&warnings);
    let json = serde_json::to_string_pretty(&Rendered { job });
    output::result(&escape_controls(&json.map_err(|error| Failure::new(Exit::Unexpected, error))?));
    output::result("\n");
    Ok(Exit::Done)
}

/// JSON lets through some characters that a terminal obeys. They occur only inside its strings.
fn escape_controls(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if c < '\x7f' || output::inert(c.encode_utf8(&mut [0; 4])).len() == c.len_utf8() {
            escaped.push(c);
        } else {
            escaped += &format!("\\u{:04x}", u32::from(c));
        }
    }
    // A CI runner obeys `##[` anywhere in a line.
    escaped.replace("##[", "#\\u0023[").replace("##vso[", "#\\u0023vso[")
}
