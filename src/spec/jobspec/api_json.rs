//! Reads a job from the JSON of Nomad's API. As in Go, keys may be in any case, and any value may
//! be `null`.

use std::cell::RefCell;
use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserialize, IntoDeserializer, Visitor};

use super::Span;
use super::diagnostic::{Severity, is_misspelling};
use super::eval::Evaluator;
use super::source_map::Location;
use super::syntax::{Expr, ExprKind};
use super::value::Value;
use crate::model::Job;

/// Pairs of a JSON name and its name in a job file, where the two differ by more than case. They
/// are needed to find the location of a diagnostic.
const JOB_FILE_NAMES: &str = "TaskGroups:group Tasks:task Services:service Checks:check \
    Networks:network Templates:template Artifacts:artifact Constraints:constraint \
    Affinities:affinity Spreads:spread VolumeMounts:volume_mount DynamicPorts:port \
    ReservedPorts:port PortLabel:port RestartPolicy:restart ReschedulePolicy:reschedule \
    ParameterizedJob:parameterized LogConfig:logs MemoryMB:memory EmbeddedTmpl:data \
    DestPath:destination Spec:cron Specs:crons";

/// Returns the object that holds the job, which is either the whole file or its `Job` field.
pub fn job_object(root: &Expr) -> Option<&Expr> {
    let job = field(root, "Job").unwrap_or(root);
    let is_job = field(job, "TaskGroups").is_some()
        || !std::ptr::eq(job, root) && field(job, "ID").is_some();
    is_job.then_some(job)
}

pub fn read(evaluator: &Evaluator, object: &Expr) -> Option<(Job, Location)> {
    let unknown = RefCell::default();
    let job = Job::deserialize(ExprDeserializer { expr: object, unknown: &unknown });
    for (name, span, known) in unknown.into_inner() {
        let message = format!("unknown field `{name}`; it is ignored, as Nomad ignores it");
        let mut report = evaluator.warning(span, message).suggest(&name, known.iter().copied());
        // Any other unknown field may be one that a server or a newer Nomad has added.
        if known.iter().any(|known| is_misspelling(known, &name)) {
            report.severity = Severity::ErrorIfDeployed;
            report.message = format!("unknown field `{name}`; Nomad would ignore it");
        }
        evaluator.report(report);
    }
    let invalid =
        |it: DeserializeError| evaluator.error(it.span.unwrap_or(object.span), it.message).into();
    let job = evaluator.or_report(job.map_err(invalid))?;
    Some((job, location_of("job".into(), object.span, object)))
}

fn entries(expr: &Expr) -> impl Iterator<Item = (&str, Span, &Expr)> {
    let entries = if let ExprKind::Object(entries) = &expr.kind { &entries[..] } else { &[] };
    entries.iter().filter_map(|(key, value)| Some((text_of(key)?, key.span, value)))
}

fn text_of(expr: &Expr) -> Option<&str> {
    if let ExprKind::Literal(Value::String(text)) = &expr.kind { Some(text) } else { None }
}

fn field<'a>(object: &'a Expr, wanted: &str) -> Option<&'a Expr> {
    entries(object).find(|(name, ..)| name.eq_ignore_ascii_case(wanted)).map(|(.., value)| value)
}

fn location_of(name: String, head: Span, expr: &Expr) -> Location {
    if !matches!(expr.kind, ExprKind::Object(_)) {
        return Location { name, head, value: Some(expr.span), ..Location::default() };
    }
    let mut children = Vec::new();
    for (key, span, value) in entries(expr) {
        match &value.kind {
            ExprKind::Tuple(items)
                if matches!(items.first(), Some(Expr { kind: ExprKind::Object(_), .. })) =>
            {
                children.extend(
                    items.iter().map(|item| location_of(job_file_name(key), item.span, item)),
                );
            }
            _ => children.push(location_of(job_file_name(key), span, value)),
        }
    }
    let label = ["Name", "Label", "ID"].into_iter().find_map(|name| field(expr, name));
    let head = label.map_or(head, |label| label.span);
    Location {
        name,
        label: label.and_then(text_of).map(str::to_owned),
        head,
        children,
        ..Location::default()
    }
}

fn job_file_name(key: &str) -> String {
    let mut pairs = JOB_FILE_NAMES.split_whitespace().filter_map(|pair| pair.split_once(':'));
    if let Some((_, word)) = pairs.find(|(name, _)| name.eq_ignore_ascii_case(key)) {
        return word.into();
    }
    let mut word = String::new();
    for (previous, c) in std::iter::once(' ').chain(key.chars()).zip(key.chars()) {
        word.extend((previous.is_lowercase() && c.is_uppercase()).then_some('_'));
        word.push(c.to_ascii_lowercase());
    }
    word
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct DeserializeError {
    message: String,
    span: Option<Span>,
}

impl de::Error for DeserializeError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { message: message.to_string(), span: None }
    }
}

/// An unknown field's name and span, and the field names that its object does have.
type UnknownField = (String, Span, &'static [&'static str]);

/// Deserializes from the syntax tree rather than from text, so that every error has a span.
#[derive(Clone, Copy)]
struct ExprDeserializer<'a> {
    expr: &'a Expr,
    unknown: &'a RefCell<Vec<UnknownField>>,
}

impl<'a> ExprDeserializer<'a> {
    fn child(self, expr: &'a Expr) -> Self {
        Self { expr, ..self }
    }

    fn with_span<T>(self, result: Result<T, DeserializeError>) -> Result<T, DeserializeError> {
        result.map_err(|it| DeserializeError { span: it.span.or(Some(self.expr.span)), ..it })
    }
}

impl<'de> IntoDeserializer<'de, DeserializeError> for ExprDeserializer<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> de::Deserializer<'de> for ExprDeserializer<'_> {
    type Error = DeserializeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeserializeError> {
        self.with_span(match &self.expr.kind {
            ExprKind::Literal(value) => {
                value.to_json().deserialize_any(visitor).map_err(de::Error::custom)
            }
            ExprKind::Tuple(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.iter().map(|it| self.child(it))))
            }
            _ => visitor.visit_map(MapDeserializer::new(
                entries(self.expr).map(|(key, _, it)| (key, self.child(it))),
            )),
        })
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeserializeError> {
        match self.expr.kind {
            ExprKind::Literal(Value::Null) => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DeserializeError> {
        if !matches!(self.expr.kind, ExprKind::Object(_)) {
            return self.with_span(Err(de::Error::custom("expected an object")));
        }
        let mut known = std::collections::BTreeMap::new();
        let is_set = |(.., it): &(_, _, &Expr)| !matches!(it.kind, ExprKind::Literal(Value::Null));
        for (key, span, value) in entries(self.expr).filter(is_set) {
            match fields.iter().find(|field| field.eq_ignore_ascii_case(key)) {
                Some(field) => drop(known.insert(*field, self.child(value))),
                None => self.unknown.borrow_mut().push((key.into(), span, fields)),
            }
        }
        self.with_span(visitor.visit_map(MapDeserializer::new(known.into_iter())))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
