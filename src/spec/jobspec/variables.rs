//! Input variables: their declarations, and the values given for them from outside.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::eval::{AnyType, EvalError, EvalResult, Evaluator, Scope, Taint, type_of_expr};
use super::reader::Reader;
use super::syntax::{self, Attribute, Expr, ExprKind, JsonStrings};
use super::value::{Type, Value};
use super::{Diagnostic, SourceFile, Span};

/// The values given for variables. A later one overrides an earlier one.
#[derive(Clone, Debug, Default)]
pub struct VariableValues(BTreeMap<String, GivenValue>);

#[derive(Clone, Debug)]
struct GivenValue {
    content: GivenContent,
    /// Where the value came from. Messages name this and never quote the value.
    origin: String,
}

#[derive(Clone, Debug)]
enum GivenContent {
    /// Text from a flag or the environment. The variable's type says how to read it.
    Text(String),
    Value(Value),
}

impl VariableValues {
    pub fn set(&mut self, name: &str, text: &str, origin: String) {
        self.0.insert(name.into(), GivenValue { content: GivenContent::Text(text.into()), origin });
    }

    fn is_from_environment(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|given| given.origin.starts_with("NOMAD_VAR_"))
    }

    /// Reads a var file, and returns each name that it sets, with its span.
    pub fn set_from_file(
        &mut self,
        file: &Arc<SourceFile>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Vec<(String, Span)> {
        let body = match syntax::parse(file, JsonStrings::Plain, diagnostics) {
            Ok(body) => body,
            Err(error) => {
                diagnostics.push(error);
                return Vec::new();
            }
        };
        let evaluator = Evaluator::for_constants(file);
        for block in &body.blocks {
            let message = "a var file holds only `name = value` lines, not blocks";
            evaluator.report(evaluator.error(block.header(), message));
        }
        for Attribute { name, value } in &body.attributes {
            if let Some(value) = evaluator.or_report(evaluator.eval(value, &Scope::default())) {
                let given =
                    GivenValue { content: GivenContent::Value(value), origin: file.name.clone() };
                self.0.insert(name.text.clone(), given);
            }
        }
        diagnostics.extend(evaluator.into_diagnostics());
        body.attributes.into_iter().map(|it| (it.name.text, it.name.span)).collect()
    }
}

pub(super) struct Variable {
    pub name: String,
    is_sensitive: bool,
    is_from_environment: bool,
    /// The value is `None` if the variable has been reported as unset or invalid.
    pub value: Option<Value>,
    span: Span,
    rules: Vec<ValidationRule>,
}

struct ValidationRule {
    condition: Expr,
    message: String,
}

/// Reads the `variable` and `variables` blocks of a file.
pub(super) fn read_variables(file: &mut Reader, values: &VariableValues) -> Vec<Variable> {
    let evaluator = file.evaluator;
    let mut variables =
        file.labelled("variable", |block| read_variable(block, values)).into_inner();
    let short_forms = file.blocks("variables", |block| block.all_attributes());
    for Attribute { name, value } in short_forms.iter().flatten() {
        let value = resolve(evaluator, &name.text, name.span, None, Some(value), values);
        let (value, rules) = (evaluator.or_report(value), Vec::new());
        variables.push(Variable {
            name: name.text.clone(),
            is_sensitive: false,
            is_from_environment: values.is_from_environment(&name.text),
            value,
            span: name.span,
            rules,
        });
    }
    let mut first_spans = BTreeMap::new();
    for Variable { name, span, .. } in &variables {
        if let Some(first) = first_spans.insert(name, *span) {
            let error = evaluator.error(*span, format!("variable `{name}` is declared twice"));
            evaluator.report(error.at(evaluator.file, first).label("also here"));
        }
    }
    variables
}

/// Starts tracking the secret variables. `listed` names those that `trueup.hcl` calls sensitive.
pub(super) fn taint_of(variables: &[Variable], listed: &[String]) -> Taint {
    let sensitive = variables.iter().filter(|it| it.is_sensitive || listed.contains(&it.name));
    let supplied = variables.iter().filter(|it| it.is_from_environment);
    Taint::new(sensitive.flat_map(|it| &it.value), supplied.flat_map(|it| &it.value))
}

fn read_variable(block: &mut Reader, values: &VariableValues) -> Variable {
    let (evaluator, name, span) = (block.evaluator, block.label(), block.location.head);
    let _: String = block.get("description");
    let (kind, default) = (block.attribute("type"), block.attribute("default"));
    let value = kind.map(|it| declared_type(evaluator, &it.value)).transpose().and_then(|kind| {
        resolve(evaluator, &name, span, kind, default.as_ref().map(|it| &it.value), values)
    });
    let rules = block.blocks("validation", |rule| {
        let (condition, message) = (rule.attribute("condition"), rule.required("error_message"));
        if condition.is_none() {
            rule.report(rule.error_at("condition", "`validation` needs `condition`"));
        }
        Some(ValidationRule { condition: condition?.value, message })
    });
    let rules = rules.into_inner().into_iter().flatten().collect();
    let is_sensitive = block.get("sensitive");
    let is_from_environment = values.is_from_environment(&name);
    Variable {
        name,
        is_sensitive,
        is_from_environment,
        value: evaluator.or_report(value),
        span,
        rules,
    }
}

fn declared_type(evaluator: &Evaluator, expr: &Expr) -> EvalResult<Type> {
    match &expr.kind {
        ExprKind::Literal(Value::String(text)) if syntax::is_json(&evaluator.file.text) => {
            let parsed = syntax::parse_expression(text, expr.span);
            let parsed = parsed.map_err(|error| error.into_diagnostic(evaluator.file))?;
            type_of_expr(evaluator, &parsed, AnyType::Refused)
        }
        _ => type_of_expr(evaluator, expr, AnyType::Refused),
    }
}

/// Returns the given value or else the default, converted to the variable's type. Without a
/// declared type, the variable has its default's type.
fn resolve(
    evaluator: &Evaluator,
    name: &str,
    span: Span,
    kind: Option<Type>,
    default: Option<&Expr>,
    values: &VariableValues,
) -> EvalResult {
    let default = default.map(|expr| {
        evaluator.eval_as(expr, &Scope::default(), |value| {
            let converted = kind.as_ref().unwrap_or(&Type::Any).convert(value);
            converted.map_err(|reason| {
                format!("the default of `{name}` does not fit its type: {reason}")
            })
        })
    });
    let default = default.transpose()?;
    let Some(GivenValue { content, origin }) = values.0.get(name) else {
        let unset = evaluator.error(span, format!("variable `{name}` has no value"));
        let help = format!(
            "give it a default, or set it with --var {name}=..., --var-file or NOMAD_VAR_{name}"
        );
        return default.ok_or_else(|| unset.help(help).into());
    };
    let invalid = |reason: &str| {
        let message =
            format!("the value of `{name}` from {origin} does not fit its type: {reason}");
        EvalError::from(evaluator.error(span, message))
    };
    let kind = kind.or(default.as_ref().map(Type::of));
    let value = match (content, &kind) {
        (GivenContent::Value(value), _) => value.clone(),
        (GivenContent::Text(text), None | Some(Type::String | Type::Number)) => {
            text.as_str().into()
        }
        (GivenContent::Text(text), Some(_)) => syntax::parse_expression(text, span)
            .ok()
            .and_then(|expr| evaluator.eval(&expr, &Scope::default()).ok())
            .ok_or_else(|| invalid("expected a constant in HCL, such as true or [\"a\", \"b\"]"))?,
    };
    evaluator.spend(value.bytes(), span)?;
    kind.unwrap_or(Type::Any).convert(&value).map_err(|reason| invalid(&reason))
}

impl Variable {
    pub fn check_rules(&self, evaluator: &Evaluator) {
        for ValidationRule { condition, message } in &self.rules {
            let holds = evaluator.eval_as(condition, &Scope::default(), Value::to_bool);
            if evaluator.or_report(holds) == Some(false) {
                let message = format!("invalid value for variable `{}`: {message}", self.name);
                evaluator.report(evaluator.error(condition.span, message));
            }
        }
    }
}
