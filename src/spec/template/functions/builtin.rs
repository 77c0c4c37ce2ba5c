//! The functions that are built into Go's template language.

use std::cmp::Ordering;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::call::{Call, CallResult, Function, UNLIMITED};
use crate::spec::template::format;
use crate::spec::template::value::Value;

const KEPT_IN_QUERIES: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b' ');

pub const FUNCTIONS: &[Function] = &[
    ("not", 1..=1, |a| Ok((!a.values[0].is_true()).into())),
    ("len", 1..=1, length),
    ("index", 1..=UNLIMITED, |a| a.values[1..].iter().try_fold(a.values[0].clone(), index)),
    ("slice", 1..=4, slice),
    ("call", 1..=UNLIMITED, |a| Err(a.wrong_type(0, "a function"))),
    ("print", 0..=UNLIMITED, |a| Ok(format::print(&a.values, false).into())),
    ("println", 0..=UNLIMITED, |a| {
        Ok([format::print(&a.values, true), b"\n".into()].concat().into())
    }),
    ("printf", 1..=UNLIMITED, |a| Ok(format::printf(&a.text(0)?, &a.values[1..])?.into())),
    ("eq", 2..=UNLIMITED, |a| equals_any(&a.values[0], &a.values[1..]).map(Value::from)),
    ("ne", 2..=2, |a| Ok((!equals_any(&a.values[0], &a.values[1..])?).into())),
    ("lt", 2..=2, |a| Ok(order(a)?.is_some_and(Ordering::is_lt).into())),
    ("le", 2..=2, |a| Ok(order(a)?.is_some_and(Ordering::is_le).into())),
    ("gt", 2..=2, |a| Ok(order(a)?.is_none_or(Ordering::is_gt).into())),
    ("ge", 2..=2, |a| Ok(order(a)?.is_none_or(Ordering::is_ge).into())),
    ("urlquery", 0..=UNLIMITED, |a| {
        Ok(percent_encode(&printed(a), KEPT_IN_QUERIES).to_string().replace(' ', "+").into())
    }),
    ("html", 0..=UNLIMITED, |a| Ok(escaped(a, html))),
    ("js", 0..=UNLIMITED, |a| Ok(escaped(a, javascript))),
];

fn length(a: &mut Call) -> CallResult {
    let length = match &a.values[0] {
        Value::List(items) => items.len(),
        Value::Map(map) => map.entries.borrow().len(),
        other => {
            other.as_bytes().ok_or_else(|| a.wrong_type(0, "a string, a list or a map"))?.len()
        }
    };
    Ok((length as i64).into())
}

fn index(within: Value, key: &Value) -> CallResult {
    let outside = |at, length| format!("there is no item {at} among {length}");
    match (&within, key, key.as_text()) {
        (Value::Map(map), _, Some(key)) => {
            Ok(map.entries.borrow().get(&*key).unwrap_or(&map.zero).clone())
        }
        (Value::List(items), Value::Int(at), _) => {
            items.get(*at as usize).cloned().ok_or_else(|| outside(at, items.len()))
        }
        (Value::Text(text), Value::Int(at), _) => text
            .get(*at as usize)
            .map(|it| Value::Int((*it).into()))
            .ok_or_else(|| outside(at, text.len())),
        _ => Err(format!("a {} cannot be indexed by a {}", within.kind(), key.kind())),
    }
}

pub fn slice(a: &mut Call) -> CallResult {
    let bound = |at| (at < a.values.len()).then(|| a.count(at)).transpose();
    let (start, end) = (bound(1)?.unwrap_or(0), bound(2)?);
    let part = match &a.values[0] {
        Value::List(items) => {
            items.get(start..end.unwrap_or(items.len())).map(|it| Value::List(it.into()))
        }
        _ => a
            .bytes(0)
            .map(|text| text.get(start..end.unwrap_or(text.len())).map(|it| it.to_vec().into()))?,
    };
    part.ok_or("the bounds are out of range".into())
}

fn equals_any(value: &Value, others: &[Value]) -> CallResult<bool> {
    for other in others {
        let are_texts = value.as_bytes().and(other.as_bytes()).is_some();
        let is_scalar = !matches!(value, Value::List(_) | Value::Map(_));
        let has_nil = *value == Value::Nil || *other == Value::Nil;
        if !(are_texts || has_nil || (is_scalar && value.kind() == other.kind())) {
            return Err(incomparable(value, other));
        }
        if value == other {
            return Ok(true);
        }
    }
    Ok(false)
}

fn incomparable(a: &Value, b: &Value) -> String {
    format!("a {} cannot be compared with a {}", a.kind(), b.kind())
}

fn order(a: &Call) -> CallResult<Option<Ordering>> {
    match (&a.values[0], &a.values[1]) {
        (Value::Int(x), Value::Int(y)) => Ok(x.partial_cmp(y)),
        (Value::Float(x), Value::Float(y)) => Ok(x.partial_cmp(y)),
        (x, y) => x
            .as_bytes()
            .zip(y.as_bytes())
            .map(|(x, y)| x.partial_cmp(y))
            .ok_or_else(|| incomparable(x, y)),
    }
}

fn printed(a: &Call) -> Vec<u8> {
    let shown = |it: &Value| if *it == Value::Nil { "<no value>".into() } else { it.clone() };
    format::print(&Vec::from_iter(a.values.iter().map(shown)), false)
}

fn escaped(a: &Call, escape: fn(char) -> String) -> Value {
    String::from_utf8_lossy(&printed(a)).chars().map(escape).collect::<String>().into()
}

fn html(c: char) -> String {
    match c {
        '"' | '\'' => format!("&#{};", u32::from(c)),
        '&' => "&amp;".into(),
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '\0' => "\u{fffd}".into(),
        _ => c.into(),
    }
}

fn javascript(c: char) -> String {
    match c {
        '\\' | '\'' | '"' => format!("\\{c}"),
        _ if "<>&=".contains(c) || c.is_control() || (c.is_whitespace() && c != ' ') => {
            format!("\\u{:04X}", u32::from(c))
        }
        _ => c.into(),
    }
}
