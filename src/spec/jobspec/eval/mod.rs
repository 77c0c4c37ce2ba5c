//! Evaluating expressions as Nomad does, within the limits.

mod call;
mod names;
mod operators;
mod types;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

pub use names::Definitions;
pub use types::{AnyType, type_of_expr};

use super::functions::Host;
use super::secrecy::Taint;
use super::syntax::{Expr, ExprKind, For, Loop, Part, Step};
use super::value::{Entries, SequenceKind, Value};
use super::{Diagnostic, SourceFile, Span, limits};

#[derive(Debug)]
pub enum EvalError {
    /// `try` and `can` catch it.
    Invalid(Box<Diagnostic>),
    /// Past a limit, or out of bounds: nothing catches it.
    Refused(Box<Diagnostic>),
    /// It follows from a fault that has been reported already.
    Reported,
}

pub type Evaluated<T = Value> = Result<T, EvalError>;

impl From<Diagnostic> for EvalError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Invalid(diagnostic.into())
    }
}

/// The names that enclosing `for` expressions and `dynamic` blocks define.
#[derive(Clone, Default)]
pub struct Scope(Option<Rc<(String, Value, Scope)>>);

impl Scope {
    pub fn with(&self, name: &str, value: Value) -> Self {
        Self(Some(Rc::new((name.to_owned(), value, self.clone()))))
    }

    fn get(&self, wanted: &str) -> Option<&Value> {
        let (name, value, outer) = self.0.as_deref()?;
        if name == wanted { Some(value) } else { outer.get(wanted) }
    }
}

pub struct Evaluator<'a> {
    pub file: &'a Arc<SourceFile>,
    pub taint: Taint,
    /// `None` where only constants are allowed: in defaults, var files and settings.
    language: Option<(&'a Host<'a>, Definitions)>,
    diagnostics: RefCell<Vec<Diagnostic>>,
    work_left: Cell<usize>,
    depth: Cell<usize>,
    dynamic_blocks: Cell<usize>,
    /// The run-time names met so far, for the operation around them to warn of.
    run_time_names: RefCell<Vec<Span>>,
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

    fn refusal(&self, span: Span, message: impl Into<String>) -> EvalError {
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

    pub fn eval(&self, expr: &Expr, scope: &Scope) -> Evaluated {
        self.spend(limits::STEP, expr.span)?;
        if self.depth.get() >= limits::EVALUATION_DEPTH {
            let limit = limits::EVALUATION_DEPTH;
            let message = format!("expressions and locals nest past the limit of {limit} levels");
            return Err(self.refusal(expr.span, message));
        }
        self.depth.set(self.depth.get() + 1);
        let value = self.eval_unchecked(expr, scope);
        self.depth.set(self.depth.get() - 1);
        let value = value?;
        self.check_size(value.bytes(), expr.span)?;
        if value.depth() > limits::VALUE_DEPTH {
            let message = format!("this value nests past the limit of {}", limits::VALUE_DEPTH);
            return Err(self.refusal(expr.span, message));
        }
        Ok(value)
    }

    /// Evaluates, then converts; a failed conversion is an error at the expression.
    pub fn eval_as<T>(
        &self,
        expr: &Expr,
        scope: &Scope,
        convert: impl FnOnce(&Value) -> Result<T, String>,
    ) -> Evaluated<T> {
        let value = self.eval(expr, scope)?;
        self.spend(value.bytes(), expr.span)?;
        convert(&value).map_err(|message| self.error(expr.span, message).into())
    }

    fn check_size(&self, bytes: usize, span: Span) -> Evaluated<()> {
        super::functions::check_size(bytes).map_err(|error| self.refusal(span, error.message))
    }

    fn eval_unchecked(&self, expr: &Expr, scope: &Scope) -> Evaluated {
        match &expr.kind {
            ExprKind::Literal(value) => Ok(value.clone()),
            ExprKind::Parenthesis(inner) => self.eval(inner, scope),
            ExprKind::Template(parts) => {
                let mut text = String::new();
                self.write_parts(parts, scope, expr.span, &mut text)?;
                Ok(text.into())
            }
            ExprKind::Tuple(items) => {
                let items = items.iter().map(|item| self.eval(item, scope));
                Ok(Value::tuple(items.collect::<Evaluated<Vec<_>>>()?))
            }
            ExprKind::Object(entries) => self.object(entries, scope),
            ExprKind::Reference(reference) => self.reference(reference, expr.span, scope),
            ExprKind::Traversal(start, steps) => self.walk(self.eval(start, scope)?, steps, scope),
            ExprKind::Call(call) => self.call(call, expr.span, scope),
            ExprKind::Unary(operator, operand) => self.unary(*operator, operand, scope),
            ExprKind::Binary(operator, operands) => self.binary(*operator, operands, scope),
            ExprKind::Conditional(parts) => self.conditional(parts, expr.span, scope),
            ExprKind::For(comprehension) => self.comprehension(comprehension, scope),
        }
    }

    fn object(&self, written: &[(Expr, Expr)], scope: &Scope) -> Evaluated {
        let mut entries = Entries::new();
        for (key, value) in written {
            let name = self.eval_as(key, scope, Value::to_text)?;
            if entries.insert(name.clone(), self.eval(value, scope)?).is_some() {
                self.report(self.warning(key.span, format!("`{name}` overrides an earlier key")));
            }
        }
        Ok(Value::object(entries))
    }

    fn write_parts(
        &self,
        parts: &[Part],
        scope: &Scope,
        span: Span,
        out: &mut String,
    ) -> Evaluated<()> {
        for part in parts {
            match part {
                Part::Text(text) => {
                    self.spend(text.len(), span)?;
                    out.push_str(text);
                }
                Part::Interpolation(expr) => {
                    out.push_str(&self.eval_as(expr, scope, Value::to_text)?)
                }
                Part::If(test, then, otherwise) => {
                    let taken =
                        if self.eval_as(test, scope, Value::to_bool)? { then } else { otherwise };
                    self.write_parts(taken, scope, span, out)?;
                }
                Part::For(over, body) => {
                    self.each(over, scope, |scope| self.write_parts(body, scope, span, out))?;
                }
            }
            self.check_size(out.len(), span)?;
        }
        Ok(())
    }

    fn each(
        &self,
        over: &Loop,
        scope: &Scope,
        mut body: impl FnMut(&Scope) -> Evaluated<()>,
    ) -> Evaluated<()> {
        let span = over.collection.span;
        let pairs = self.eval(&over.collection, scope)?.pairs();
        let pairs = pairs.map_err(|message| self.error(span, message))?;
        self.spend(pairs.len() * limits::STEP, span)?;
        for (key, value) in pairs {
            let scope = scope.with(&over.value_name, value);
            body(&over.key_name.as_ref().map_or(scope.clone(), |name| scope.with(name, key)))?;
        }
        Ok(())
    }

    fn comprehension(&self, it: &For, scope: &Scope) -> Evaluated {
        let mut items = Vec::new();
        let mut groups = BTreeMap::<Arc<str>, Vec<Value>>::new();
        self.each(&it.over, scope, |scope| {
            if let Some(condition) = &it.condition
                && !self.eval_as(condition, scope, Value::to_bool)?
            {
                return Ok(());
            }
            let Some(key) = &it.key else {
                items.push(self.eval(&it.value, scope)?);
                return Ok(());
            };
            let group = groups.entry(self.eval_as(key, scope, Value::to_text)?).or_default();
            if !group.is_empty() && !it.groups {
                let error = self.error(key.span, "two elements give the same key");
                return Err(error
                    .help("to collect them in a list, put `...` after the value")
                    .into());
            }
            group.push(self.eval(&it.value, scope)?);
            Ok(())
        })?;
        let entry = |(key, mut values): (_, Vec<_>)| {
            (key, if it.groups { Value::tuple(values) } else { values.remove(0) })
        };
        Ok(if it.key.is_some() {
            Value::object(groups.into_iter().map(entry))
        } else {
            Value::tuple(items)
        })
    }

    fn walk(&self, start: Value, steps: &[Step], scope: &Scope) -> Evaluated {
        steps.iter().try_fold(start, |value, step| match step {
            Step::Key(key) => self.index(&value, key, scope),
            Step::Splat(steps) => {
                let (kind, items) = match &value {
                    Value::Null => (SequenceKind::Tuple, &[][..]),
                    Value::Sequence(SequenceKind::Tuple, it) => {
                        (SequenceKind::Tuple, &it.items[..])
                    }
                    Value::Sequence(_, it) => (SequenceKind::List, &it.items[..]),
                    single => (SequenceKind::Tuple, std::slice::from_ref(single)),
                };
                self.spend(items.len() * limits::STEP, Span::default())?;
                let items = items.iter().map(|item| self.walk(item.clone(), steps, scope));
                Ok(Value::sequence(kind, items.collect::<Evaluated<Vec<_>>>()?))
            }
        })
    }

    fn index(&self, collection: &Value, key: &Expr, scope: &Scope) -> Evaluated {
        let found = match collection {
            Value::Mapping(_, it) => {
                let name = self.eval_as(key, scope, Value::to_text)?;
                it.items.get(&name).ok_or_else(|| {
                    let nearby = it.items.keys().take(200).map(|key| &**key);
                    self.error(key.span, format!("there is no key `{name}`")).suggest(&name, nearby)
                })
            }
            Value::Sequence(SequenceKind::Tuple | SequenceKind::List, it) => {
                let index = self.eval_as(key, scope, Value::to_number)?;
                index.whole::<usize>().and_then(|index| it.items.get(index)).ok_or_else(|| {
                    let length = it.items.len();
                    self.error(key.span, format!("a list of {length} has no index {index}"))
                })
            }
            other => Err(self.error(key.span, format!("{} has no keys", other.describe()))),
        };
        Ok(found?.clone())
    }
}
