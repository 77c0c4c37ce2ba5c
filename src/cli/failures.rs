//! The sources of a run that have failed. Each is reported at once and stops no other, and the run
//! fails in the end.

use console::style;

use super::exit::{Exit, Failure};
use super::output::inert;
use super::{ci, output};

#[derive(Default)]
pub struct Failures {
    /// With only one source, its failure is the command's.
    pub has_several_sources: bool,
    /// Each source's name, and its exit code.
    pub list: Vec<(String, Exit)>,
}

impl Failures {
    /// Returns `None` if the source has failed and the run goes on.
    pub fn keep<T>(
        &mut self,
        source: &str,
        result: Result<T, impl Into<Failure>>,
    ) -> Result<Option<T>, Failure> {
        match result.map_err(Into::into) {
            Err(failure) if self.has_several_sources => {
                self.list.push((source.to_owned(), failure.exit));
                report(Failure { message: format!("{source}: {}", failure.message), ..failure });
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// `others` is the exit code for the sources that have not failed.
    pub fn exit(&self, others: Exit) -> Exit {
        self.list.iter().map(|it| it.1).fold(others, Ord::min)
    }

    pub fn finish(&self, others: Exit) -> Result<Exit, Failure> {
        if self.list.is_empty() {
            return Ok(others);
        }
        let names = Vec::from_iter(self.list.iter().map(|it| &*it.0)).join(", ");
        Err(Failure::new(
            self.exit(others),
            format!("{} failed: {names}", output::count(self.list.len(), "source")),
        ))
    }
}

pub fn report(failure: Failure) -> Exit {
    let lines: Vec<_> = failure.message.lines().map(inert).collect();
    output::note(&format!("{} {}", style("error:").red().bold().for_stderr(), lines.join("\n  ")));
    ci::annotate(&failure.message);
    if let Some(hint) = failure.hint {
        output::note(&format!("  hint: {}", inert(&hint)));
    }
    failure.exit
}
