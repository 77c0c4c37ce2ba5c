//! `yamlencode`, byte for byte as Nomad writes it: a changed byte in a template restarts a task.

use super::json_encode::to_json;
use crate::spec::jobspec::value::Value;

/// A quoted string is folded at the first space past this column.
const WIDTH: usize = 80;

pub fn encode(value: &Value) -> String {
    let mut writer = Writer { out: String::new(), column: 0 };
    writer.node(value, 0);
    writer.new_line(0);
    if matches!(value, Value::Null | Value::Bool(_) | Value::Number(_)) {
        writer.write("...\n");
    }
    writer.out
}

struct Writer {
    out: String,
    column: usize,
}

fn is_block(value: &Value) -> bool {
    value.items().is_ok_and(|items| !items.is_empty())
        || value.entries().is_ok_and(|it| !it.is_empty())
}

fn is_printable(c: char) -> bool {
    matches!(c, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}')
        && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}')
}

impl Writer {
    fn write(&mut self, text: &str) {
        self.out += text;
        self.column = if text.ends_with('\n') { 0 } else { self.column + text.chars().count() };
    }

    fn new_line(&mut self, indent: usize) {
        if self.column > 0 {
            self.write("\n");
        }
        self.write(&" ".repeat(indent));
    }

    /// `indent` is the column of a collection's entries, or of a string's further lines.
    fn node(&mut self, value: &Value, indent: usize) {
        match value {
            Value::Sequence(_, it) if is_block(value) => {
                for (index, item) in it.items.iter().enumerate() {
                    if index > 0 {
                        self.new_line(indent);
                    }
                    self.write("- ");
                    self.node(item, indent + 2);
                }
            }
            Value::Mapping(_, it) if is_block(value) => {
                for (index, (key, value)) in it.items.iter().enumerate() {
                    if index > 0 {
                        self.new_line(indent);
                    }
                    self.quoted(key, None);
                    self.write(":");
                    let is_list = is_block(value) && value.items().is_ok();
                    let inner = if is_list { indent } else { indent + 2 };
                    if is_block(value) {
                        self.new_line(inner)
                    } else {
                        self.write(" ")
                    }
                    self.node(value, inner);
                }
            }
            Value::String(text) => {
                let fits_block =
                    text.chars().all(is_printable) && !text.ends_with(' ') && !text.contains(" \n");
                if text.contains('\n') && fits_block {
                    self.literal(text, indent.max(2));
                } else {
                    self.quoted(text, Some(indent.max(2)));
                }
            }
            other => self.write(&to_json(other)),
        }
    }

    fn literal(&mut self, text: &str, indent: usize) {
        self.write(if text.starts_with([' ', '\n']) { "|2" } else { "|" });
        self.write(match text {
            _ if !text.ends_with('\n') => "-\n",
            _ if text == "\n" || text.ends_with("\n\n") => "+\n",
            _ => "\n",
        });
        for line in text.split_inclusive('\n') {
            self.new_line(if line == "\n" { 0 } else { indent });
            self.write(line);
        }
    }

    fn quoted(&mut self, text: &str, fold_to: Option<usize>) {
        self.write("\"");
        for (at, c) in text.char_indices() {
            let may_fold = || at > 0 && at + 1 < text.len() && !text[..at].ends_with(' ');
            match (c, fold_to) {
                (' ', Some(indent)) if self.column > WIDTH && may_fold() => {
                    self.new_line(indent);
                    if text[at + 1..].starts_with(' ') {
                        self.write("\\");
                    }
                }
                _ => self.write(&escape(c)),
            }
        }
        self.write("\"");
    }
}

fn escape(c: char) -> String {
    const SPECIAL: &str = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{2028}\u{2029}";
    let short = SPECIAL.chars().zip("0abtnvfre\"\\NLP".chars()).find(|(special, _)| *special == c);
    match (short, u32::from(c)) {
        (Some((_, letter)), _) => format!("\\{letter}"),
        _ if is_printable(c) => c.into(),
        (_, code @ ..=0xff) => format!("\\x{code:02X}"),
        (_, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (_, code) => format!("\\U{code:08X}"),
    }
}
