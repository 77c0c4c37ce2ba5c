//! `trueup set` changes a job's values in the source's files.

use super::exit::{Exit, Failure};
use super::output::{self, inert};
use super::{diagnostics, source_args};
use crate::gitops::set::{Assignment, Change, Outcome, Request, Value};
use crate::model::short_id;

/// Change a job's values where they are written
///
/// Nothing else in the files changes. If other jobs or environments share a value, this job gets one of its
/// own in trueup.hcl. It deploys nothing.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trueup set web tag=1.5.0 --env staging --push")]
pub struct Args {
    /// The job's ID, or namespace/ID
    job: String,

    /// A variable of the job and its new value; with --from, only its name
    #[arg(value_name = "NAME=VALUE", required = true)]
    values: Vec<String>,

    /// Change it only in this environment of trueup.hcl
    #[arg(long = "env", value_name = "NAME")]
    environment: Option<String>,

    /// Take each value that is only named from this environment
    #[arg(long, value_name = "NAME", requires = "environment")]
    from: Option<String>,

    /// Commit the change, and nothing else
    #[arg(long)]
    commit: bool,

    /// Commit the change on the remote's newest commit, and push it
    #[arg(long)]
    push: bool,

    /// The branch to push to [default: the one that is checked out]
    #[arg(long, value_name = "NAME", requires = "push")]
    branch: Option<String>,

    /// The source's folder
    #[arg(long, value_name = "SOURCE", default_value = ".")]
    source: String,
}

impl Args {
    fn request(&self) -> Result<Request, Failure> {
        let mut assignments = Vec::<Assignment>::new();
        for word in &self.values {
            let (name, value) = match (word.split_once('='), &self.from) {
                (Some((name, text)), _) => (name, Value::Text(text.to_owned())),
                (None, Some(from)) => (&**word, Value::From(from.clone())),
                (None, None) => {
                    let failure = Failure::invalid(format!("`{word}` has no value"));
                    return Err(failure
                        .hint("write NAME=VALUE, or take it from an environment with --from"));
                }
            };
            if assignments.iter().any(|it| it.name == name) {
                return Err(Failure::invalid(format!("`{name}` is given twice")));
            }
            assignments.push(Assignment { name: name.to_owned(), value });
        }
        if self.from.is_some() && assignments.iter().all(|it| matches!(it.value, Value::Text(_))) {
            let failure = Failure::invalid("--from has no effect, because every value is given");
            return Err(
                failure.hint("write only the name of a variable to take its value from there")
            );
        }
        Ok(Request { job: self.job.clone(), environment: self.environment.clone(), assignments })
    }
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let (request, source) = (args.request()?, source_args::source_at(&args.source));
    let outcome = match (args.push, args.commit) {
        (true, _) => {
            request.push(&source, args.branch.as_deref(), |why| output::progress(&inert(why))).await
        }
        (false, true) => request.commit(&source).await,
        (false, false) => request.in_working_tree(&source),
    };
    let Outcome { changes, warnings, commit, pushed_to, also_pushed } =
        outcome.map_err(diagnostics::failure)?;
    warnings.iter().for_each(|it| output::warn(it));
    let say = |line: String| output::result(&format!("{}\n", inert(&line)));
    for change @ Change { name, old, new, place, not_in } in &changes {
        say(match old {
            _ if !change.is_made() => format!("{place}: {name} is {new} already"),
            Some(old) => format!("{place}: {name} is now {new}, and was {old}"),
            None => format!("{place}: {name} is now {new}"),
        });
        not_in
            .iter()
            .for_each(|it| say(format!("{it} keeps its own {name}; --env {it} changes that")));
    }
    if also_pushed > 0 {
        say(format!(
            "Pushed {} of yours that the remote lacked.",
            output::count(also_pushed, "commit")
        ));
    }
    match (commit.map(|it| it.to_string()), pushed_to) {
        (Some(commit), Some(branch)) => say(format!("Pushed {} to {branch}.", short_id(&commit))),
        (Some(commit), None) => say(format!("Committed {}.", short_id(&commit))),
        (None, Some(branch)) => {
            say(format!("The remote's {branch} has the value, and no new commit was needed."))
        }
        (None, None) if args.commit => say("Nothing was committed.".to_owned()),
        (None, None) => {}
    }
    Ok(Exit::Done)
}
