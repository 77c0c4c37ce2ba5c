//! Converts fields of a JSON reply to template values. A missing field becomes Go's zero value.

use serde_json::Value as Json;

use crate::spec::template::value::Value;

/// Returns the items of a JSON array, and nothing for any other value.
pub fn each(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().into_iter().flatten()
}

pub fn text_of(json: &Json) -> Value {
    json.as_str().unwrap_or("").into()
}

pub fn int_of(json: &Json) -> Value {
    json.as_i64().unwrap_or(0).into()
}

pub fn sorted_texts(json: &Json) -> Value {
    let mut texts: Vec<_> = each(json).filter_map(Json::as_str).collect();
    texts.sort_unstable();
    Value::from_iter(texts)
}

pub fn map_of_texts(json: &Json) -> Value {
    let entries =
        json.as_object().into_iter().flatten().map(|(key, it)| (key.clone(), text_of(it)));
    Value::map_with_zero(entries, "".into())
}
