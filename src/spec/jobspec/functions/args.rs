//! Reads a call's arguments as the types that the function needs. An error says which argument is
//! wrong.

use std::sync::Arc;

use super::context::Host;
use super::error::{CallError, Returned};
use crate::spec::jobspec::value::{Entries, Number, Type, Value};

/// The evaluator has checked that there are as many values as the function's arity asks.
pub struct Args<'a> {
    pub values: &'a [Value],
    pub host: &'a Host<'a>,
}

impl<'a> Args<'a> {
    pub fn read<T>(
        &self,
        index: usize,
        read: impl FnOnce(&'a Value) -> Result<T, String>,
    ) -> Returned<T> {
        read(&self.values[index]).map_err(|it| CallError { argument: Some(index), ..it.into() })
    }

    /// Reads every argument from `first` on.
    pub fn rest<T>(
        &self,
        first: usize,
        read: impl Fn(&'a Value) -> Result<T, String>,
    ) -> Returned<Vec<T>> {
        (first..self.values.len()).map(|index| self.read(index, &read)).collect()
    }

    pub fn text(&self, index: usize) -> Returned<Arc<str>> {
        self.read(index, Value::to_text)
    }

    pub fn number(&self, index: usize) -> Returned<Number> {
        self.read(index, Value::to_number)
    }

    pub fn whole<T: TryFrom<i128>>(&self, index: usize) -> Returned<T> {
        self.read(index, whole)
    }

    pub fn items(&self, index: usize) -> Returned<&'a [Value]> {
        self.read(index, Value::items)
    }

    /// The elements, converted to the one type that they share.
    pub fn list(&self, index: usize) -> Returned<Vec<Value>> {
        self.read(index, |value| Type::Any.convert_all(value.items()?.iter()))
    }

    pub fn entries(&self, index: usize) -> Returned<&'a Entries> {
        self.read(index, Value::entries)
    }
}

pub fn whole<T: TryFrom<i128>>(value: &Value) -> Result<T, String> {
    value.to_number()?.whole().ok_or_else(|| "expected a whole number in range".into())
}

pub fn texts(list: &Value) -> Result<Vec<Arc<str>>, String> {
    list.items()?.iter().map(Value::to_text).collect()
}
