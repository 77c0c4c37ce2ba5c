//! Evaluates type expressions, such as `list(object({ port = number }))`.

use super::error::EvalResult;
use super::evaluator::Evaluator;
use super::scope::Scope;
use crate::spec::jobspec::syntax::{Expr, ExprKind};
use crate::spec::jobspec::value::{Type, Value};

/// Nomad allows `any` in `convert()`, but not in a variable's type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AnyType {
    Allowed,
    Refused,
}

pub fn type_of_expr(evaluator: &Evaluator, expr: &Expr, any: AnyType) -> EvalResult<Type> {
    let inner = |expr: &Expr| type_of_expr(evaluator, expr, any);
    let invalid = || {
        evaluator.error(expr.span, "invalid type").help(
            "write, without quotes, string, number, bool, list(T), set(T), map(T), \
             tuple([T, ...]) or object({ name = T, ... })",
        )
    };
    match &expr.kind {
        ExprKind::Reference(it) if it.keys.is_empty() => match it.root.as_str() {
            "string" => Ok(Type::String),
            "number" => Ok(Type::Number),
            "bool" => Ok(Type::Bool),
            "any" if any == AnyType::Allowed => Ok(Type::Any),
            "any" => {
                let error = evaluator.error(expr.span, "Nomad does not allow the type `any` here");
                Err(error.help("name an exact type, or leave `type` out").into())
            }
            other => Err(invalid().suggest(other, ["string", "number", "bool"]).into()),
        },
        ExprKind::Call(call) => match (call.name.text.as_str(), call.args.as_slice()) {
            ("list", [element]) => Ok(Type::List(inner(element)?.into())),
            ("set", [element]) => Ok(Type::Set(inner(element)?.into())),
            ("map", [element]) => Ok(Type::Map(inner(element)?.into())),
            ("tuple", [Expr { kind: ExprKind::Tuple(elements), .. }]) => {
                elements.iter().map(inner).collect::<EvalResult<_>>().map(Type::Tuple)
            }
            ("object", [Expr { kind: ExprKind::Object(fields), .. }]) => {
                let name = |key| evaluator.eval_as(key, &Scope::default(), Value::to_text);
                let fields = fields.iter().map(|(key, kind)| Ok((name(key)?, inner(kind)?)));
                fields.collect::<EvalResult<_>>().map(Type::Object)
            }
            _ => Err(invalid().into()),
        },
        _ => Err(invalid().into()),
    }
}
