//! Input variables: their declarations, and the values given for them from outside.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::eval::{AnyType, EvalError, EvalResult, Evaluator, Scope, Taint, type_of_expr};
use super::functions::to_json;
use super::job_variable::{JobVariable, Written, escape_templates};
use super::reader::Reader;
use super::syntax::{self, Attribute, Expr, ExprKind, JsonStrings};
use super::value::{Type, Value};
use super::{Diagnostic, SourceFile, Span};
use crate::model::{Map, is_secret_name};

/// The values given for variables. A later one overrides an earlier one.
#[derive(Clone, Debug, Default)]
pub struct VariableValues(BTreeMap<String, GivenValue>);

#[derive(Clone, Debug)]
struct GivenValue {
    content: GivenContent,
    /// Where the value came from. Messages name this and never quote the value.
    origin: String,
    written: Option<Written>,
    provenance: Provenance,
}

/// Who has a variable's value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provenance {
    /// Whoever can read the source.
    Source,
    /// Only this run, from `NOMAD_VAR_*`.
    Environment,
    /// Only this run, from `--var` or from a var file that is no part of the source.
    CommandLine,
}

#[derive(Clone, Debug, PartialEq)]
enum GivenContent {
    /// Text from a flag or the environment. The variable's type says how to read it.
    Text(String),
    Value(Value),
}

impl VariableValues {
    pub fn set(&mut self, name: &str, text: &str, origin: String, provenance: Provenance) {
        self.0.insert(
            name.into(),
            GivenValue {
                content: GivenContent::Text(text.into()),
                origin,
                written: None,
                provenance,
            },
        );
    }

    /// Lets `later` override these.
    pub fn extend(&mut self, later: &Self) {
        self.0.extend(later.0.iter().map(|(name, it)| (name.clone(), it.clone())));
    }

    /// The values of these variables alone, without their places in files.
    pub fn only(&self, names: &[String]) -> Self {
        let given = names.iter().filter_map(|name| self.0.get_key_value(name));
        Self(
            given
                .map(|(name, it)| (name.clone(), GivenValue { written: None, ..it.clone() }))
                .collect(),
        )
    }

    /// Whether both give these variables the same values, from the same origins.
    pub fn agrees_with(&self, other: &Self, names: &[String]) -> bool {
        names.iter().all(|name| {
            let [own, other] = [self, other].map(|it| it.0.get(name));
            let [own, other] =
                [own, other].map(|it| it.map(|it| (&it.content, &it.origin, it.provenance)));
            own == other
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reads the map `vars` of a settings file, and returns each name with its span too. `place` says
    /// which block it is in.
    pub fn from_settings(b: &mut Reader, place: &str) -> (Self, Vec<(String, Span)>) {
        let (entries, file) = (b.get::<Map<Value>>("vars").into_inner(), b.file().clone());
        let whole = b.span_of("vars");
        let keys = match b.attribute("vars").map(|it| it.value.kind) {
            Some(ExprKind::Object(written)) => written,
            _ => Vec::new(),
        };
        let spans =
            BTreeMap::from_iter(keys.into_iter().filter_map(|(key, value)| match key.kind {
                ExprKind::Literal(Value::String(name)) => Some((name, (key.span, value.span))),
                _ => None,
            }));
        let names = Vec::from_iter(
            entries.keys().map(|name| (name.clone(), spans.get(&**name).map_or(whole, |it| it.0))),
        );
        let origin = format!("the `vars` of {place} in {}", file.name);
        let given = |(name, value): (String, _)| {
            let written = spans.get(&*name).map(|it| Written::at(&file, it.1));
            (
                name,
                GivenValue {
                    written,
                    content: GivenContent::Value(value),
                    origin: origin.clone(),
                    provenance: Provenance::Source,
                },
            )
        };
        (Self(entries.into_iter().map(given).collect()), names)
    }

    fn origin(&self, name: &str) -> Option<String> {
        self.0.get(name).map(|given| given.origin.clone())
    }

    /// `default` is where the variable's default is written.
    fn written(&self, name: &str, default: Option<Written>) -> Option<Written> {
        self.0.get(name).map_or(default, |given| given.written.clone())
    }

    fn provenance(&self, name: &str) -> Provenance {
        self.0.get(name).map_or(Provenance::Source, |given| given.provenance)
    }

    /// Reads a var file, and returns each name that it sets, with its span.
    pub fn set_from_file(
        &mut self,
        file: &Arc<SourceFile>,
        provenance: Provenance,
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
            let written = Some(Written::at(file, value.span));
            if let Some(value) = evaluator.or_report(evaluator.eval(value, &Scope::default())) {
                let given = GivenValue {
                    written,
                    content: GivenContent::Value(value),
                    origin: file.name.clone(),
                    provenance,
                };
                self.0.insert(name.text.clone(), given);
            }
        }
        diagnostics.extend(evaluator.into_diagnostics());
        body.attributes.into_iter().map(|it| (it.name.text, it.name.span)).collect()
    }
}

/// What `trueup.hcl` says of names.
#[derive(Clone, Copy, Default)]
pub struct SensitiveNames<'a> {
    /// Variables to treat as if they said `sensitive = true`.
    pub sensitive: &'a [String],
    /// Names that only look secret.
    pub not_sensitive: &'a [String],
}

pub(super) struct Variable {
    pub name: String,
    /// It is `None` unless the declaration says.
    is_sensitive: Option<bool>,
    provenance: Provenance,
    /// The value is `None` if the variable has been reported as unset or invalid.
    pub value: Option<Value>,
    /// Where the value came from, unless it is the default.
    pub origin: Option<String>,
    written: Option<Written>,
    /// The declared type, or else that of the default.
    kind: Option<Type>,
    span: Span,
    default: Option<Span>,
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
        let default = Some(value.span);
        let (written, mut kind) = (Some(Written::at(evaluator.file, value.span)), None);
        let value = resolve(evaluator, &name.text, name.span, &mut kind, Some(value), values);
        let (value, rules) = (evaluator.or_report(value), Vec::new());
        variables.push(Variable {
            name: name.text.clone(),
            is_sensitive: None,
            provenance: values.provenance(&name.text),
            value,
            origin: values.origin(&name.text),
            written: values.written(&name.text, written),
            kind,
            span: name.span,
            default,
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

/// Starts tracking the secret variables.
pub(super) fn taint_of(variables: &[Variable], names: SensitiveNames) -> Taint {
    let from = |wanted| {
        variables.iter().filter(move |it| it.provenance == wanted).flat_map(|it| &it.value)
    };
    let sensitive = variables.iter().filter(|it| it.is_secret(names)).flat_map(|it| &it.value);
    let mut taint =
        Taint::new(sensitive, from(Provenance::Environment), from(Provenance::CommandLine));
    taint.not_sensitive = names.not_sensitive.to_vec();
    let unmarked = variables
        .iter()
        .filter(|it| it.is_sensitive.is_none() && !names.not_sensitive.contains(&it.name));
    unmarked.flat_map(|it| &it.value).for_each(|it| taint.declare_by_name("", it));
    taint
}

fn read_variable(block: &mut Reader, values: &VariableValues) -> Variable {
    let (evaluator, name, span) = (block.evaluator, block.label(), block.location.head);
    let _: String = block.get("description");
    let (kind, default) = (block.attribute("type"), block.attribute("default"));
    let (declared, mut kind) =
        (kind.map(|it| declared_type(evaluator, &it.value)).transpose(), None);
    let value = declared.and_then(|declared| {
        kind = declared;
        resolve(evaluator, &name, span, &mut kind, default.as_ref().map(|it| &it.value), values)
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
    let provenance = values.provenance(&name);
    let (origin, default) = (values.origin(&name), default.map(|it| it.value.span));
    Variable {
        written: values.written(&name, default.map(|it| Written::at(evaluator.file, it))),
        kind,
        name,
        is_sensitive,
        provenance,
        value: evaluator.or_report(value),
        origin,
        span,
        default,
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
/// declared type, `kind` becomes that of the default.
fn resolve(
    evaluator: &Evaluator,
    name: &str,
    span: Span,
    kind: &mut Option<Type>,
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
    *kind = kind.take().or(default.as_ref().map(Type::of));
    let Some(GivenValue { content, origin, .. }) = values.0.get(name) else {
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
    let value = match (content, &*kind) {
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
    kind.as_ref().unwrap_or(&Type::Any).convert(&value).map_err(|reason| invalid(&reason))
}

impl Variable {
    /// A template declares nothing, so text from a flag stays text.
    pub fn of_template(name: &str, span: Span, values: &VariableValues) -> Self {
        let value = values.0.get(name).map(|given| match &given.content {
            GivenContent::Text(text) => text.as_str().into(),
            GivenContent::Value(value) => value.clone(),
        });
        let (provenance, origin) = (values.provenance(name), values.origin(name));
        Self {
            name: name.to_owned(),
            is_sensitive: None,
            provenance,
            value,
            origin,
            written: values.written(name, None),
            kind: None,
            span,
            default: None,
            rules: Vec::new(),
        }
    }

    pub fn describe(&self, names: SensitiveNames) -> JobVariable {
        JobVariable {
            name: self.name.clone(),
            origin: self.origin.clone(),
            written: self.written.clone(),
            is_secret: self.is_secret(names),
            value: self.value.clone(),
            kind: self.kind.clone(),
        }
    }

    fn is_secret(&self, names: SensitiveNames) -> bool {
        let looks_secret = || self.looks_secret() && !names.not_sensitive.contains(&self.name);
        names.sensitive.contains(&self.name) || self.is_sensitive.unwrap_or_else(looks_secret)
    }

    /// Where the file has a secret that another value may have overridden.
    pub fn secret_default(&self, names: SensitiveNames) -> Option<Span> {
        self.default.filter(|_| self.is_secret(names))
    }

    /// Its line in a var file, if the source gives it a value that is no secret.
    pub fn public_assignment(&self, names: SensitiveNames) -> Option<String> {
        let is_public = self.origin.is_some()
            && self.provenance == Provenance::Source
            && !self.is_secret(names);
        let json = to_json(self.value.as_ref().filter(|_| is_public)?);
        Some(format!("{} = {}\n", self.name, escape_templates(&json)))
    }

    /// A number or a very short text under such a name is a setting, such as `token_bytes = 32`.
    fn looks_secret(&self) -> bool {
        let is_long =
            |it: &Value| it.leaves().iter().all(|leaf| leaf.is_empty() || leaf.len() >= 4);
        let can_be = |it: &Value| !matches!(it, Value::Number(_)) && is_long(it);
        is_secret_name(&self.name) && self.value.as_ref().is_some_and(can_be)
    }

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
