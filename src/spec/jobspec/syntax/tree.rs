//! The syntax tree that both HCL and JSON are parsed into.

use std::sync::Arc;

use hcl::edit::expr::{BinaryOperator, UnaryOperator};

use crate::spec::jobspec::Span;
use crate::spec::jobspec::value::Value;

#[derive(Clone, Debug, Default)]
pub struct Body {
    pub attributes: Vec<Attribute>,
    pub blocks: Vec<Block>,
    /// JSON has only attributes, so the reader decides which of them are blocks.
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
    /// The block's name or, for a `dynamic` block, the name of the blocks that it expands to.
    pub fn expanded_name(&self) -> &Name {
        match &self.labels[..] {
            [name] if self.name.text == "dynamic" => name,
            _ => &self.name,
        }
    }

    /// The span of the name and the labels.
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
    Template(Vec<TemplatePart>),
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
    /// The text to use if the name is not defined, which is the reference itself as `${...}`.
    pub placeholder: String,
    pub quoting: Quoting,
}

/// Where a reference is written, which decides whether an undefined name gets a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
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
    /// Whether the last argument is followed by `...`.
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
    /// Whether the value is followed by `...`, which collects the values of equal keys in a list.
    pub groups: bool,
    pub condition: Option<Expr>,
}

#[derive(Clone, Debug)]
pub enum TemplatePart {
    /// Only in a template file is the span exact.
    Text(String, Span),
    Interpolation(Expr),
    If(Expr, Vec<TemplatePart>, Vec<TemplatePart>),
    For(Box<Loop>, Vec<TemplatePart>),
}

impl Expr {
    /// Adds each name that the expression takes from outside itself. `bound` has those of the loops around it.
    pub fn free_names<'a>(&'a self, bound: &[&'a str], found: &mut Vec<(&'a str, Span)>) {
        let inner: Vec<&Self> = match &self.kind {
            ExprKind::Literal(_) => Vec::new(),
            ExprKind::Reference(it) => {
                return found
                    .extend((!bound.contains(&&*it.root)).then_some((&*it.root, self.span)));
            }
            ExprKind::Template(parts) => return TemplatePart::free_names(parts, bound, found),
            ExprKind::For(it) => {
                let bound = it.over.enter(bound, found);
                let parts = it.key.iter().chain([&it.value]).chain(&it.condition);
                return parts.for_each(|part| part.free_names(&bound, found));
            }
            ExprKind::Tuple(items) => items.iter().collect(),
            ExprKind::Object(entries) => {
                entries.iter().flat_map(|(key, value)| [key, value]).collect()
            }
            ExprKind::Parenthesis(it) | ExprKind::Unary(_, it) => vec![it],
            ExprKind::Traversal(start, steps) => {
                [&**start].into_iter().chain(Step::keys(steps)).collect()
            }
            ExprKind::Call(call) => call.args.iter().collect(),
            ExprKind::Binary(_, operands) => operands.iter().collect(),
            ExprKind::Conditional(parts) => parts.iter().collect(),
        };
        inner.into_iter().for_each(|it| it.free_names(bound, found));
    }
}

impl Step {
    fn keys(steps: &[Self]) -> Vec<&Expr> {
        let each = steps.iter().flat_map(|step| match step {
            Self::Key(key) => vec![key],
            Self::Splat(steps) => Self::keys(steps),
        });
        each.collect()
    }
}

impl Loop {
    /// Returns the names that are bound inside the loop.
    fn enter<'a>(&'a self, bound: &[&'a str], found: &mut Vec<(&'a str, Span)>) -> Vec<&'a str> {
        self.collection.free_names(bound, found);
        bound.iter().copied().chain(self.key_name.as_deref()).chain([&*self.value_name]).collect()
    }
}

impl TemplatePart {
    pub fn free_names<'a>(parts: &'a [Self], bound: &[&'a str], found: &mut Vec<(&'a str, Span)>) {
        for part in parts {
            match part {
                Self::Text(..) => {}
                Self::Interpolation(expr) => expr.free_names(bound, found),
                Self::If(test, then, otherwise) => {
                    test.free_names(bound, found);
                    Self::free_names(then, bound, found);
                    Self::free_names(otherwise, bound, found);
                }
                Self::For(over, body) => Self::free_names(body, &over.enter(bound, found), found),
            }
        }
    }
}
