//! The values that a template works with, which behave as Go's do.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value as Json;

/// The size limit for one value, and for a template's output.
pub const MAX_BYTES: usize = 16 << 20;
pub const MAX_DEPTH: usize = 64;
/// The size that every value counts for, besides its text.
pub const NODE_BYTES: usize = 32;

pub type Entries = BTreeMap<String, Value>;

#[derive(Clone, Debug)]
pub enum Value {
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A string is bytes, as in Go, because `base64Decode` may return anything.
    Text(Rc<[u8]>),
    List(Rc<[Value]>),
    Map(Rc<Map>),
    Struct(Rc<Struct>),
}

#[derive(Debug)]
pub struct Map {
    /// Sprig's `set` and the scratchpad change a map in place.
    pub entries: RefCell<Entries>,
    /// The value of an absent key, which is the zero value of the Go map's element type.
    pub zero: Value,
    /// If the map holds a Nomad variable's items, this is the variable's metadata. Such a map has
    /// methods.
    pub owner: Option<Value>,
}

/// A Go struct.
#[derive(Debug)]
pub struct Struct {
    pub kind: &'static str,
    pub fields: Vec<(&'static str, Value)>,
    /// The text that the struct prints as, if it can be used as a string.
    pub text: Option<Rc<[u8]>>,
}

pub fn too_large() -> String {
    format!("a value is over the limit of {} MiB", MAX_BYTES >> 20)
}

/// Refuses a size that is over the limit. Call it before building a value that may be far larger
/// than its inputs.
pub fn check_size(count: usize, bytes_each: usize) -> Result<(), String> {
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

    pub fn new_struct(kind: &'static str, fields: impl Into<Vec<(&'static str, Value)>>) -> Self {
        Self::Struct(Rc::new(Struct { kind, fields: fields.into(), text: None }))
    }

    pub fn struct_with_text(
        kind: &'static str,
        text: &str,
        fields: impl Into<Vec<(&'static str, Value)>>,
    ) -> Self {
        Self::Struct(Rc::new(Struct {
            kind,
            fields: fields.into(),
            text: Some(text.as_bytes().into()),
        }))
    }

    /// Go reads every JSON number as a float, but Vault's client keeps integers whole.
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
            Self::Struct(object) => object.kind,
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
            Self::Struct(_) => true,
        }
    }

    /// Unlike in Go, a Nomad variable's item is accepted where a string is wanted.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) => Some(text),
            Self::Struct(object) => object.text.as_deref(),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<Cow<'_, str>> {
        self.as_bytes().map(String::from_utf8_lossy)
    }

    pub fn field(&self, name: &str) -> Option<&Value> {
        let Self::Struct(object) = self else { return None };
        object.fields.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    /// Returns the value's rough size in bytes, or an error if it is too large, too deep or holds
    /// itself. Code that recurses over a value relies on this check having passed.
    pub fn checked_size(&self) -> Result<usize, String> {
        let mut total = 0;
        self.add_size(&mut total, 0).and(Ok(total))
    }

    fn add_size(&self, total: &mut usize, depth: usize) -> Result<(), String> {
        *total += NODE_BYTES + self.as_bytes().map_or(0, <[u8]>::len);
        check_size(*total, 1)?;
        if depth > MAX_DEPTH {
            return Err(format!("a value nests deeper than the limit of {MAX_DEPTH}"));
        }
        match self {
            Self::List(items) => items.iter().try_for_each(|it| it.add_size(total, depth + 1)),
            Self::Struct(it) => {
                it.fields.iter().try_for_each(|(_, it)| it.add_size(total, depth + 1))
            }
            Self::Map(map) => map.entries.borrow().iter().try_for_each(|(key, it)| {
                *total += key.len();
                it.add_size(total, depth + 1)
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
            (Self::Struct(a), Self::Struct(b)) => a.fields == b.fields,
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
