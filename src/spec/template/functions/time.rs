//! Times, which are always in UTC, and Go's way of formatting them by example.

use jiff::Timestamp;

use super::call::{Call, CallResult, Function};
use crate::model::Time;
use crate::spec::template::value::Value;

pub const KIND: &str = "time";
const RFC3339: &str = "2006-01-02T15:04:05Z07:00";

/// The parts of Go's reference time, longest first, as `strftime` spells them.
const PARTS: [(&str, &str); 29] = [
    ("January", "%B"),
    ("Jan", "%b"),
    ("Monday", "%A"),
    ("Mon", "%a"),
    ("MST", "UTC"),
    ("2006", "%Y"),
    ("002", "%j"),
    ("01", "%m"),
    ("02", "%d"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S"),
    ("06", "%y"),
    ("15", "%H"),
    ("_2006", "_%Y"),
    ("_2", "%e"),
    ("1", "%-m"),
    ("2", "%-d"),
    ("3", "%-I"),
    ("4", "%-M"),
    ("5", "%-S"),
    ("PM", "%p"),
    ("pm", "%P"),
    ("Z07:00", "Z"),
    ("Z0700", "Z"),
    ("Z07", "Z"),
    ("-07:00", "+00:00"),
    ("-0700", "+0000"),
    ("-07", "+00"),
];

pub const FUNCTIONS: &[Function] = &[("timestamp", 0..=1, |a| {
    let now = a.state.inputs.now.to_timestamp();
    match &*a.optional_text(0)? {
        "unix" => Ok(now.as_second().to_string().into()),
        "" => format(now, RFC3339).map(Value::from),
        layout => format(now, layout).map(Value::from),
    }
})];

pub const METHODS: &[Function] = &[
    ("Format", 1..=1, |a| {
        a.state.spend(a.bytes(0)?.len() * 32)?;
        format(timestamp(a)?, &a.text(0)?).map(Value::from)
    }),
    ("Unix", 0..=0, |a| Ok(timestamp(a)?.as_second().into())),
    ("UTC", 0..=0, |a| Ok(a.last().clone())),
    ("Time", 0..=0, |a| Ok(a.last().clone())),
    ("String", 0..=0, |a| a.text(0).map(Value::from)),
];

pub fn value(time: Timestamp) -> Value {
    let text = format(time, "2006-01-02 15:04:05.999999999 -0700 MST").unwrap_or_default();
    Value::struct_with_text(KIND, &text, [("UnixNano", (time.as_nanosecond() as i64).into())])
}

/// Returns the time that a method was called on.
fn timestamp(a: &Call) -> CallResult<Timestamp> {
    match a.last().field("UnixNano") {
        Some(Value::Int(nanos)) => Ok(Time(*nanos).to_timestamp()),
        _ => Err("it is not a time".into()),
    }
}

fn format(time: Timestamp, mut layout: &str) -> CallResult<String> {
    let mut out = String::new();
    while let Some(first) = layout.chars().next() {
        let rest = &layout[first.len_utf8()..];
        let digits = &rest[..rest.bytes().take(10).take_while(u8::is_ascii_digit).count()];
        let is_all =
            |digit| (1..10).contains(&digits.len()) && digits.bytes().all(|it| it == digit);
        if ".,".contains(first) && (is_all(b'0') || is_all(b'9')) {
            let fraction = format!("{first}{:09}", time.subsec_nanosecond().unsigned_abs());
            let fraction = &fraction[..=digits.len()];
            out += if is_all(b'9') {
                fraction.trim_end_matches('0').trim_end_matches(first)
            } else {
                fraction
            };
            layout = &rest[digits.len()..];
        } else if let Some((part, directive)) =
            PARTS.iter().find(|(part, _)| layout.starts_with(part))
        {
            out +=
                &jiff::fmt::strtime::format(directive, time).map_err(|error| error.to_string())?;
            layout = &layout[part.len()..];
        } else {
            out.push(first);
            layout = rest;
        }
    }
    Ok(out)
}
