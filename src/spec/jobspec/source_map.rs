//! Finds where in a job file each block and setting is written, for diagnostics.

use std::iter::successors;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::spec_path::{Focus, Selector, SpecPath};
use super::{Diagnostic, Severity, SourceFile, Span};

/// Where a block or attribute is written. The tree is built after `dynamic` blocks are expanded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Location {
    pub name: String,
    pub label: Option<String>,
    /// An attribute's name, or a block's header.
    pub head: Span,
    /// An attribute's value. A block has none.
    pub value: Option<Span>,
    /// Whether something directly in this block could not be read.
    pub is_broken: bool,
    pub children: Vec<Location>,
}

impl Location {
    /// The child that a step of a path leads to.
    fn child(&self, (name, selector): &(String, Selector)) -> Option<&Self> {
        let mut named = self.children.iter().filter(|it| it.name == *name);
        match selector {
            Selector::Labelled(label) => named.rfind(|it| it.label.as_ref() == Some(label)),
            Selector::Nth(index) => {
                named.clone().nth(*index).or(named.find(|it| it.value.is_some()))
            }
        }
    }
}

/// Where each part of one job is written.
#[derive(Clone, Debug)]
pub struct SourceMap {
    file: Arc<SourceFile>,
    /// The job's [`Location`], encoded. A source may have thousands of jobs, and few get a diagnostic.
    packed: Arc<[u8]>,
    unpacked: OnceLock<Arc<Location>>,
}

impl SourceMap {
    pub(super) fn new(file: Arc<SourceFile>, root: &Location) -> Self {
        let packed = postcard::to_allocvec(root).unwrap_or_default().into();
        Self { file, packed, unpacked: OnceLock::new() }
    }

    /// The job's file, or its template.
    pub fn file(&self) -> Arc<SourceFile> {
        self.file.as_written(Span::default()).0
    }

    /// Makes a diagnostic at `path`, or at the nearest enclosing block that the file has.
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

    /// Adds a further mark to a diagnostic.
    pub fn mark(&self, diagnostic: Diagnostic, path: &SpecPath) -> Diagnostic {
        diagnostic.at(&self.file, self.span(path))
    }

    /// Whether the block at `path` was read only in part. Findings in such a block may only follow
    /// from that error.
    pub(super) fn is_broken(&self, path: &SpecPath) -> bool {
        let along = self.locations_along(path);
        along.iter().rfind(|it| it.value.is_none()).is_some_and(|block| block.is_broken)
    }

    /// Returns the location of the job, then that of each step, up to the first step that the file
    /// lacks.
    fn locations_along(&self, path: &SpecPath) -> Vec<&Location> {
        let unpack = || Arc::new(postcard::from_bytes(&self.packed).unwrap_or_default());
        let root = &**self.unpacked.get_or_init(unpack);
        let mut steps = path.steps.iter();
        successors(Some(root), |parent| parent.child(steps.next()?)).collect()
    }

    fn span(&self, path: &SpecPath) -> Span {
        let along = self.locations_along(path);
        let Location { head, value, .. } = *along[along.len() - 1];
        let Some(value) = value else { return head };
        let is_exact = along.len() > path.steps.len();
        let wanted = match (&path.focus, path.steps.last()) {
            (Focus::Text(text), _) => Some(text),
            (_, Some((key, _))) if !is_exact => Some(key),
            (Focus::Name, _) => return head,
            _ => None,
        };
        let written = self.file.text.get(value.range()).unwrap_or_default();
        let found = wanted.filter(|text| !text.is_empty()).and_then(|text| {
            let quoted = written.find(&format!("\"{text}\"")).map(|at| at + 1);
            let start = value.start + quoted.or_else(|| written.find(text))?;
            Some(Span::from(start..start + text.len()))
        });
        found.unwrap_or(head.through(value))
    }
}
