//! `jsonencode`, byte for byte as Nomad writes it.

use crate::spec::jobspec::value::Value;

/// Encodes as Go does: keys are sorted, numbers are exact, and HTML's special characters are
/// escaped.
pub fn to_json(value: &Value) -> String {
    let quote = |text: &str| {
        let quoted = serde_json::Value::from(text).to_string();
        let escape = |text: String, c: char| text.replace(c, &format!("\\u{:04x}", u32::from(c)));
        ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(quoted, escape)
    };
    match value {
        Value::Null => "null".into(),
        Value::Bool(truth) => truth.to_string(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => quote(text),
        Value::Sequence(_, it) => {
            format!("[{}]", it.items.iter().map(to_json).collect::<Vec<_>>().join(","))
        }
        Value::Mapping(_, it) => {
            let entries = it.items.iter().map(|(k, v)| format!("{}:{}", quote(k), to_json(v)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(","))
        }
    }
}
