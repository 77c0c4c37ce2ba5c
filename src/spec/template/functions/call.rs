//! An entry in the tables of functions, and the arguments that it is called with.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::rc::Rc;

use super::state::RenderState;
use crate::model::compile_regex;
use crate::spec::template::value::{Entries, Map, Value};

/// The upper end of the arity of a function that takes any number of arguments.
pub const UNLIMITED: usize = usize::MAX;

pub type CallResult<T = Value> = Result<T, String>;

/// A function's name, the number of arguments that it takes, and its implementation.
pub type Function = (&'static str, RangeInclusive<usize>, fn(&mut Call) -> CallResult);

/// One call of a function. The number of arguments has been checked against its arity.
pub struct Call<'a, 'b> {
    pub state: &'b mut RenderState<'a>,
    pub values: Vec<Value>,
}

impl Call<'_, '_> {
    pub fn wrong_type(&self, at: usize, wanted: &str) -> String {
        format!("argument {} is a {}, and must be {wanted}", at + 1, self.values[at].kind())
    }

    pub fn bytes(&self, at: usize) -> CallResult<&[u8]> {
        self.values[at].as_bytes().ok_or_else(|| self.wrong_type(at, "a string"))
    }

    pub fn text(&self, at: usize) -> CallResult<String> {
        self.bytes(at).map(String::from_utf8_lossy).map(Cow::into_owned)
    }

    pub fn texts_from(&self, start: usize) -> CallResult<Vec<String>> {
        (start..self.values.len()).map(|at| self.text(at)).collect()
    }

    /// Returns the empty string if the argument is left out.
    pub fn optional_text(&self, at: usize) -> CallResult<String> {
        if at < self.values.len() { self.text(at) } else { Ok(String::new()) }
    }

    pub fn int(&self, at: usize) -> CallResult<i64> {
        match self.values[at] {
            Value::Int(number) => Ok(number),
            Value::Float(number) if number.fract() == 0.0 => Ok(number as i64),
            _ => Err(self.wrong_type(at, "an integer")),
        }
    }

    pub fn count(&self, at: usize) -> CallResult<usize> {
        self.int(at)?.try_into().map_err(|_| format!("argument {} cannot be negative", at + 1))
    }

    pub fn list(&self, at: usize) -> CallResult<&[Value]> {
        match &self.values[at] {
            Value::List(items) => Ok(items),
            Value::Nil => Ok(&[]),
            _ => Err(self.wrong_type(at, "a list")),
        }
    }

    pub fn map(&self, at: usize) -> CallResult<Rc<Map>> {
        match &self.values[at] {
            Value::Map(map) => Ok(map.clone()),
            _ => Err(self.wrong_type(at, "a map")),
        }
    }

    pub fn entries(&self, at: usize) -> CallResult<Entries> {
        Ok(self.map(at)?.entries.borrow().clone())
    }

    pub fn last(&self) -> &Value {
        self.values.last().unwrap_or(&Value::Nil)
    }

    pub fn regex(&mut self, at: usize) -> CallResult<regex::Regex> {
        self.state.spend(16 << 10)?;
        let compiled = compile_regex(&self.text(at)?);
        compiled.map_err(|_| "the regular expression is invalid, or too large".into())
    }
}
