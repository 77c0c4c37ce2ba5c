//! Finds where in a job file each block and setting is written, for diagnostics.

use std::iter::successors;
use std::sync::Arc;

use super::spec_path::{Focus, Selector, SpecPath};
use super::{Diagnostic, Severity, SourceFile, Span};

/// Where a block or attribute is written. The tree is built after `dynamic` blocks are expanded.
#[derive(Clone, Debug, Default)]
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

/// Where each part of one job is written.
#[derive(Clone, Debug)]
pub struct SourceMap {
    file: Arc<SourceFile>,
    packed: Arc<Packed>,
}

/// A tree of locations in a third of its memory, because a source may have thousands of jobs.
#[derive(Debug, Default)]
struct Packed {
    /// Each is followed by all that it contains.
    nodes: Vec<Node>,
    /// Their names and labels.
    words: String,
}

/// A [`Location`]. The limit on a file's size lets each offset fit.
#[derive(Debug)]
struct Node {
    /// Where in `words` its name starts, where that ends, and where its label ends.
    words: [u32; 3],
    has_label: bool,
    is_broken: bool,
    is_attribute: bool,
    head: [u32; 2],
    value: [u32; 2],
    /// The position of the next node that it does not contain.
    end: u32,
}

fn span_of([start, end]: [u32; 2]) -> Span {
    Span { start: start as usize, end: end as usize }
}

impl Packed {
    fn add(&mut self, location: &Location) {
        let offsets = |span: Span| [span.start as u32, span.end as u32];
        let words = ["", &location.name, location.label.as_deref().unwrap_or_default()].map(|it| {
            self.words.push_str(it);
            self.words.len() as u32
        });
        let nth = self.nodes.len();
        self.nodes.push(Node {
            words,
            has_label: location.label.is_some(),
            is_broken: location.is_broken,
            is_attribute: location.value.is_some(),
            head: offsets(location.head),
            value: offsets(location.value.unwrap_or_default()),
            end: 0,
        });
        location.children.iter().for_each(|child| self.add(child));
        self.nodes[nth].end = self.nodes.len() as u32;
    }

    /// The position of the child that a step of a path leads to.
    fn child(&self, parent: usize, (name, selector): &(String, Selector)) -> Option<usize> {
        let inside = |nth: usize| Some(nth).filter(|_| nth < self.nodes[parent].end as usize);
        let children = successors(inside(parent + 1), |nth| inside(self.nodes[*nth].end as usize));
        let word = |nth: usize, part: usize| {
            let ends = self.nodes[nth].words;
            &self.words[ends[part] as usize..ends[part + 1] as usize]
        };
        let mut named = children.filter(|nth| word(*nth, 0) == name);
        match selector {
            Selector::Labelled(label) => {
                named.filter(|nth| self.nodes[*nth].has_label && word(*nth, 1) == label).last()
            }
            Selector::Nth(index) => {
                named.clone().nth(*index).or(named.find(|nth| self.nodes[*nth].is_attribute))
            }
        }
    }
}

impl SourceMap {
    pub(super) fn new(file: Arc<SourceFile>, root: &Location) -> Self {
        let mut packed = Packed::default();
        packed.add(root);
        packed.nodes.shrink_to_fit();
        packed.words.shrink_to_fit();
        Self { file, packed: packed.into() }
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
        along.iter().rfind(|node| !node.is_attribute).is_some_and(|block| block.is_broken)
    }

    /// Returns the location of the job, then that of each step, up to the first step that the file
    /// lacks.
    fn locations_along(&self, path: &SpecPath) -> Vec<&Node> {
        let mut steps = path.steps.iter();
        let along = successors(Some(0), |parent| self.packed.child(*parent, steps.next()?));
        along.map(|nth| &self.packed.nodes[nth]).collect()
    }

    fn span(&self, path: &SpecPath) -> Span {
        let along = self.locations_along(path);
        let node = along[along.len() - 1];
        let (head, value) = (span_of(node.head), span_of(node.value));
        if !node.is_attribute {
            return head;
        }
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
