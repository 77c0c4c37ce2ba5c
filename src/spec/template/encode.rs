//! Encodes values as JSON and as TOML, byte for byte as Go's encoders do.

use super::format;
use super::value::{Entries, Value, check_size};

#[derive(Clone, Copy)]
pub struct Json {
    pub pretty: bool,
    pub escapes_html: bool,
}

/// Returns a map's entries or a struct's fields, and `None` for any other value.
pub fn members(value: &Value) -> Option<Vec<(String, Value)>> {
    match value {
        Value::Map(map) => Some(map.entries.borrow().clone().into_iter().collect()),
        Value::Struct(object) if object.text.is_none() => {
            Some(object.fields.iter().map(|(name, it)| (name.to_string(), it.clone())).collect())
        }
        _ => None,
    }
}

impl Json {
    pub fn of(self, value: &Value) -> Result<String, String> {
        let mut out = String::new();
        self.write(value, 0, &mut out).and(Ok(out))
    }

    fn write(self, value: &Value, depth: usize, out: &mut String) -> Result<(), String> {
        let (items, [open, close]): (Vec<_>, _) = match (value, members(value)) {
            (Value::List(items), _) => {
                (items.iter().map(|it| (None, it.clone())).collect(), ['[', ']'])
            }
            (_, Some(members)) => {
                (members.into_iter().map(|(key, it)| (Some(key), it)).collect(), ['{', '}'])
            }
            _ => return self.scalar(value).map(|text| *out += &text),
        };
        let new_line =
            |depth| if self.pretty { format!("\n{}", "  ".repeat(depth)) } else { String::new() };
        out.push(open);
        for (at, (key, item)) in items.iter().enumerate() {
            out.extend((at > 0).then_some(','));
            *out += &new_line(depth + 1);
            if let Some(key) = key {
                *out += &(self.quote(key) + if self.pretty { ": " } else { ":" });
            }
            self.write(item, depth + 1, out)?;
        }
        if !items.is_empty() {
            *out += &new_line(depth);
        }
        out.push(close);
        Ok(())
    }

    fn scalar(self, value: &Value) -> Result<String, String> {
        Ok(match (value, value.as_text()) {
            (_, Some(text)) => self.quote(&text),
            (Value::Nil, _) => "null".into(),
            (Value::Float(number), _) if !number.is_finite() => {
                return Err("JSON has no such number".into());
            }
            (Value::Float(number), _) => format::shortest(*number, -6, 21).replace("e-0", "e-"),
            _ => format::plain_text(value),
        })
    }

    fn quote(self, text: &str) -> String {
        let mut out = String::new();
        for c in serde_json::Value::from(text).to_string().chars() {
            match matches!(c, '\u{2028}' | '\u{2029}') || (self.escapes_html && "<>&".contains(c)) {
                true => out += &format!("\\u{:04x}", u32::from(c)),
                false => out.push(c),
            }
        }
        out
    }
}

pub fn toml(table: &Entries) -> Result<String, String> {
    let mut out = String::new();
    write_table(&[], &Vec::from_iter(table.clone()), &mut out)?;
    Ok(out.trim().to_owned())
}

fn toml_text(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
}

fn toml_key(key: &str) -> String {
    let is_bare =
        !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_bare { key.to_owned() } else { toml_text(key) }
}

/// Returns the tables that a value is written as: one for a map, and one for each map in a list of
/// maps.
fn tables_of(value: &Value) -> Option<Vec<Vec<(String, Value)>>> {
    match value {
        Value::List(items) if !items.is_empty() => items.iter().map(members).collect(),
        _ => members(value).map(|table| vec![table]),
    }
}

fn write_table(path: &[String], table: &[(String, Value)], out: &mut String) -> Result<(), String> {
    let indent = "  ".repeat(path.len());
    for (key, value) in table.iter().filter(|(_, it)| *it != Value::Nil && tables_of(it).is_none())
    {
        *out += &format!("{indent}{} = {}\n", toml_key(key), toml_value(value)?);
    }
    for (key, value) in table {
        for inner in tables_of(value).unwrap_or_default() {
            let path = [path, &[toml_key(key)]].concat();
            *out += &match (value, path.join(".")) {
                (Value::List(_), name) => format!("\n{indent}[[{name}]]\n"),
                (_, name) => {
                    format!("{}{indent}[{name}]\n", if path.len() == 1 { "\n" } else { "" })
                }
            };
            check_size(out.len(), 1)?;
            write_table(&path, &inner, out)?;
        }
    }
    Ok(())
}

fn toml_value(value: &Value) -> Result<String, String> {
    let joined = |parts: Result<Vec<String>, String>| parts.map(|it| it.join(", "));
    Ok(match (value, value.as_text(), members(value)) {
        (_, Some(text), _) => toml_text(&text),
        (_, _, Some(table)) => {
            let pairs = table
                .iter()
                .map(|(key, it)| Ok(format!("{} = {}", toml_key(key), toml_value(it)?)));
            format!("{{{}}}", joined(pairs.collect())?)
        }
        (Value::List(items), ..) => {
            format!("[{}]", joined(items.iter().map(toml_value).collect())?)
        }
        (Value::Nil, ..) => return Err("TOML has no nil".into()),
        (Value::Float(number), ..) => match format::shortest(*number, -4, 6).to_lowercase() {
            text if text.contains(['.', 'e', 'n']) => text,
            text => text + ".0",
        },
        _ => format::plain_text(value),
    })
}
