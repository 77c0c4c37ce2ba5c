//! `trueup render` prints jobs as Nomad's JSON.

use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use super::exit::{Exit, Failure};
use super::failures::Failures;
use super::prepare::{self, Sources};
use super::source_args::{JobArgs, ValueArgs};
use super::{diagnostics, output};
use crate::model::Job;
use crate::spec::jobspec::JobVariable;

/// Print jobs in Nomad's JSON format
///
/// Each job is printed as one JSON document. If the source is a single file, its job is not
/// validated. With -v, the command also says where the value of each variable came from.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  trueup render web.nomad.hcl --var tag=1.4\n  trueup render --env prod --job web -v"
)]
pub struct Args {
    /// The source to read, which is a job file, a folder or a git URL
    #[arg(default_value = ".")]
    source: String,

    /// Use this environment of trueup.hcl
    #[arg(long = "env", value_name = "NAME")]
    environment: Option<String>,

    #[command(flatten)]
    jobs: JobArgs,

    #[command(flatten)]
    values: ValueArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Rendered {
    job: Job,
}

pub fn run(args: Args, verbose: bool) -> Result<Exit, Failure> {
    let source =
        args.jobs.narrow(args.values.source_at(&args.source, args.environment.as_deref()))?;
    let (jobs, failures) = if Path::new(&args.source).is_file() {
        let (jobs, warnings) = source.load_unvalidated().map_err(diagnostics::failure)?;
        diagnostics::print(&warnings);
        (Vec::from_iter(jobs.into_iter().map(Arc::new)), Failures::default())
    } else {
        let Sources { loaded, failures, .. } = Sources::of(source.load_all(), false)?;
        (loaded.iter().flat_map(|it| it.jobs.to_vec()).collect(), failures)
    };
    if failures.list.is_empty() {
        if jobs.is_empty() {
            return Err(Failure::invalid(format!("{} has no job files", args.source)));
        }
        prepare::refuse_unmatched(
            &source.only_jobs.unmatched(&Vec::from_iter(jobs.iter().map(|it| it.job.key()))),
        )?;
    }
    for it in jobs.into_iter().filter(|it| source.only_jobs.selects(&it.job.key())) {
        for JobVariable { name, origin, .. } in it.variables.iter().filter(|_| verbose) {
            output::note(&output::inert(&format!(
                "{}: {name} is from {}",
                it.job.key(),
                origin.as_deref().unwrap_or("its default")
            )));
        }
        let json = serde_json::to_string_pretty(&Rendered { job: Job::clone(&it.job) });
        output::result(&escape_controls(
            &json.map_err(|error| Failure::new(Exit::Unexpected, error))?,
        ));
        output::result("\n");
    }
    failures.finish(Exit::Done)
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
