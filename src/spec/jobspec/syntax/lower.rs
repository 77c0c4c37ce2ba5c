//! Converts hcl-edit's tree to ours, which is smaller and reads literals as Nomad does.

use hcl::edit::expr::{Expression, ObjectKey, Traversal, TraversalOperator};
use hcl::edit::structure::{self, Structure};
use hcl::edit::{Decorated, Ident, Span as Spanned};

use super::error::SyntaxError;
use super::scan::scan;
use super::tree::{
    Attribute, Block, Body, Call, Expr, ExprKind, For, Loop, Name, Quoting, Reference, Step,
};
use crate::spec::jobspec::value::{Number, Value};
use crate::spec::jobspec::{Span, limits};

/// Parses an expression that is not part of a file. Every node gets `span` as its position.
pub fn parse_expression(text: &str, span: Span) -> Result<Expr, SyntaxError> {
    if let Some(over_limit) = scan(text).over_limit {
        return Err(SyntaxError { span, ..over_limit });
    }
    let parsed = hcl::edit::parser::parse_expr(text.trim());
    let parsed = parsed.map_err(|error| SyntaxError::new(span, error.message()))?;
    Lowering::new(text.trim(), Some(span)).expr(&parsed)
}

pub struct Lowering<'a> {
    /// The original text, without the substitutions that `scan` makes.
    text: &'a str,
    /// The span for every node, if `text` is not the file's text and its offsets mean nothing
    /// there.
    fixed_span: Option<Span>,
    pub crlf_heredoc: Option<Span>,
}

impl<'a> Lowering<'a> {
    pub fn new(text: &'a str, fixed_span: Option<Span>) -> Self {
        Self { text, fixed_span, crlf_heredoc: None }
    }

    pub(super) fn span(&self, node: &impl Spanned) -> Span {
        self.fixed_span.or(node.span().map(Span::from)).unwrap_or_default()
    }

    pub(super) fn written(&self, node: &impl Spanned) -> &'a str {
        node.span().and_then(|range| self.text.get(range)).unwrap_or_default()
    }

    fn name(&self, ident: &Decorated<Ident>) -> Name {
        Name { text: ident.as_str().to_owned(), span: self.span(ident) }
    }

    pub fn body(&mut self, body: &structure::Body) -> Result<Body, SyntaxError> {
        let mut lowered = Body::default();
        for structure in body {
            match structure {
                Structure::Attribute(it) => {
                    let value = self.expr(&it.value)?;
                    lowered.attributes.push(Attribute { name: self.name(&it.key), value });
                }
                Structure::Block(it) => {
                    let labels = it.labels.iter();
                    let labels =
                        labels.map(|it| Name { text: it.as_str().into(), span: self.span(it) });
                    let (name, labels) = (self.name(&it.ident), labels.collect());
                    lowered.blocks.push(Block { name, labels, body: self.body(&it.body)?.into() });
                }
            }
        }
        Ok(lowered)
    }

    pub fn expr(&mut self, expr: &Expression) -> Result<Expr, SyntaxError> {
        let span = self.span(expr);
        let kind = match expr {
            Expression::Null(_) => ExprKind::Literal(Value::Null),
            Expression::Bool(it) => ExprKind::Literal(Value::Bool(*it.value())),
            Expression::Number(it) => {
                // hcl-edit's number may have lost digits, so the written text is parsed again.
                let number = Number::parse(self.written(it));
                let number = number.or_else(|_| Number::parse(&it.value().to_string()));
                ExprKind::Literal(number.map_err(|message| SyntaxError::new(span, message))?.into())
            }
            Expression::String(it) => ExprKind::Literal(it.value().as_str().into()),
            Expression::StringTemplate(it) => self.template(it.iter(), Quoting::InQuotes, false)?,
            Expression::HeredocTemplate(it) => {
                let written = self.written(expr);
                if written.contains("\r\n") {
                    self.crlf_heredoc.get_or_insert(span);
                }
                self.template(it.template.iter(), Quoting::InHeredoc, written.starts_with("<<-"))?
            }
            Expression::Array(items) => ExprKind::Tuple(self.exprs(items.iter())?),
            Expression::Object(object) => {
                let entries = object.iter().map(|(k, v)| Ok((self.key(k)?, self.expr(v.expr())?)));
                ExprKind::Object(entries.collect::<Result<_, _>>()?)
            }
            Expression::Parenthesis(it) => ExprKind::Parenthesis(self.expr(it.inner())?.into()),
            Expression::Variable(it) => reference(it, Vec::new(), self.written(it)),
            Expression::Traversal(it) => self.traversal(it, span)?,
            Expression::FuncCall(it) => {
                let path = it.name.namespace.iter().chain([&it.name.name]);
                let text = path.map(|part| part.as_str()).collect::<Vec<_>>().join("::");
                ExprKind::Call(Box::new(Call {
                    name: Name { text, span: self.span(&it.name.name) },
                    args: self.exprs(it.args.iter())?,
                    expands_last: it.args.expand_final(),
                }))
            }
            Expression::UnaryOp(it) => {
                ExprKind::Unary(*it.operator.value(), self.expr(&it.expr)?.into())
            }
            Expression::BinaryOp(it) => {
                let operands = [self.expr(&it.lhs_expr)?, self.expr(&it.rhs_expr)?];
                ExprKind::Binary(*it.operator.value(), operands.into())
            }
            Expression::Conditional(it) => ExprKind::Conditional(Box::new([
                self.expr(&it.cond_expr)?,
                self.expr(&it.true_expr)?,
                self.expr(&it.false_expr)?,
            ])),
            Expression::ForExpr(it) => ExprKind::For(Box::new(For {
                over: Loop {
                    key_name: it.intro.key_var.as_ref().map(|name| name.as_str().into()),
                    value_name: it.intro.value_var.as_str().into(),
                    collection: self.expr(&it.intro.collection_expr)?,
                },
                key: it.key_expr.as_ref().map(|key| self.expr(key)).transpose()?,
                value: self.expr(&it.value_expr)?,
                groups: it.grouping,
                condition: it.cond.as_ref().map(|cond| self.expr(&cond.expr)).transpose()?,
            })),
        };
        Ok(Expr { kind, span })
    }

    fn exprs<'e>(
        &mut self,
        all: impl Iterator<Item = &'e Expression>,
    ) -> Result<Vec<Expr>, SyntaxError> {
        all.map(|expr| self.expr(expr)).collect()
    }

    /// Keys are taken from the original text, because a repeated key was renamed for the parser.
    fn key(&mut self, key: &ObjectKey) -> Result<Expr, SyntaxError> {
        let (span, written) = (self.span(key), self.written(key));
        let literal = |text: &str| Ok(Expr { kind: ExprKind::Literal(text.into()), span });
        match key {
            ObjectKey::Ident(_)
            | ObjectKey::Expression(Expression::Null(_) | Expression::Bool(_)) => literal(written),
            ObjectKey::Expression(Expression::String(parsed)) => {
                if written.get(1..written.len().saturating_sub(1)) == Some(parsed.as_str()) {
                    return literal(parsed);
                }
                parse_expression(written, span)
            }
            ObjectKey::Expression(expr) => match self.expr(expr)? {
                Expr { kind: ExprKind::Reference(it), .. } if it.quoting == Quoting::Bare => {
                    Err(SyntaxError::new(span, "ambiguous key")
                        .help("put it in quotes if it is text, or in parentheses for its value"))
                }
                key => Ok(key),
            },
        }
    }

    fn traversal(&mut self, traversal: &Traversal, span: Span) -> Result<ExprKind, SyntaxError> {
        if traversal.operators.len() > limits::NESTING {
            let message = format!("a chain of keys is past the limit of {}", limits::NESTING);
            return Err(SyntaxError::new(span, message));
        }
        let mut steps = self.steps(&traversal.operators)?;
        let Expression::Variable(root) = &traversal.expr else {
            return Ok(ExprKind::Traversal(self.expr(&traversal.expr)?.into(), steps));
        };
        let literal = |step: &Step| match step {
            Step::Key(key) if matches!(key.kind, ExprKind::Literal(_)) => Some(key.clone()),
            _ => None,
        };
        let keys: Vec<_> = steps.iter().map_while(literal).collect();
        let steps = steps.split_off(keys.len());
        let start = root.span().unwrap_or_default();
        let last = traversal.operators[..keys.len()].last().and_then(Spanned::span);
        let written = self.text.get(start.start..last.map_or(start.end, |last| last.end));
        let kind = reference(root, keys, written.unwrap_or(root));
        Ok(if steps.is_empty() {
            kind
        } else {
            ExprKind::Traversal(Expr { kind, span }.into(), steps)
        })
    }

    fn steps(
        &mut self,
        mut rest: &[Decorated<TraversalOperator>],
    ) -> Result<Vec<Step>, SyntaxError> {
        use TraversalOperator::{AttrSplat, FullSplat, GetAttr, Index, LegacyIndex};
        let mut steps = Vec::new();
        while let Some((operator, after)) = rest.split_first() {
            let span = self.span(operator);
            let key = |key: Value| Step::Key(Expr { kind: ExprKind::Literal(key), span });
            rest = after;
            steps.push(match operator.value() {
                GetAttr(name) => key(name.as_str().into()),
                LegacyIndex(index) => key(Number::from(i128::from(*index.value())).into()),
                Index(expr) => Step::Key(self.expr(expr)?),
                FullSplat(_) => Step::Splat(self.steps(std::mem::take(&mut rest))?),
                AttrSplat(_) => {
                    let dotted = rest.iter().map(Decorated::value);
                    let count = dotted.take_while(|it| matches!(it, GetAttr(_) | LegacyIndex(_)));
                    let (each, after) = rest.split_at(count.count());
                    rest = after;
                    Step::Splat(self.steps(each)?)
                }
            });
        }
        Ok(steps)
    }
}

fn reference(root: &Ident, keys: Vec<Expr>, written: &str) -> ExprKind {
    ExprKind::Reference(Box::new(Reference {
        root: root.as_str().into(),
        keys,
        placeholder: format!("${{{written}}}"),
        quoting: Quoting::Bare,
    }))
}
