//! A list of the parts of a JSON reply that a role may see. Whatever it does not list is left out.

use serde_json::{Value, json};

const HIDDEN: &str = "(hidden from this token)";

/// The view of a list is that of each of its items.
pub enum View {
    /// Text, a number or a flag, but no object.
    Plain,
    /// Everything, at any depth.
    Whole,
    /// Only whether there is a text.
    Presence,
    /// Only the sum of the numbers in a map, whose keys are hidden.
    Sum,
    /// An object with the plain fields whose names are in the text, and with the other fields that
    /// have a view of their own.
    Object(&'static str, &'static [(&'static str, &'static View)]),
    /// A map with all its keys.
    MapOf(&'static View),
}

impl View {
    pub fn of(&self, value: Value) -> Value {
        match (self, value) {
            (Self::Whole, value) => value,
            (_, Value::Array(items)) => items.into_iter().map(|item| self.of(item)).collect(),
            (Self::Plain, value) if !value.is_object() => value,
            (Self::Presence, Value::String(text)) => {
                if text.is_empty() { "" } else { HIDDEN }.into()
            }
            (Self::Sum, Value::Object(counts)) if !counts.is_empty() => {
                json!({HIDDEN: counts.values().filter_map(Value::as_u64).sum::<u64>()})
            }
            (Self::MapOf(view), Value::Object(map)) => {
                map.into_iter().map(|(key, item)| (key, view.of(item))).collect()
            }
            (Self::Object(plain, nested), Value::Object(mut fields)) => {
                let plain = plain.split_whitespace().map(|name| (name, &Self::Plain));
                let listed = plain.chain(nested.iter().copied());
                listed.filter_map(|(name, it)| Some((name, it.of(fields.remove(name)?)))).collect()
            }
            _ => Value::Null,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_hidden_until_it_is_listed_at_any_depth() {
        const GROUP: View = View::Object("Count", &[("Why", &View::Presence), ("By", &View::Sum)]);
        const JOB: View = View::Object("ID Grown", &[("Groups", &View::MapOf(&GROUP))]);
        let group = json!({"Count": 2, "New": "x", "Why": "x", "By": {"x": 1, "y": 2}});
        let jobs = json!([{"ID": "web", "New": "x", "Grown": [{"x": 1}], "Groups": {"g": group}}]);

        let group = json!({"Count": 2, "Why": HIDDEN, "By": {HIDDEN: 3}});
        assert_eq!(JOB.of(jobs), json!([{"ID": "web", "Grown": [null], "Groups": {"g": group}}]));
    }
}
