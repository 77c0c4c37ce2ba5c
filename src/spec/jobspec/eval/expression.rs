//! Walks an expression's tree, and evaluates strings, collections, loops and indexes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::error::EvalResult;
use super::evaluator::Evaluator;
use super::scope::Scope;
use crate::spec::jobspec::syntax::{Expr, ExprKind, For, Loop, Step, TemplatePart};
use crate::spec::jobspec::value::{Entries, SequenceKind, Value};
use crate::spec::jobspec::{Span, functions, limits};

#[derive(Default)]
pub struct TemplateOutput {
    pub text: String,
    /// Where each piece of the text starts, and what it comes from. Only a template file asks for them.
    pub pieces: Option<Vec<(usize, Span)>>,
}

impl TemplateOutput {
    fn push(&mut self, text: &str, written: Span) {
        if let Some(pieces) = self.pieces.as_mut().filter(|_| !text.is_empty()) {
            pieces.push((self.text.len(), written));
        }
        self.text.push_str(text);
    }
}

impl Evaluator<'_> {
    pub fn eval(&self, expr: &Expr, scope: &Scope) -> EvalResult {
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

    /// Evaluates an expression and converts its value. A failed conversion is an error at the
    /// expression.
    pub fn eval_as<T>(
        &self,
        expr: &Expr,
        scope: &Scope,
        convert: impl FnOnce(&Value) -> Result<T, String>,
    ) -> EvalResult<T> {
        let value = self.eval(expr, scope)?;
        self.spend(value.bytes(), expr.span)?;
        convert(&value).map_err(|message| self.error(expr.span, message).into())
    }

    fn check_size(&self, bytes: usize, span: Span) -> EvalResult<()> {
        functions::check_size(bytes).map_err(|error| self.refusal(span, error.message))
    }

    fn eval_unchecked(&self, expr: &Expr, scope: &Scope) -> EvalResult {
        match &expr.kind {
            ExprKind::Literal(value) => Ok(value.clone()),
            ExprKind::Parenthesis(inner) => self.eval(inner, scope),
            ExprKind::Template(parts) => {
                let mut out = TemplateOutput::default();
                self.write_parts(parts, scope, expr.span, &mut out)?;
                Ok(out.text.into())
            }
            ExprKind::Tuple(items) => {
                let items = items.iter().map(|item| self.eval(item, scope));
                Ok(Value::tuple(items.collect::<EvalResult<Vec<_>>>()?))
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

    fn object(&self, written: &[(Expr, Expr)], scope: &Scope) -> EvalResult {
        let mut entries = Entries::new();
        for (key, value) in written {
            let name = self.eval_as(key, scope, Value::to_text)?;
            if entries.insert(name.clone(), self.eval(value, scope)?).is_some() {
                self.report(self.warning(key.span, format!("`{name}` overrides an earlier key")));
            }
        }
        Ok(Value::object(entries))
    }

    pub fn write_parts(
        &self,
        parts: &[TemplatePart],
        scope: &Scope,
        span: Span,
        out: &mut TemplateOutput,
    ) -> EvalResult<()> {
        for part in parts {
            match part {
                TemplatePart::Text(text, written) => {
                    self.spend(text.len(), span)?;
                    out.push(text, *written);
                }
                TemplatePart::Interpolation(expr) => {
                    out.push(&self.eval_as(expr, scope, Value::to_text)?, expr.span)
                }
                TemplatePart::If(test, then, otherwise) => {
                    let taken =
                        if self.eval_as(test, scope, Value::to_bool)? { then } else { otherwise };
                    self.write_parts(taken, scope, span, out)?;
                }
                TemplatePart::For(over, body) => {
                    self.each(over, scope, |scope| self.write_parts(body, scope, span, out))?;
                }
            }
            self.check_size(out.text.len(), span)?;
        }
        Ok(())
    }

    fn each(
        &self,
        over: &Loop,
        scope: &Scope,
        mut body: impl FnMut(&Scope) -> EvalResult<()>,
    ) -> EvalResult<()> {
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

    fn comprehension(&self, it: &For, scope: &Scope) -> EvalResult {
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

    fn walk(&self, start: Value, steps: &[Step], scope: &Scope) -> EvalResult {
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
                Ok(Value::sequence(kind, items.collect::<EvalResult<Vec<_>>>()?))
            }
        })
    }

    pub(super) fn index(&self, collection: &Value, key: &Expr, scope: &Scope) -> EvalResult {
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
