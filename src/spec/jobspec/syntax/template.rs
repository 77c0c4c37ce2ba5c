//! Lowers strings and heredocs, with `~` trimming and `<<-` indentation as Nomad applies them.
//!
//! Both work line by line and across directives, so the template is flattened into tokens first.

use hcl::edit::template::{Directive, Element, Strip};

use super::error::SyntaxError;
use super::lower::Lowering;
use super::tree::{Expr, ExprKind, Loop, Quoting, TemplatePart};
use crate::spec::jobspec::Span;

enum Token {
    /// Literal text. In a heredoc, each token holds at most one line.
    Text(String, Span),
    Interpolation(Expr),
    If(Expr),
    For(Box<Loop>),
    /// Ends a branch or a loop. An `if` always has two branches.
    End,
}

struct FlatTemplate {
    quoting: Quoting,
    tokens: Vec<Token>,
    trims_next: bool,
}

impl FlatTemplate {
    fn text(&mut self, written: &str, mut span: Span) {
        let text =
            if std::mem::take(&mut self.trims_next) { written.trim_start() } else { written };
        span.start += written.len() - text.len();
        self.tokens.push(Token::Text(text.to_owned(), span));
    }

    fn control(&mut self, token: Token, strip: Strip) {
        if let (true, Some(Token::Text(before, span))) =
            (strip.strip_start(), self.tokens.last_mut())
        {
            span.end =
                span.end.saturating_sub(before.len() - before.trim_end().len()).max(span.start);
            before.truncate(before.trim_end().len());
        }
        self.trims_next = strip.strip_end();
        self.tokens.push(token);
    }

    fn remove_indentation(&mut self) {
        let mut lines = Vec::new();
        let mut at_line_start = true;
        for token in &mut self.tokens {
            match token {
                Token::Text(text, _) => {
                    let ends_line = text.ends_with('\n');
                    if at_line_start && !(ends_line && text.trim().is_empty()) {
                        lines.push(text);
                    }
                    at_line_start = ends_line;
                }
                _ if at_line_start => return,
                _ => {}
            }
        }
        let indent = |line: &&mut String| line.chars().take_while(|c| c.is_whitespace()).count();
        let least = lines.iter().map(indent).min().unwrap_or_default();
        for line in lines {
            line.drain(..line.chars().take(least).map(char::len_utf8).sum::<usize>());
        }
    }
}

impl Lowering<'_> {
    pub(super) fn template<'e>(
        &mut self,
        elements: impl Iterator<Item = &'e Element>,
        quoting: Quoting,
        is_indented: bool,
    ) -> Result<ExprKind, SyntaxError> {
        let mut flat = FlatTemplate { quoting, tokens: Vec::new(), trims_next: false };
        self.flatten(elements.collect(), &mut flat)?;
        if is_indented {
            flat.remove_indentation();
        }
        let is_lone = flat.tokens.len() == 1;
        let mut parts = nest(&mut flat.tokens.into_iter(), true);
        Ok(match parts.as_mut_slice() {
            [] => ExprKind::Literal("".into()),
            [TemplatePart::Text(text, _)] => ExprKind::Literal(text.as_str().into()),
            // "${x}" is x itself, whatever its type.
            [TemplatePart::Interpolation(expr)] if is_lone => {
                ExprKind::Parenthesis(expr.clone().into())
            }
            _ => ExprKind::Template(parts),
        })
    }

    /// Each line stays a part of its own, so that an error in the result can point at it.
    pub(super) fn template_file<'e>(
        &mut self,
        elements: impl Iterator<Item = &'e Element>,
    ) -> Result<Vec<TemplatePart>, SyntaxError> {
        let mut flat =
            FlatTemplate { quoting: Quoting::InHeredoc, tokens: Vec::new(), trims_next: false };
        self.flatten(elements.collect(), &mut flat)?;
        Ok(nest(&mut flat.tokens.into_iter(), false))
    }

    fn flatten(
        &mut self,
        elements: Vec<&Element>,
        flat: &mut FlatTemplate,
    ) -> Result<(), SyntaxError> {
        for element in elements {
            match element {
                Element::Literal(text) if flat.quoting == Quoting::InQuotes => {
                    flat.text(text, self.span(text))
                }
                Element::Literal(text) => {
                    let mut at = self.span(text).start;
                    for line in self.written(text).split_inclusive('\n') {
                        flat.text(
                            &line.replace("$${", "${").replace("%%{", "%{"),
                            (at..at + line.len()).into(),
                        );
                        at += line.len();
                    }
                }
                Element::Interpolation(it) => {
                    let mut expr = self.expr(&it.expr)?;
                    if let ExprKind::Reference(reference) = &mut expr.kind {
                        reference.quoting = flat.quoting;
                        if it.strip == Strip::None {
                            reference.placeholder = self.written(element).to_owned();
                        }
                    }
                    flat.control(Token::Interpolation(expr), it.strip);
                }
                Element::Directive(directive) => self.flatten_directive(directive, flat)?,
            }
        }
        Ok(())
    }

    fn flatten_directive(
        &mut self,
        directive: &Directive,
        flat: &mut FlatTemplate,
    ) -> Result<(), SyntaxError> {
        match directive {
            Directive::If(it) => {
                flat.control(Token::If(self.expr(&it.if_expr.cond_expr)?), it.if_expr.strip);
                self.flatten(it.if_expr.template.iter().collect(), flat)?;
                if let Some(otherwise) = &it.else_expr {
                    flat.control(Token::End, otherwise.strip);
                    self.flatten(otherwise.template.iter().collect(), flat)?;
                }
                flat.control(Token::End, it.endif_expr.strip);
                if it.else_expr.is_none() {
                    flat.tokens.push(Token::End);
                }
            }
            Directive::For(it) => {
                let over = Loop {
                    key_name: it.for_expr.key_var.as_ref().map(|name| name.as_str().into()),
                    value_name: it.for_expr.value_var.as_str().into(),
                    collection: self.expr(&it.for_expr.collection_expr)?,
                };
                flat.control(Token::For(over.into()), it.for_expr.strip);
                self.flatten(it.for_expr.template.iter().collect(), flat)?;
                flat.control(Token::End, it.endfor_expr.strip);
            }
        }
        Ok(())
    }
}

fn nest(tokens: &mut impl Iterator<Item = Token>, joins_texts: bool) -> Vec<TemplatePart> {
    let mut parts = Vec::new();
    while let Some(token) = tokens.next() {
        let mut body = || nest(tokens, joins_texts);
        match (token, parts.last_mut()) {
            (Token::Text(text, _), Some(TemplatePart::Text(before, _))) if joins_texts => {
                before.push_str(&text)
            }
            (Token::Text(text, span), _) => parts.push(TemplatePart::Text(text, span)),
            (Token::Interpolation(expr), _) => parts.push(TemplatePart::Interpolation(expr)),
            (Token::If(test), _) => parts.push(TemplatePart::If(test, body(), body())),
            (Token::For(over), _) => parts.push(TemplatePart::For(over, body())),
            (Token::End, _) => break,
        }
    }
    parts
}
