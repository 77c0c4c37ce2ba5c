//! Draws diagnostics, among them those of a source that has been loaded.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::exit::{Exit, Failure};
use super::output::{self, inert};
use crate::gitops::source::{LoadError, LoadedSource, SkipReason};
use crate::spec::jobspec::{Diagnostic, Mark};

/// Prints the warnings and errors of a source that has been loaded.
pub fn show(
    loaded: Result<LoadedSource, LoadError>,
    verbose: bool,
) -> Result<LoadedSource, Failure> {
    let desired = loaded.map_err(failure)?;
    for (path, reason) in
        desired.skipped.iter().filter(|(_, reason)| verbose && **reason != SkipReason::OtherEnding)
    {
        let folder =
            if desired.folder.is_empty() { String::new() } else { format!("{}/", desired.folder) };
        output::note(&inert(&format!("passed over {folder}{path}: {reason}")));
    }
    if let Some(tag) = desired.revision.tag.as_ref().filter(|_| desired.folder.is_empty()) {
        output::note(&format!("the highest tag in the range is {}", inert(tag)));
    }
    print(&desired.warnings);
    Ok(desired)
}

/// Prints the diagnostics of a failed load, and gives the failure that ends the command.
pub fn failure(error: LoadError) -> Failure {
    match error {
        LoadError::Unreachable(message) => Failure::new(Exit::Unreachable, inert(&message)),
        LoadError::Refused(message) => Failure::new(Exit::Refused, inert(&message)),
        LoadError::Invalid(diagnostics) => refuse(&diagnostics),
    }
}

/// Prints diagnostics that hold an error, and gives the failure that ends the command.
pub fn refuse(diagnostics: &[Diagnostic]) -> Failure {
    if let [only @ Diagnostic { marks, .. }] = diagnostics
        && marks.is_empty()
    {
        let hint = only.help.as_ref().map(|help| inert(help).into_owned());
        return Failure { hint, ..Failure::invalid(inert(&only.message)) };
    }
    print(diagnostics);
    let errors = diagnostics.iter().filter(|it| it.is_error()).count();
    Failure::invalid(format!("found {errors} error{}", if errors == 1 { "" } else { "s" }))
}

pub fn print(diagnostics: &[Diagnostic]) {
    let renderer =
        if console::colors_enabled_stderr() { Renderer::styled() } else { Renderer::plain() };
    for mut diagnostic in diagnostics.iter().cloned() {
        // A settings file may hold a password too.
        diagnostic.redact(&crate::model::Secrets::default(), &[]);
        output::note(&format!("{}\n", renderer.render(&[group(&diagnostic)])));
        super::ci::annotate_diagnostic(&diagnostic);
    }
}

fn group(diagnostic: &Diagnostic) -> Group<'_> {
    let level = if diagnostic.is_error() { Level::ERROR } else { Level::WARNING };
    let snippets = diagnostic.marks.iter().enumerate().map(|(index, mark)| {
        snippet(mark, if index == 0 { AnnotationKind::Primary } else { AnnotationKind::Context })
    });
    let help = diagnostic.help.as_ref().map(|help| Level::HELP.message(inert(help)));
    level.primary_title(inert(&diagnostic.message)).elements(snippets).elements(help)
}

/// Only the mark's first line is shown: a heredoc would bury the message.
fn snippet(
    Mark { file, span, label }: &Mark,
    kind: AnnotationKind,
) -> Snippet<'_, annotate_snippets::Annotation<'_>> {
    let line = file.line_around(span.start);
    let column = |offset: usize| {
        let offset = file.text.floor_char_boundary(offset.clamp(line.start, line.end));
        inert(&file.text[line.start..offset]).len()
    };
    let annotation = kind.span(column(span.start)..column(span.end));
    Snippet::source(inert(&file.text[line.range()]))
        .path(inert(&file.name))
        .line_start(file.line_of(line.start))
        .annotation(annotation.label(label.as_deref().map(inert)))
}
