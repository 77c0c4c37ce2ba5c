//! A variable as one job has it: its value, and where that is written.

use std::sync::Arc;

use serde_json::Value as Json;

use super::eval::{Evaluator, Scope};
use super::value::{Number, Type, Value};
use super::{SourceFile, Span, syntax};

#[derive(Clone, Debug)]
pub struct JobVariable {
    pub name: String,
    /// Where the value came from in words, unless it is the default.
    pub origin: Option<String>,
    /// It is `None` for a value that no file has.
    pub written: Option<Written>,
    pub is_secret: bool,
    pub(super) value: Option<Value>,
    /// The declared type, or else that of the default.
    pub(super) kind: Option<Type>,
}

/// An expression in a file.
#[derive(Clone, Debug)]
pub struct Written {
    pub file: Arc<SourceFile>,
    pub span: Span,
}

/// A value that can be compared, shown, and written into a file.
#[derive(Clone, Debug)]
pub struct Constant(Value);

impl Written {
    pub(super) fn at(file: &Arc<SourceFile>, span: Span) -> Self {
        let (file, span) = file.as_written(span);
        Self { file, span }
    }

    /// The file and the line.
    pub fn place(&self) -> String {
        format!("{}:{}", self.file.name, self.file.line_of(self.span.start))
    }
}

impl PartialEq for Written {
    fn eq(&self, other: &Self) -> bool {
        (&self.file.name, self.span) == (&other.file.name, other.span)
    }
}

impl JobVariable {
    pub fn value(&self) -> Option<Constant> {
        self.value.clone().map(Constant)
    }

    /// Reads text as `--var` does. Text that a number would not keep, such as `1.10`, stays text.
    pub fn parse(&self, text: &str) -> Result<Constant, String> {
        let kind = self.kind.clone().or(self.value.as_ref().map(Type::of));
        let as_number = || Some(Value::Number(Number::parse(text).ok()?));
        Ok(Constant(match kind {
            None | Some(Type::String | Type::Any) => text.into(),
            Some(Type::Number) => as_number()
                .filter(|it| it.to_text().is_ok_and(|it| *it == *text))
                .unwrap_or(text.into()),
            Some(kind) => {
                let file = SourceFile::new("", text);
                let parsed = syntax::parse_expression(text, Span::default()).ok();
                let value = parsed
                    .and_then(|it| {
                        Evaluator::for_constants(&file).eval(&it, &Scope::default()).ok()
                    })
                    .ok_or("write it as a constant in HCL, such as true or [\"a\", \"b\"]")?;
                kind.convert(&value).unwrap_or(value)
            }
        }))
    }
}

impl Constant {
    pub fn to_json(&self) -> String {
        self.0.to_json().to_string()
    }

    pub fn to_hcl(&self) -> String {
        escape_templates(&in_hcl(&self.0.to_json()))
    }
}

/// Keeps text from being read as an interpolation.
pub fn escape_templates(text: &str) -> String {
    text.replace("${", "$${").replace("%{", "%%{")
}

fn in_hcl(value: &Json) -> String {
    match value {
        Json::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(in_hcl)).join(", ")),
        Json::Object(map) if !map.is_empty() => {
            let entries =
                map.iter().map(|(key, it)| format!("{} = {}", Json::from(&**key), in_hcl(it)));
            format!("{{ {} }}", Vec::from_iter(entries).join(", "))
        }
        other => other.to_string(),
    }
}

/// A number and its text are the same, because a job file converts one to the other.
impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl std::fmt::Display for Constant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0.to_text() {
            Ok(text) => f.write_str(&text),
            Err(_) => f.write_str(&in_hcl(&self.0.to_json())),
        }
    }
}
