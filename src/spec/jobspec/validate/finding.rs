//! A broken rule, with the path of the setting that breaks it.

use crate::spec::jobspec::{Diagnostic, Severity, SourceMap, SpecPath};

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub severity: Severity,
    pub path: SpecPath,
    pub message: String,
    /// A few words to show beside the marked text.
    pub label: Option<String>,
}

impl Finding {
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub(in crate::spec::jobspec) fn into_diagnostic(self, source_map: &SourceMap) -> Diagnostic {
        let diagnostic = source_map.diagnostic(self.severity, &self.path, self.message);
        self.label.into_iter().fold(diagnostic, Diagnostic::label)
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.path, self.message)?;
        self.label.iter().try_for_each(|label| write!(f, " ({label})"))
    }
}
