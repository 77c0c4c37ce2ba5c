//! Text to a syntax tree, from HCL (parsed by hcl-edit) or from JSON.

mod error;
mod explain;
mod json;
mod lower;
mod scan;
mod template;
mod tree;

use std::sync::Arc;

pub use hcl::edit::expr::{BinaryOperator, UnaryOperator};
pub use json::{Strings, blocks_in_json, parse_json};
pub use lower::parse_expression;
pub use tree::{
    Attribute, Block, Body, Call, Expr, ExprKind, For, Loop, Name, Part, Reference, Setting, Step,
};

use super::{Diagnostic, SourceFile, limits};
use lower::Lowering;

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
