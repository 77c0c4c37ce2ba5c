//! Text to a syntax tree, from HCL (parsed by hcl-edit) or from JSON.

mod explain;
mod json;
mod lower;
mod scan;
mod template;

use std::sync::Arc;

pub use hcl::edit::expr::{BinaryOperator, UnaryOperator};
pub use json::{Strings, blocks_in_json, parse_json};

use super::value::Value;
use super::{Diagnostic, SourceFile, Span, limits};
use lower::Lowering;

#[derive(Clone, Debug, Default)]
pub struct Body {
    pub attributes: Vec<Attribute>,
    pub blocks: Vec<Block>,
    /// JSON has only attributes: which of them are blocks is for the reader to say.
    pub is_json: bool,
}

#[derive(Clone, Debug)]
pub struct Attribute {
    pub name: Name,
    pub value: Expr,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub name: Name,
    pub labels: Vec<Name>,
    pub body: Arc<Body>,
}

impl Block {
    /// The name and the labels.
    pub fn header(&self) -> Span {
        self.labels.last().map_or(self.name.span, |label| self.name.span.through(label.span))
    }
}

#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    Literal(Value),
    Template(Vec<Part>),
    Tuple(Vec<Expr>),
    Object(Vec<(Expr, Expr)>),
    Parenthesis(Box<Expr>),
    Reference(Box<Reference>),
    Traversal(Box<Expr>, Vec<Step>),
    Call(Box<Call>),
    Unary(UnaryOperator, Box<Expr>),
    Binary(BinaryOperator, Box<[Expr; 2]>),
    Conditional(Box<[Expr; 3]>),
    For(Box<For>),
}

/// A name and the literal keys after it, such as `var.a`, `meta["b"]` or `NOMAD_DC`.
#[derive(Clone, Debug)]
pub struct Reference {
    pub root: String,
    pub keys: Vec<Expr>,
    /// What it stands for when the name is not defined: itself, as `${...}`.
    pub placeholder: String,
    pub setting: Setting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    Bare,
    InQuotes,
    InHeredoc,
}

#[derive(Clone, Debug)]
pub enum Step {
    Key(Expr),
    /// The steps to take from each element.
    Splat(Vec<Step>),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub name: Name,
    pub args: Vec<Expr>,
    pub expands_last: bool,
}

#[derive(Clone, Debug)]
pub struct Loop {
    pub key_name: Option<String>,
    pub value_name: String,
    pub collection: Expr,
}

#[derive(Clone, Debug)]
pub struct For {
    pub over: Loop,
    pub key: Option<Expr>,
    pub value: Expr,
    pub groups: bool,
    pub condition: Option<Expr>,
}

#[derive(Clone, Debug)]
pub enum Part {
    Text(String),
    Interpolation(Expr),
    If(Expr, Vec<Part>, Vec<Part>),
    For(Box<Loop>, Vec<Part>),
}

pub fn is_json(text: &str) -> bool {
    let after_brace = text.trim_start().strip_prefix('{');
    after_brace.is_some_and(|rest| !rest.starts_with(['{', '%', '#']))
}

/// Parses a file in either syntax. `warnings` gains what is legal but surprising.
pub fn parse(
    file: &Arc<SourceFile>,
    json_strings: Strings,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Body, Diagnostic> {
    if is_json(&file.text) {
        return parse_json(file, json_strings).map(|root| json::body_of(&root));
    }
    let mut scanned = scan::scan(&file.text);
    if let Some(excess) = scanned.excess.take() {
        return Err(excess.into_diagnostic(file));
    }
    let mut attempts = (4 * limits::FILE_BYTES / file.text.len().max(1)).min(200);
    let body = loop {
        match hcl::edit::parser::parse_body(&scanned.text) {
            Ok(body) if scanned.fault.is_none() => break body,
            Ok(_) => return Err(explain::explain(file, None, scanned.fault)),
            Err(error) if attempts > 0 && scanned.hide_repeated_key(&error) => attempts -= 1,
            Err(error) => return Err(explain::explain(file, Some(&error), scanned.fault)),
        }
    };
    let mut lowering = Lowering::new(&file.text, None);
    let body = lowering.body(&body).map_err(|fault| fault.into_diagnostic(file))?;
    warnings.extend(lowering.crlf_heredoc.map(|span| {
        Diagnostic::warning("this heredoc keeps its Windows line endings (CRLF), as in Nomad")
            .at(file, span)
            .help("scripts and env files break on them; save the file with LF endings")
    }));
    Ok(body)
}

/// Parses an expression that is not part of a file. Everything in it is said to be at `span`.
pub fn parse_expression(text: &str, span: Span) -> Result<Expr, Fault> {
    if let Some(excess) = scan::scan(text).excess {
        return Err(Fault { span, ..excess });
    }
    let parsed = hcl::edit::parser::parse_expr(text.trim());
    let parsed = parsed.map_err(|error| Fault::new(span, error.message()))?;
    Lowering::new(text.trim(), Some(span)).expr(&parsed)
}

/// A syntax error, before it is tied to a file.
#[derive(Debug)]
pub struct Fault {
    pub span: Span,
    pub message: String,
    pub help: Option<&'static str>,
}

impl Fault {
    fn new(span: impl Into<Span>, message: impl Into<String>) -> Self {
        Self { span: span.into(), message: message.into(), help: None }
    }

    fn help(self, help: &'static str) -> Self {
        Self { help: Some(help), ..self }
    }

    pub fn into_diagnostic(self, file: &Arc<SourceFile>) -> Diagnostic {
        let help = self.help.map(str::to_owned);
        Diagnostic { help, ..Diagnostic::error(self.message).at(file, self.span) }
    }
}
