//! Adds a value to the text of `trueup.hcl`. It only inserts, at places that hcl-edit has found, because
//! printing the parsed file again would change its line ends.

use std::ops::Range;

use hcl::edit::Span as _;
use hcl::edit::expr::Object;
use hcl::edit::structure::{Block, Body};

const INDENT: &str = "  ";

/// New text for a range of a file. Its lines end in `\n`, whatever the file's do.
#[derive(Clone, Debug)]
pub struct TextEdit {
    pub range: Range<usize>,
    pub text: String,
}

/// Adds `entry`, such as `tag = "1"`, to the `vars` of a block. Each step of `path` is a block's name and the
/// labels that it may have, and a block that is missing is made with the first of them.
pub fn add_to_vars(
    text: &str,
    path: &[(&str, Vec<String>)],
    entry: &str,
) -> Result<TextEdit, String> {
    let file = hcl::edit::parser::parse_body(text).map_err(|_| "it is not plain HCL")?;
    let (mut inside, mut missing) = (None::<&Block>, path);
    while let [(name, labels), rest @ ..] = missing {
        let body: &Body = inside.map_or(&file, |it| &it.body);
        let with =
            |label: &String| body.get_blocks(name).find(|it| it.has_labels(&[label.as_str()]));
        let Some(block) = labels.iter().rev().find_map(with) else { break };
        (inside, missing) = (Some(block), rest);
    }
    if let Some(vars) =
        inside.filter(|_| missing.is_empty()).and_then(|it| it.body.get_attribute("vars"))
    {
        let object = vars.value.as_object().ok_or("its `vars` is not written as { … }")?;
        return Ok(add_to_object(text, object, vars.value.span().unwrap_or_default(), entry));
    }
    let step = indentation_step(text, &file);
    let wrap = |inner: String, (name, labels): &(&str, Vec<String>)| {
        format!(
            "{name} {} {{\n{}}}\n",
            serde_json::Value::from(&*labels[0]),
            indented(&inner, step)
        )
    };
    let lines = missing.iter().rev().fold(format!("vars = {{ {entry} }}\n"), wrap);
    Ok(match inside {
        Some(block) => add_to_block(text, block, &lines, step),
        None => {
            let gap = match text {
                _ if text.trim().is_empty() || text.replace('\r', "").ends_with("\n\n") => "",
                _ if text.ends_with('\n') => "\n",
                _ => "\n\n",
            };
            insert(text.len(), format!("{gap}{lines}"))
        }
    })
}

fn insert(at: usize, text: String) -> TextEdit {
    TextEdit { range: at..at, text }
}

fn indented(lines: &str, by: &str) -> String {
    lines.lines().map(|it| format!("{by}{it}\n")).collect()
}

/// What stands before a position in its line.
fn line_before(text: &str, at: usize) -> &str {
    text[..at].rsplit('\n').next().unwrap_or_default()
}

fn indentation_at(text: &str, at: usize) -> &str {
    let line = line_before(text, at);
    &line[..line.len() - line.trim_start().len()]
}

/// How far the file indents the content of a block.
fn indentation_step<'a>(text: &'a str, file: &Body) -> &'a str {
    let starts = file.blocks().filter_map(|it| Some(it.body.iter().next()?.span()?.start));
    starts.map(|at| indentation_at(text, at)).find(|it| !it.is_empty()).unwrap_or(INDENT)
}

fn add_to_object(text: &str, object: &Object, span: Range<usize>, entry: &str) -> TextEdit {
    let close = span.end.saturating_sub(1);
    let last = object.iter().last().and_then(|(key, value)| key.span().zip(value.expr().span()));
    let before_close = line_before(text, close);
    match last {
        _ if before_close.trim().is_empty() => {
            let indent = last.map_or(format!("{before_close}{INDENT}"), |it| {
                indentation_at(text, it.0.start).to_owned()
            });
            insert(close - before_close.len(), indented(entry, &indent))
        }
        Some((_, value)) => insert(value.end, format!(", {entry}")),
        None if before_close.ends_with(' ') => insert(close, format!("{entry} ")),
        None => insert(close, format!(" {entry} ")),
    }
}

fn add_to_block(text: &str, block: &Block, lines: &str, step: &str) -> TextEdit {
    let span = block.span().unwrap_or_default();
    let (close, outer) = (span.end.saturating_sub(1), indentation_at(text, span.start));
    let is_block = !lines.starts_with("vars");
    let gap = if is_block && !block.body.is_empty() { "\n" } else { "" };
    let (lines, before_close) =
        (indented(lines, &format!("{outer}{step}")), line_before(text, close));
    if before_close.trim().is_empty() {
        return insert(close - before_close.len(), format!("{gap}{lines}"));
    }
    // A block on one line can hold only one setting, so it is spread over several.
    match block.body.iter().next().and_then(|it| it.span()).filter(|_| block.body.prefer_oneline())
    {
        Some(first) => {
            let (start, own) =
                (text[..first.start].trim_end().len(), text[first.start..close].trim_end());
            TextEdit {
                range: start..close,
                text: format!("\n{outer}{step}{}\n{gap}{lines}{outer}", own.replace("\r\n", "\n")),
            }
        }
        None => TextEdit {
            range: text[..close].trim_end().len()..close,
            text: format!("\n{gap}{lines}{outer}"),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_goes_into_the_deepest_block_that_is_there() {
        let path = [("environment", vec!["prod".to_owned()]), ("job", vec!["web".to_owned()])];
        let job = "  job \"web\" {\n    vars = { tag = 1 }\n  }\n";
        let within = |job: &str| format!("environment \"prod\" {{\n{job}}}\n");
        let vars = |vars: &str| within(&format!("  job \"web\" {{\n    vars = {vars}\n  }}\n"));
        for (before, after) in [
            (String::new(), within(job)),
            ("name = \"a\" # b".into(), format!("name = \"a\" # b\n\n{}", within(job))),
            ("environment \"prod\" {}\n".into(), within(job)),
            ("environment \"prod\" { a = 1 }\n".into(), within(&format!("  a = 1\n\n{job}"))),
            (within("  job \"web\" { }\n"), within(job)),
            (
                within("\ta = 1 # }\n"),
                within("\ta = 1 # }\n\n\tjob \"web\" {\n\t\tvars = { tag = 1 }\n\t}\n"),
            ),
            (vars("{}"), vars("{ tag = 1 }")),
            (vars("{ a = \"}\", }"), vars("{ a = \"}\", tag = 1, }")),
            (
                vars("{\n       a = 2 # two\n    }"),
                vars("{\n       a = 2 # two\n       tag = 1\n    }"),
            ),
        ] {
            let (edit, mut text) =
                (add_to_vars(&before, &path, "tag = 1").unwrap(), before.clone());
            text.replace_range(edit.range, &edit.text);
            assert_eq!(text, after, "{before}");
        }
    }
}
