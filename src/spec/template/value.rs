//! The values that a template works with, which behave as Go's do.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value as Json;

/// For one value, and for what a template renders.
pub const MAX_BYTES: usize = 16 << 20;
pub const MAX_DEPTH: usize = 64;
/// What a value weighs beyond its text.
pub const NODE_BYTES: usize = 32;

pub type Entries = BTreeMap<String, Value>;

#[derive(Clone, Debug)]
pub enum Value {
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// Bytes, as in Go: `base64Decode` may give anything.
    Text(Rc<[u8]>),
    List(Rc<[Value]>),
    Map(Rc<Map>),
    Record(Rc<Record>),
}

#[derive(Debug)]
pub struct Map {
    /// Sprig's `set` and the scratchpad change a map in place.
    pub entries: RefCell<Entries>,
    /// What an absent key gives.
    pub zero: Value,
    /// For the items of a variable: the rest of it. They have methods.
    pub owner: Option<Value>,
}

/// A Go struct.
#[derive(Debug)]
pub struct Record {
    pub kind: &'static str,
    pub fields: Vec<(&'static str, Value)>,
    /// What it prints as, if it stands for a text.
    pub text: Option<Rc<[u8]>>,
}

pub fn too_large() -> String {
    format!("a value is over the limit of {} MiB", MAX_BYTES >> 20)
}

/// To be asked before making a value that may be far larger than what it is made of.
pub fn room_for(count: usize, bytes_each: usize) -> Result<(), String> {
    if count.saturating_mul(bytes_each) > MAX_BYTES { Err(too_large()) } else { Ok(()) }
}

impl Value {
    pub fn map(entries: impl IntoIterator<Item = (String, Value)>) -> Self {
        Self::map_with_zero(entries, Self::Nil)
    }

    pub fn map_with_zero(entries: impl IntoIterator<Item = (String, Value)>, zero: Self) -> Self {
        Self::Map(Rc::new(Map {
            entries: RefCell::new(entries.into_iter().collect()),
            zero,
            owner: None,
        }))
    }

    pub fn record(kind: &'static str, fields: impl Into<Vec<(&'static str, Value)>>) -> Self {
        Self::Record(Rc::new(Record { kind, fields: fields.into(), text: None }))
    }

    pub fn record_of_text(
        kind: &'static str,
        text: &str,
        fields: impl Into<Vec<(&'static str, Value)>>,
    ) -> Self {
        Self::Record(Rc::new(Record {
            kind,
            fields: fields.into(),
            text: Some(text.as_bytes().into()),
        }))
    }

    /// Go reads every number of JSON as a float; Vault's client keeps integers whole.
    pub fn of_json(json: &Json, keeps_integers: bool) -> Self {
        match json {
            Json::Null => Self::Nil,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(number) => match number.as_i64().filter(|_| keeps_integers) {
                Some(whole) => Self::Int(whole),
                None => Self::Float(number.as_f64().unwrap_or_default()),
            },
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => {
                items.iter().map(|it| Self::of_json(it, keeps_integers)).collect()
            }
            Json::Object(fields) => Self::map(
                fields.iter().map(|(key, it)| (key.clone(), Self::of_json(it, keeps_integers))),
            ),
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Nil => "nil",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "float64",
            Self::Text(_) => "string",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Record(record) => record.kind,
        }
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Nil => false,
            Self::Bool(flag) => *flag,
            Self::Int(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Text(text) => !text.is_empty(),
            Self::List(items) => !items.is_empty(),
            Self::Map(map) => !map.entries.borrow().is_empty(),
            Self::Record(_) => true,
        }
    }

    /// Unlike Go, a variable's item will do where a string is wanted.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) => Some(text),
            Self::Record(record) => record.text.as_deref(),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<Cow<'_, str>> {
        self.as_bytes().map(String::from_utf8_lossy)
    }

    pub fn field(&self, name: &str) -> Option<&Value> {
        let Self::Record(record) = self else { return None };
        record.fields.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    /// Roughly its bytes. Whatever recurses over a value may rely on its having been weighed, which
    /// also finds a map that holds itself.
    pub fn weigh(&self) -> Result<usize, String> {
        let mut total = 0;
        self.add_weight(&mut total, 0).and(Ok(total))
    }

    fn add_weight(&self, total: &mut usize, depth: usize) -> Result<(), String> {
        *total += NODE_BYTES + self.as_bytes().map_or(0, <[u8]>::len);
        room_for(*total, 1)?;
        if depth > MAX_DEPTH {
            return Err(format!("a value nests deeper than the limit of {MAX_DEPTH}"));
        }
        match self {
            Self::List(items) => items.iter().try_for_each(|it| it.add_weight(total, depth + 1)),
            Self::Record(it) => {
                it.fields.iter().try_for_each(|(_, it)| it.add_weight(total, depth + 1))
            }
            Self::Map(map) => map.entries.borrow().iter().try_for_each(|(key, it)| {
                *total += key.len();
                it.add_weight(total, depth + 1)
            }),
            _ => Ok(()),
        }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Nil, Self::Nil) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Map(a), Self::Map(b)) => a.entries == b.entries,
            (Self::Record(a), Self::Record(b)) => a.fields == b.fields,
            _ => self.as_bytes().is_some_and(|text| Some(text) == other.as_bytes()),
        }
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.as_bytes().into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Text(bytes.into())
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
