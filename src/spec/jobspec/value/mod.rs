//! The values of the job language.

mod convert;
mod number;

use std::collections::BTreeMap;
use std::sync::Arc;

use unicode_normalization::UnicodeNormalization;

pub use convert::{Type, unify};
pub use number::Number;

/// The size that every value counts for towards the limits, besides its text.
const NODE_BYTES: usize = 64;
/// A fraction counts for more, since arithmetic on it is slow.
const FRACTION_BYTES: usize = 2 << 10;

pub type Entries = BTreeMap<Arc<str>, Value>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Bool(bool),
    Number(Number),
    String(Arc<str>),
    Sequence(SequenceKind, Arc<Measured<Vec<Value>>>),
    Mapping(MappingKind, Arc<Measured<Entries>>),
    Null,
}

/// A list's elements share one type, and a tuple's need not. A list never equals a tuple.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SequenceKind {
    Tuple,
    List,
    Set,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MappingKind {
    Object,
    Map,
}

/// A collection with its depth and its full size. The size counts a shared element each time it
/// occurs, so that sharing cannot get around the limits.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Measured<C> {
    pub items: C,
    bytes: usize,
    depth: usize,
}

fn measure<'a>(values: impl Iterator<Item = &'a Value>) -> (usize, usize) {
    values.fold((NODE_BYTES, 1), |(bytes, depth), value| {
        (bytes.saturating_add(value.bytes()), depth.max(value.depth() + 1))
    })
}

impl Value {
    pub fn sequence(kind: SequenceKind, items: impl IntoIterator<Item = Self>) -> Self {
        let mut items: Vec<_> = items.into_iter().collect();
        if kind == SequenceKind::Set {
            items.sort();
            items.dedup();
            if items.iter().any(|item| item.depth() > 0) {
                items.sort_by_cached_key(Self::set_sort_key);
            }
        }
        let (bytes, depth) = measure(items.iter());
        Self::Sequence(kind, Arc::new(Measured { items, bytes, depth }))
    }

    /// Nomad orders a set of collections by their text, so that 10 comes before 9.
    fn set_sort_key(&self) -> String {
        let ended = |item: &Self| item.set_sort_key() + ";";
        match self {
            Self::Null => "~".into(),
            Self::Bool(truth) => if *truth { "T" } else { "F" }.into(),
            Self::Number(number) => number.to_string(),
            Self::String(text) => format!("{text:?}"),
            Self::Sequence(_, it) => {
                format!("[{}]", it.items.iter().map(ended).collect::<String>())
            }
            Self::Mapping(_, it) => {
                let entries = it.items.iter().map(|(key, item)| format!("{key:?}:{}", ended(item)));
                format!("{{{}}}", entries.collect::<String>())
            }
        }
    }

    pub fn tuple(items: impl IntoIterator<Item = Self>) -> Self {
        Self::sequence(SequenceKind::Tuple, items)
    }

    pub fn list<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::sequence(SequenceKind::List, items.into_iter().map(T::into))
    }

    pub fn mapping(kind: MappingKind, items: Entries) -> Self {
        let (bytes, depth) = measure(items.values());
        let bytes = bytes.saturating_add(items.keys().map(|key| key.len()).sum());
        Self::Mapping(kind, Arc::new(Measured { items, bytes, depth }))
    }

    pub fn object(items: impl IntoIterator<Item = (Arc<str>, Self)>) -> Self {
        Self::mapping(MappingKind::Object, items.into_iter().collect())
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::String(text) => NODE_BYTES + text.len(),
            Self::Sequence(_, it) => it.bytes,
            Self::Mapping(_, it) => it.bytes,
            Self::Number(number) if !number.is_cheap() => FRACTION_BYTES,
            _ => NODE_BYTES,
        }
    }

    pub fn depth(&self) -> usize {
        match self {
            Self::Sequence(_, it) => it.depth,
            Self::Mapping(_, it) => it.depth,
            _ => 0,
        }
    }

    /// Names the kind of value for messages. It never shows the value, which may be a secret.
    pub fn describe(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a bool",
            Self::Number(_) => "a number",
            Self::String(_) => "a string",
            Self::Sequence(SequenceKind::Set, _) => "a set",
            Self::Sequence(..) => "a list",
            Self::Mapping(MappingKind::Map, _) => "a map",
            Self::Mapping(..) => "an object",
        }
    }

    pub fn type_mismatch(&self, wanted: &str) -> String {
        format!("expected {wanted}, found {}", self.describe())
    }

    pub fn to_text(&self) -> Result<Arc<str>, String> {
        match self {
            Self::String(text) => Ok(text.clone()),
            Self::Number(number) => Ok(number.to_string().into()),
            Self::Bool(truth) => Ok(truth.to_string().into()),
            _ => Err(self.type_mismatch("a string")),
        }
    }

    pub fn to_number(&self) -> Result<Number, String> {
        match self {
            Self::Number(number) => Ok(number.clone()),
            Self::String(text) => Number::parse(text),
            _ => Err(self.type_mismatch("a number")),
        }
    }

    pub fn to_bool(&self) -> Result<bool, String> {
        match self {
            Self::Bool(truth) => Ok(*truth),
            Self::String(text) if matches!(&**text, "true" | "1") => Ok(true),
            Self::String(text) if matches!(&**text, "false" | "0") => Ok(false),
            _ => Err(self.type_mismatch("true or false")),
        }
    }

    pub fn items(&self) -> Result<&[Self], String> {
        match self {
            Self::Sequence(_, it) => Ok(&it.items),
            _ => Err(self.type_mismatch("a list")),
        }
    }

    pub fn entries(&self) -> Result<&Entries, String> {
        match self {
            Self::Mapping(_, it) => Ok(&it.items),
            _ => Err(self.type_mismatch("a map")),
        }
    }

    /// Returns the keys and values that `for` and `dynamic` loop over.
    pub fn pairs(&self) -> Result<Vec<(Self, Self)>, String> {
        Ok(match self {
            Self::Sequence(SequenceKind::Set, it) => {
                it.items.iter().map(|item| (item.clone(), item.clone())).collect()
            }
            Self::Sequence(_, it) => (0..).map(Self::count).zip(it.items.clone()).collect(),
            Self::Mapping(_, it) => {
                it.items.iter().map(|(k, v)| (Self::String(k.clone()), v.clone())).collect()
            }
            _ => return Err(self.type_mismatch("a list or map to loop over")),
        })
    }

    pub fn count(count: usize) -> Self {
        Number::from(count as i128).into()
    }

    /// A number that JSON cannot hold exactly becomes the nearest float.
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Null => serde_json::Value::Null,
            Self::Bool(truth) => (*truth).into(),
            Self::Number(it) => it.whole::<i64>().map_or_else(|| it.to_f64().into(), Into::into),
            Self::String(text) => (**text).into(),
            Self::Sequence(_, it) => it.items.iter().map(Self::to_json).collect(),
            Self::Mapping(_, it) => it.items.iter().map(|(k, v)| (&**k, v.to_json())).collect(),
        }
    }

    /// Returns every string and number in the value, as text.
    pub fn leaves(&self) -> Vec<String> {
        match self {
            Self::String(text) => vec![text.to_string()],
            Self::Number(number) => vec![number.to_string()],
            Self::Sequence(_, it) => it.items.iter().flat_map(Self::leaves).collect(),
            Self::Mapping(_, it) => it.items.values().flat_map(Self::leaves).collect(),
            Self::Null | Self::Bool(_) => Vec::new(),
        }
    }
}

/// Nomad keeps every string in Unicode's composed form.
impl From<&str> for Value {
    fn from(text: &str) -> Self {
        if text.is_ascii() {
            return Self::String(text.into());
        }
        Self::String(text.nfc().collect::<String>().into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Number> for Value {
    fn from(number: Number) -> Self {
        Self::Number(number)
    }
}
