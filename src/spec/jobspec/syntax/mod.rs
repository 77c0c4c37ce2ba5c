//! Parses HCL (with hcl-edit) or JSON into one syntax tree.

mod error;
mod explain;
mod json;
mod lower;
mod scan;
mod template;
mod tree;

use std::sync::Arc;

pub use hcl::edit::expr::{BinaryOperator, UnaryOperator};
pub use json::{JsonStrings, blocks_in_json, parse_json};
pub use lower::parse_expression;
pub use tree::{
    Attribute, Block, Body, Call, Expr, ExprKind, For, Loop, Name, Quoting, Reference, Step,
    TemplatePart,
};

use super::{Diagnostic, SourceFile, limits};
use lower::Lowering;

pub fn is_json(text: &str) -> bool {
    let after_brace = text.trim_start().strip_prefix('{');
    after_brace.is_some_and(|rest| !rest.starts_with(['{', '%', '#']))
}

/// Refuses at once what would take a parser too long.
pub fn check_limits(file: &Arc<SourceFile>) -> Result<(), Diagnostic> {
    scan::scan(&file.text).over_limit.map_or(Ok(()), |it| Err(it.into_diagnostic(file)))
}

/// Parses a file in either syntax. Anything legal but surprising is added to `warnings`.
pub fn parse(
    file: &Arc<SourceFile>,
    json_strings: JsonStrings,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Body, Diagnostic> {
    if is_json(&file.text) {
        return parse_json(file, json_strings).map(|root| json::body_of(&root));
    }
    let mut scanned = scan::scan(&file.text);
    if let Some(over_limit) = scanned.over_limit.take() {
        return Err(over_limit.into_diagnostic(file));
    }
    let mut attempts = (4 * limits::FILE_BYTES / file.text.len().max(1)).min(200);
    let body = loop {
        match hcl::edit::parser::parse_body(&scanned.text) {
            Ok(body) if scanned.unclosed.is_none() => break body,
            Ok(_) => return Err(explain::explain(file, None, scanned.unclosed)),
            Err(error) if attempts > 0 && scanned.hide_repeated_key(&error) => attempts -= 1,
            Err(error) => return Err(explain::explain(file, Some(&error), scanned.unclosed)),
        }
    };
    let mut lowering = Lowering::new(&file.text, None);
    let body = lowering.body(&body).map_err(|error| error.into_diagnostic(file))?;
    warnings.extend(lowering.crlf_heredoc.map(|span| {
        Diagnostic::warning("this heredoc keeps its Windows line endings (CRLF), as in Nomad")
            .at(file, span)
            .help("scripts and env files break on them; save the file with LF endings")
    }));
    Ok(body)
}

/// Parses a file that is all template, as Terraform's `templatefile` takes.
pub fn parse_template(file: &Arc<SourceFile>) -> Result<Vec<TemplatePart>, Diagnostic> {
    let scanned = scan::scan_template(&file.text);
    if let Some(error) = scanned.over_limit.or(scanned.unclosed) {
        return Err(error.into_diagnostic(file));
    }
    let parsed = hcl::edit::parser::parse_template(&scanned.text).map_err(|error| {
        let at = file.text.floor_char_boundary(error.location().offset());
        let help = "each `%{ if }` and `%{ for }` needs its end; to pass `${` or `%{` on as text, write `$${` or `%%{`";
        Diagnostic::error("this is not valid in a template").at(file, (at..at).into()).help(help)
    })?;
    Lowering::new(&file.text, None)
        .template_file(parsed.iter())
        .map_err(|error| error.into_diagnostic(file))
}
