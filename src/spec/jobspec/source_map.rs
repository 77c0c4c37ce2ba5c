//! Naming a place in a job in the job file's own words, and finding it in the text.

use std::sync::Arc;

use super::spec_path::{Focus, SpecPath, Which};
use super::{Diagnostic, Severity, SourceFile, Span};

/// A block or attribute as it was read, after `dynamic` expansion.
#[derive(Clone, Debug, Default)]
pub(super) struct Place {
    pub name: String,
    pub label: Option<String>,
    /// An attribute's name, or a block's header.
    pub head: Span,
    /// `None` for a block.
    pub value: Option<Span>,
    /// Something directly in this block could not be read.
    pub is_broken: bool,
    pub children: Vec<Place>,
}

/// Where each part of one job is written.
#[derive(Clone, Debug)]
pub struct Places {
    pub(super) file: Arc<SourceFile>,
    pub(super) root: Arc<Place>,
}

impl Places {
    /// A diagnostic at `path`, or at the nearest place around it that the file has.
    pub fn diagnostic(
        &self,
        severity: Severity,
        path: &SpecPath,
        message: impl Into<String>,
    ) -> Diagnostic {
        Diagnostic::new(severity, message).at(&self.file, self.span(path))
    }

    pub fn error(&self, path: &SpecPath, message: impl Into<String>) -> Diagnostic {
        self.diagnostic(Severity::Error, path, message)
    }

    pub fn warning(&self, path: &SpecPath, message: impl Into<String>) -> Diagnostic {
        self.diagnostic(Severity::Warning, path, message)
    }

    /// Adds a second place to a diagnostic.
    pub fn mark(&self, diagnostic: Diagnostic, path: &SpecPath) -> Diagnostic {
        diagnostic.at(&self.file, self.span(path))
    }

    /// Whether the block at `path` was read only in part, so that faults in it may be echoes.
    pub(super) fn is_broken(&self, path: &SpecPath) -> bool {
        let trail = self.trail(path);
        trail.iter().rfind(|place| place.value.is_none()).is_some_and(|block| block.is_broken)
    }

    /// The job, then the place of each step for as long as the file has one.
    fn trail(&self, path: &SpecPath) -> Vec<&Place> {
        let mut trail = vec![&*self.root];
        for (name, which) in &path.steps {
            let mut named = trail[trail.len() - 1].children.iter().filter(|it| it.name == *name);
            let found = match which {
                Which::Labelled(label) => named.rfind(|it| it.label.as_ref() == Some(label)),
                Which::Nth(index) => {
                    named.clone().nth(*index).or(named.find(|it| it.value.is_some()))
                }
            };
            let Some(found) = found else { break };
            trail.push(found);
        }
        trail
    }

    fn span(&self, path: &SpecPath) -> Span {
        let trail = self.trail(path);
        let place = trail[trail.len() - 1];
        let Some(value) = place.value else { return place.head };
        let is_exact = trail.len() > path.steps.len();
        let wanted = match (&path.focus, path.steps.last()) {
            (Focus::Text(text), _) => Some(text),
            (_, Some((key, _))) if !is_exact => Some(key),
            (Focus::Name, _) => return place.head,
            _ => None,
        };
        let written = self.file.text.get(value.range()).unwrap_or_default();
        let found = wanted.filter(|text| !text.is_empty()).and_then(|text| {
            let quoted = written.find(&format!("\"{text}\"")).map(|at| at + 1);
            let start = value.start + quoted.or_else(|| written.find(text))?;
            Some(Span::from(start..start + text.len()))
        });
        found.unwrap_or(place.head.through(value))
    }
}
