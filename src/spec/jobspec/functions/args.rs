//! Reads a call's arguments as the types that the function needs. An error says which argument is
//! wrong.

use std::sync::Arc;

use super::context::CallContext;
use super::error::{CallError, CallResult};
use crate::spec::jobspec::value::{Entries, Number, Type, Value};

/// The arguments of one call. The evaluator has checked their number against the function's arity.
pub struct Args<'a> {
    pub values: &'a [Value],
    pub context: &'a CallContext<'a>,
}

impl<'a> Args<'a> {
    pub fn read<T>(
        &self,
        index: usize,
        read: impl FnOnce(&'a Value) -> Result<T, String>,
    ) -> CallResult<T> {
        read(&self.values[index]).map_err(|it| CallError { argument: Some(index), ..it.into() })
    }

    /// Reads every argument from `first` on.
    pub fn rest<T>(
        &self,
        first: usize,
        read: impl Fn(&'a Value) -> Result<T, String>,
    ) -> CallResult<Vec<T>> {
        (first..self.values.len()).map(|index| self.read(index, &read)).collect()
    }

    pub fn text(&self, index: usize) -> CallResult<Arc<str>> {
        self.read(index, Value::to_text)
    }

    pub fn number(&self, index: usize) -> CallResult<Number> {
        self.read(index, Value::to_number)
    }

    pub fn whole<T: TryFrom<i128>>(&self, index: usize) -> CallResult<T> {
        self.read(index, whole)
    }

    pub fn items(&self, index: usize) -> CallResult<&'a [Value]> {
        self.read(index, Value::items)
    }

    /// Returns the elements of a list, converted to the one type that they share.
    pub fn list(&self, index: usize) -> CallResult<Vec<Value>> {
        self.read(index, |value| Type::Any.convert_all(value.items()?.iter()))
    }

    pub fn entries(&self, index: usize) -> CallResult<&'a Entries> {
        self.read(index, Value::entries)
    }
}

pub fn whole<T: TryFrom<i128>>(value: &Value) -> Result<T, String> {
    value.to_number()?.whole().ok_or_else(|| "expected a whole number in range".into())
}

pub fn texts(list: &Value) -> Result<Vec<Arc<str>>, String> {
    list.items()?.iter().map(Value::to_text).collect()
}
