//! `yamldecode`, which builds a value from yaml-rust2's events and reads plain scalars as Nomad
//! does.

use std::collections::BTreeMap;

use yaml_rust2::parser::{Event, Parser, Tag};
use yaml_rust2::scanner::TScalarStyle;

use super::error::{CallResult, check_size, refusal};
use crate::spec::jobspec::limits;
use crate::spec::jobspec::value::{Entries, Number, Value};

struct Decoder<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: BTreeMap<usize, Value>,
    /// An alias counts in full each time, so that a few lines cannot expand without bound.
    bytes: usize,
}

pub fn decode(text: &str) -> CallResult {
    let mut decoder =
        Decoder { parser: Parser::new_from_str(text), anchors: BTreeMap::new(), bytes: 0 };
    decoder.next()?;
    if decoder.next()? != Event::DocumentStart {
        return Err("there is no YAML document".into());
    }
    let value = decoder.node(0)?.unwrap_or(Value::Null);
    match (decoder.next()?, decoder.next()?) {
        (Event::DocumentEnd, Event::StreamEnd) => Ok(value),
        _ => Err("there is more than one YAML document".into()),
    }
}

impl Decoder<'_> {
    fn next(&mut self) -> CallResult<Event> {
        Ok(self.parser.next_token().map_err(|error| format!("invalid YAML: {error}"))?.0)
    }

    /// Reads the next value, or returns `None` at the end of the enclosing collection.
    fn node(&mut self, depth: usize) -> CallResult<Option<Value>> {
        if depth > limits::VALUE_DEPTH {
            return Err(refusal(format!(
                "the YAML nests past the limit of {}",
                limits::VALUE_DEPTH
            )));
        }
        let (anchor, value) = match self.next()? {
            Event::Scalar(text, style, anchor, tag) => {
                (anchor, self.counted(scalar(&text, style, tag))?)
            }
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).ok_or("an alias refers to itself")?.clone();
                (0, self.counted(value)?)
            }
            Event::SequenceStart(anchor, _) => {
                self.counted(Value::Null)?;
                let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                (anchor, Value::tuple(items.collect::<CallResult<Vec<_>>>()?))
            }
            Event::MappingStart(anchor, _) => (anchor, self.mapping(depth)?),
            _ => return Ok(None),
        };
        self.anchors.insert(anchor, value.clone());
        Ok(Some(value))
    }

    fn counted(&mut self, value: Value) -> CallResult {
        self.bytes += value.bytes();
        check_size(self.bytes).map(|()| value)
    }

    fn mapping(&mut self, depth: usize) -> CallResult {
        self.counted(Value::Null)?;
        let mut entries = Entries::new();
        while let Some(key) = self.node(depth + 1)? {
            let (key, value) = (key.to_text()?, self.node(depth + 1)?.unwrap_or(Value::Null));
            if &*key == "<<" {
                entries.extend(value.entries()?.clone());
            } else {
                entries.insert(key, value);
            }
        }
        Ok(Value::object(entries))
    }
}

fn scalar(text: &str, style: TScalarStyle, tag: Option<Tag>) -> Value {
    if tag.map_or(style != TScalarStyle::Plain, |tag| tag.suffix == "str") {
        return text.into();
    }
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            Value::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Value::Bool(false)
        }
        _ => {
            let in_radix =
                |prefix, radix| i128::from_str_radix(text.strip_prefix(prefix)?, radix).ok();
            let number = in_radix("0x", 16).or_else(|| in_radix("0o", 8)).map(Number::from);
            match number.or_else(|| Number::parse(text).ok()) {
                Some(number) => number.into(),
                None if text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok() => {
                    format!("{text}T00:00:00Z").into()
                }
                None => text.into(),
            }
        }
    }
}
