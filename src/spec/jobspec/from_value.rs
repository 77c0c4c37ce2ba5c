//! The Rust types that an attribute can be read as.

use super::value::Value;
use crate::model::{ChangeMode, List, Map, Nanos};

pub trait FromValue: Sized {
    fn from_value(value: &Value) -> Result<Self, String>;
}

impl FromValue for Value {
    fn from_value(value: &Value) -> Result<Self, String> {
        Ok(value.clone())
    }
}

impl FromValue for String {
    fn from_value(value: &Value) -> Result<Self, String> {
        Ok(value.to_text()?.to_string())
    }
}

impl FromValue for ChangeMode {
    fn from_value(value: &Value) -> Result<Self, String> {
        String::from_value(value).map(Self::from)
    }
}

impl FromValue for bool {
    fn from_value(value: &Value) -> Result<Self, String> {
        value.to_bool()
    }
}

macro_rules! whole_numbers {
    ($($number:ty),*) => {$(
        impl FromValue for $number {
            fn from_value(value: &Value) -> Result<Self, String> {
                let mismatch = |_| value.type_mismatch("a number without a unit");
                let number = value.to_number().map_err(mismatch)?;
                number.whole().ok_or_else(|| match number.whole::<i128>() {
                    None => "expected a whole number".into(),
                    Some(_) => format!("expected a number from {} to {}", Self::MIN, Self::MAX),
                })
            }
        }
    )*};
}

whole_numbers!(i64, u8, u16, u32, u64, usize);

/// A plain number counts nanoseconds.
impl FromValue for Nanos {
    fn from_value(value: &Value) -> Result<Self, String> {
        match value {
            Value::String(text) => text.parse::<Self>().map_err(|error| error.to_string()),
            Value::Number(_) => i64::from_value(value).map(Self),
            _ => Err(value.type_mismatch("a duration, such as \"30s\"")),
        }
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Result<Self, String> {
        (*value != Value::Null).then(|| T::from_value(value)).transpose()
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: &Value) -> Result<Self, String> {
        value.items()?.iter().map(T::from_value).collect()
    }
}

impl<T: FromValue> FromValue for List<T> {
    fn from_value(value: &Value) -> Result<Self, String> {
        Ok(Option::<Vec<T>>::from_value(value)?.map(Self::from).unwrap_or_default())
    }
}

impl<T: FromValue> FromValue for Map<T> {
    fn from_value(value: &Value) -> Result<Self, String> {
        if *value == Value::Null {
            return Ok(Self::default());
        }
        let entries = value.entries()?.iter().map(|(key, value)| {
            Ok((key.to_string(), T::from_value(value).map_err(|it| format!("`{key}`: {it}"))?))
        });
        Ok(Self::from(entries.collect::<Result<std::collections::BTreeMap<_, _>, String>>()?))
    }
}
