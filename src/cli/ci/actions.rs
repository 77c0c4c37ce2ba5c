//! Writes annotations and the step summary in GitHub Actions. Elsewhere these functions do nothing.

use std::io::Write;
use std::path::Path;

use crate::cli::output::{self, inert};
use crate::spec::jobspec::{Diagnostic, Mark};

/// GitHub drops a step's summary that is any longer.
const SUMMARY_BYTES: usize = 1 << 20;

fn is_running() -> bool {
    std::env::var_os("GITHUB_ACTIONS").is_some_and(|it| it == "true")
}

/// Annotates the run with an error that belongs to no line of a file.
pub fn annotate(message: &str) {
    if is_running() {
        output::note(&format!("::error title=trueup::{}", as_data(message)));
    }
}

pub fn annotate_diagnostic(diagnostic: &Diagnostic) {
    if !is_running() {
        return;
    }
    let level = if diagnostic.is_error() { "error" } else { "warning" };
    let place = diagnostic.marks.first().map(|Mark { file, span, .. }| {
        let name = as_data(&in_workspace(&file.name)).replace(':', "%3A").replace(',', "%2C");
        format!("file={name},line={},", file.line_of(span.start))
    });
    let label = diagnostic.marks.first().and_then(|mark| mark.label.as_ref());
    let words = [Some(&diagnostic.message), label, diagnostic.help.as_ref()].into_iter().flatten();
    let message = as_data(&Vec::from_iter(words.map(String::as_str)).join("\n"));
    output::note(&format!("::{level} {}title=trueup::{message}", place.unwrap_or_default()));
}

/// Escapes text as the message of a workflow command.
fn as_data(text: &str) -> String {
    Vec::from_iter(text.lines().map(|line| inert(line).replace('%', "%25"))).join("%0A")
}

/// GitHub wants the path from the repository's root, wherever the step runs.
fn in_workspace(name: &str) -> String {
    let relative = || {
        let root = Path::new(&std::env::var_os("GITHUB_WORKSPACE")?).canonicalize().ok()?;
        Some(Path::new(name).canonicalize().ok()?.strip_prefix(root).ok()?.to_str()?.to_owned())
    };
    relative().unwrap_or_else(|| name.to_owned())
}

/// Adds to the step's summary. `markdown` is told how many bytes it may take.
pub fn summarize(markdown: impl FnOnce(usize) -> String) {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|it| !it.is_empty()) else {
        return;
    };
    let written =
        std::fs::File::options().append(true).create(true).open(path).and_then(|mut file| {
            let room = SUMMARY_BYTES.saturating_sub(file.metadata()?.len() as usize + 1);
            match Some(markdown(room)).filter(|text| text.len() <= room) {
                Some(text) => writeln!(file, "{text}"),
                None => Err(std::io::Error::other("it is full")),
            }
        });
    if let Err(error) = written {
        output::warn(&format!("cannot add to the step summary: {error}"));
    }
}
