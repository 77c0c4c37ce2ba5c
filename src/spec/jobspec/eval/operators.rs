//! Evaluates arithmetic, comparison, logic and `? :`.

use bigdecimal::{BigDecimal, Zero};

use super::error::EvalResult;
use super::evaluator::Evaluator;
use super::scope::Scope;
use crate::spec::jobspec::Span;
use crate::spec::jobspec::syntax::{BinaryOperator, Expr, UnaryOperator};
use crate::spec::jobspec::value::{Number, Type, Value, unify};

/// Each step rounds, as it does in Nomad.
fn remainder(a: &BigDecimal, b: &BigDecimal) -> Result<Number, String> {
    let times = Number::quotient(a, b)?.decimal().with_scale(0);
    Number::rounded(a - Number::rounded(b * times)?.exact())
}

impl Evaluator<'_> {
    pub(super) fn unary(
        &self,
        operator: UnaryOperator,
        operand: &Expr,
        scope: &Scope,
    ) -> EvalResult {
        self.eval_as(operand, scope, |value| match operator {
            UnaryOperator::Not => Ok(Value::Bool(!value.to_bool()?)),
            UnaryOperator::Neg => Ok(Number::new(-value.to_number()?.decimal())?.into()),
        })
    }

    pub(super) fn binary(
        &self,
        operator: BinaryOperator,
        operands: &[Expr; 2],
        scope: &Scope,
    ) -> EvalResult {
        use BinaryOperator::*;
        let [left, right] = operands;
        let numbers = || self.both(operands, scope, Value::to_number);
        let order = || numbers().map(|(a, b)| a.cmp(&b));
        let truth = match operator {
            // Nomad evaluates both sides, whatever the first gives.
            And => self.both(operands, scope, Value::to_bool).map(|(a, b)| a && b),
            Or => self.both(operands, scope, Value::to_bool).map(|(a, b)| a || b),
            Eq | NotEq => self
                .both(operands, scope, |value| Ok(value.clone()))
                .map(|(a, b)| (a == b) == (operator == Eq)),
            Less => order().map(|it| it.is_lt()),
            LessEq => order().map(|it| it.is_le()),
            Greater => order().map(|it| it.is_gt()),
            GreaterEq => order().map(|it| it.is_ge()),
            Plus | Minus | Mul | Div | Mod => {
                let (a, b) = numbers()?;
                let inputs = [a.clone().into(), b.clone().into()];
                let (a, b) = (a.exact(), b.exact());
                let result = match operator {
                    Plus => Number::rounded(a + b),
                    Minus => Number::rounded(a - b),
                    Mul => Number::rounded(a * b),
                    _ if b.is_zero() => Err("division by zero".into()),
                    Div => Number::quotient(&a, &b),
                    _ => remainder(&a, &b),
                };
                let span = left.span.through(right.span);
                let value = result.map_err(|message| self.error(span, message))?.into();
                self.taint.propagate(&inputs, &value);
                return Ok(value);
            }
        };
        truth.map(Value::Bool)
    }

    fn both<T>(
        &self,
        [left, right]: &[Expr; 2],
        scope: &Scope,
        convert: fn(&Value) -> Result<T, String>,
    ) -> EvalResult<(T, T)> {
        self.warn_of_run_time_names("the operator", || {
            Ok((self.eval_as(left, scope, convert)?, self.eval_as(right, scope, convert)?))
        })
    }

    /// The branch that is not taken still affects the result's type, unless it fails.
    pub(super) fn conditional(
        &self,
        [test, yes, no]: &[Expr; 3],
        span: Span,
        scope: &Scope,
    ) -> EvalResult {
        let holds = self.eval_as(test, scope, Value::to_bool)?;
        let (taken, other) = if holds { (yes, no) } else { (no, yes) };
        let value = self.eval(taken, scope)?;

        let reported = self.diagnostics.borrow().len();
        let other = self.eval(other, scope);
        let mut diagnostics = self.diagnostics.borrow_mut();
        let new = diagnostics.split_off(reported);
        diagnostics.extend(new.into_iter().filter(|it| it.is_error()));
        drop(diagnostics);

        let Ok(other) = other else { return Ok(value) };
        self.spend(value.bytes() + other.bytes(), span)?;
        let shared = unify(vec![&Type::of(&value), &Type::of(&other)]).ok_or_else(|| {
            let (a, b) = (value.describe(), other.describe());
            format!("the two results have no type in common: {a} and {b}")
        });
        let converted = shared.and_then(|shared| shared.convert(&value));
        Ok(converted.map_err(|message| self.error(span, message))?)
    }
}
