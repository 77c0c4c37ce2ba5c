//! A syntax error, and the diagnostic that it becomes.

use std::sync::Arc;

use crate::spec::jobspec::{Diagnostic, SourceFile, Span};

/// A syntax error, before it is tied to a file.
#[derive(Debug)]
pub struct SyntaxError {
    pub span: Span,
    pub message: String,
    pub help: Option<&'static str>,
}

impl SyntaxError {
    pub fn new(span: impl Into<Span>, message: impl Into<String>) -> Self {
        Self { span: span.into(), message: message.into(), help: None }
    }

    pub fn help(self, help: &'static str) -> Self {
        Self { help: Some(help), ..self }
    }

    pub fn into_diagnostic(self, file: &Arc<SourceFile>) -> Diagnostic {
        let help = self.help.map(str::to_owned);
        Diagnostic { help, ..Diagnostic::error(self.message).at(file, self.span) }
    }
}
