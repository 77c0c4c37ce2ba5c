//! Parses JSON into the syntax tree, with the position of every value.

use std::fmt;
use std::sync::Arc;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::error::SyntaxError;
use super::lower::Lowering;
use super::scan;
use super::tree::{Attribute, Block, Body, Expr, ExprKind, Name, Quoting};
use crate::spec::jobspec::value::{Number, Value};
use crate::spec::jobspec::{Diagnostic, SourceFile, Span, limits};

/// What `${...}` in a JSON string means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JsonStrings {
    Plain,
    Templates,
}

pub fn parse_json(file: &Arc<SourceFile>, strings: JsonStrings) -> Result<Expr, Diagnostic> {
    let text = &file.text;
    let root: &RawValue = serde_json::from_str(text).map_err(|error| {
        let lines = text.split_inclusive('\n').take(error.line().saturating_sub(1));
        let at = lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
        let message = error.to_string();
        let reason = message.split(" at line ").next().unwrap_or_default();
        Diagnostic::error(format!("invalid JSON: {reason}")).at(file, (at..at).into())
    })?;
    Json { text, strings }.expr(root, 0).map_err(|error| error.into_diagnostic(file))
}

struct Json<'a> {
    text: &'a str,
    strings: JsonStrings,
}

impl Json<'_> {
    fn expr(&self, raw: &RawValue, depth: usize) -> Result<Expr, SyntaxError> {
        let raw = raw.get();
        // A raw value is a slice of the text, so its address gives its position.
        let start = raw.as_ptr().addr() - self.text.as_ptr().addr();
        let span = Span::from(start..start + raw.len());
        let invalid =
            |error: serde_json::Error| SyntaxError::new(span, format!("invalid JSON: {error}"));
        if depth > limits::NESTING {
            let message = format!("nested deeper than the limit of {} levels", limits::NESTING);
            return Err(SyntaxError::new(span, message));
        }
        let kind = match raw.bytes().next() {
            Some(b'{') => {
                let mut reader = serde_json::Deserializer::from_str(raw);
                let entries = reader.deserialize_map(Entries).map_err(invalid)?.into_iter();
                let keys = Json { strings: JsonStrings::Plain, ..*self };
                let entries =
                    entries.map(|(k, v)| Ok((keys.expr(k, 0)?, self.expr(v, depth + 1)?)));
                ExprKind::Object(entries.collect::<Result<_, _>>()?)
            }
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(raw).map_err(invalid)?;
                let items = items.into_iter().map(|item| self.expr(item, depth + 1));
                ExprKind::Tuple(items.collect::<Result<_, _>>()?)
            }
            Some(b'"') => {
                self.string(&serde_json::from_str::<String>(raw).map_err(invalid)?, span)?
            }
            Some(b'n') => ExprKind::Literal(Value::Null),
            Some(b't' | b'f') => ExprKind::Literal(Value::Bool(raw == "true")),
            _ => ExprKind::Literal(
                Number::parse(raw).map_err(|it| SyntaxError::new(span, it))?.into(),
            ),
        };
        Ok(Expr { kind, span })
    }

    fn string(&self, text: &str, span: Span) -> Result<ExprKind, SyntaxError> {
        if self.strings == JsonStrings::Plain || !(text.contains("${") || text.contains("%{")) {
            return Ok(ExprKind::Literal(text.into()));
        }
        if let Some(over_limit) = scan::scan(&format!("<<__\n{text}")).over_limit {
            return Err(SyntaxError { span, ..over_limit });
        }
        let template = hcl::edit::parser::parse_template(text).map_err(|error| {
            SyntaxError::new(span, format!("invalid interpolation: {}", error.message()))
        })?;
        Lowering::new(text, Some(span)).template(template.iter(), Quoting::InQuotes, false)
    }
}

/// Collects an object's entries in order, including repeated keys.
struct Entries;

impl<'de> Visitor<'de> for Entries {
    type Value = Vec<(&'de RawValue, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

fn entries(object: &Expr) -> impl Iterator<Item = (Name, &Expr)> {
    let entries = if let ExprKind::Object(entries) = &object.kind { &entries[..] } else { &[] };
    entries.iter().filter_map(|(key, value)| match &key.kind {
        // The key "//" is HCL's way to write a comment in JSON.
        ExprKind::Literal(Value::String(text)) if &**text != "//" => {
            Some((Name { text: text.to_string(), span: key.span }, value))
        }
        _ => None,
    })
}

pub(super) fn body_of(object: &Expr) -> Body {
    let attributes = entries(object).map(|(name, value)| Attribute { name, value: value.clone() });
    Body { attributes: attributes.collect(), blocks: Vec::new(), is_json: true }
}

/// Reads a JSON attribute as blocks. Each label is one level of objects, and a list repeats a
/// block. The error is the span of a value that is neither an object nor a list.
pub fn blocks_in_json(attribute: &Attribute, labels: usize) -> Result<Vec<Block>, Span> {
    let mut blocks = Vec::new();
    let mut pending = vec![(Vec::new(), &attribute.value)];
    while let Some((found, expr)) = pending.pop() {
        let first_new = pending.len();
        match &expr.kind {
            ExprKind::Literal(Value::Null) => {}
            ExprKind::Tuple(items) => pending.extend(items.iter().map(|it| (found.clone(), it))),
            ExprKind::Object(_) if found.len() == labels => {
                let name = attribute.name.clone();
                blocks.push(Block { name, labels: found, body: body_of(expr).into() });
            }
            ExprKind::Object(_) => pending
                .extend(entries(expr).map(|(label, it)| ([&found[..], &[label]].concat(), it))),
            _ => return Err(expr.span),
        }
        pending[first_new..].reverse();
    }
    Ok(blocks)
}
