//! The state of one file's evaluation: its definitions, its diagnostics and its budget of work.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::definitions::Definitions;
use super::error::{EvalError, Evaluated};
use super::taint::Taint;
use crate::spec::jobspec::functions::Host;
use crate::spec::jobspec::{Diagnostic, SourceFile, Span, limits};

pub struct Evaluator<'a> {
    pub file: &'a Arc<SourceFile>,
    pub taint: Taint,
    /// `None` where only constants are allowed: in defaults, var files and settings.
    pub(super) language: Option<(&'a Host<'a>, Definitions)>,
    pub(super) diagnostics: RefCell<Vec<Diagnostic>>,
    work_left: Cell<usize>,
    pub(super) depth: Cell<usize>,
    dynamic_blocks: Cell<usize>,
    /// The run-time names met so far, for the operation around them to warn of.
    pub(super) run_time_names: RefCell<Vec<Span>>,
}

impl<'a> Evaluator<'a> {
    pub fn for_constants(file: &'a Arc<SourceFile>) -> Self {
        Self {
            file,
            taint: Taint::default(),
            language: None,
            diagnostics: RefCell::default(),
            work_left: Cell::new(limits::WORK),
            depth: Cell::new(0),
            dynamic_blocks: Cell::new(0),
            run_time_names: RefCell::default(),
        }
    }

    /// Allows functions, variables and locals from here on.
    pub fn with_language(self, host: &'a Host<'a>, definitions: Definitions) -> Self {
        Self { language: Some((host, definitions)), ..self }
    }

    pub fn into_diagnostics(self) -> Vec<Diagnostic> {
        self.diagnostics.into_inner()
    }

    /// A loop meets the same fault many times; it is kept once. Warnings never crowd out errors.
    pub fn report(&self, diagnostic: Diagnostic) {
        let mut all = self.diagnostics.borrow_mut();
        let place = |it: &Diagnostic| it.marks.first().map(|mark| mark.span);
        let mut alike = all.iter().filter(|it| it.severity == diagnostic.severity);
        if alike.clone().count() < limits::DIAGNOSTICS
            && !alike.any(|it| place(it) == place(&diagnostic) && it.message == diagnostic.message)
        {
            all.push(diagnostic);
        }
    }

    /// The value, or `None` once the error is reported.
    pub fn or_report<T>(&self, result: Evaluated<T>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(EvalError::Invalid(it) | EvalError::Refused(it)) => self.report(*it),
            Err(EvalError::Reported) => {}
        }
        None
    }

    pub fn error(&self, span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(message).at(self.file, span)
    }

    pub fn warning(&self, span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic::warning(message).at(self.file, span)
    }

    pub(super) fn refusal(&self, span: Span, message: impl Into<String>) -> EvalError {
        EvalError::Refused(self.error(span, message).into())
    }

    /// Running out is reported here and once, since everything after it fails too.
    pub fn spend(&self, work: usize, span: Span) -> Evaluated<()> {
        let before = self.work_left.replace(self.work_left.get().saturating_sub(work));
        if before > work {
            return Ok(());
        }
        if before > 0 {
            self.report(self.error(span, "evaluating this file is past the limit on work"));
        }
        Err(EvalError::Reported)
    }

    pub fn count_dynamic_blocks(&self, count: usize, span: Span) -> Evaluated<()> {
        let limit = limits::DYNAMIC_BLOCKS;
        let before = self.dynamic_blocks.replace(self.dynamic_blocks.get() + count);
        match before {
            _ if before + count <= limit => Ok(()),
            _ if before > limit => Err(EvalError::Reported),
            _ => Err(self.refusal(span, format!("`dynamic` is past the limit of {limit} blocks"))),
        }
    }
}
