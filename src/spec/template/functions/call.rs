//! An entry in the tables of functions, and the arguments that it is called with.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::rc::Rc;

use super::state::Scope;
use crate::spec::template::value::{Entries, Map, Value};

pub const ANY: usize = usize::MAX;

pub type Answer<T = Value> = Result<T, String>;

/// A name, how many arguments it takes, and what it does.
pub type Function = (&'static str, RangeInclusive<usize>, fn(&mut Call) -> Answer);

/// One call's arguments, of which there are as many as the function takes.
pub struct Call<'a, 'b> {
    pub scope: &'b mut Scope<'a>,
    pub values: Vec<Value>,
}

impl Call<'_, '_> {
    pub fn misfit(&self, at: usize, wanted: &str) -> String {
        format!("argument {} is a {}, and must be {wanted}", at + 1, self.values[at].kind())
    }

    pub fn bytes(&self, at: usize) -> Answer<&[u8]> {
        self.values[at].as_bytes().ok_or_else(|| self.misfit(at, "a string"))
    }

    pub fn text(&self, at: usize) -> Answer<String> {
        self.bytes(at).map(String::from_utf8_lossy).map(Cow::into_owned)
    }

    pub fn texts_from(&self, start: usize) -> Answer<Vec<String>> {
        (start..self.values.len()).map(|at| self.text(at)).collect()
    }

    /// Empty where the argument is left out.
    pub fn optional_text(&self, at: usize) -> Answer<String> {
        if at < self.values.len() { self.text(at) } else { Ok(String::new()) }
    }

    pub fn int(&self, at: usize) -> Answer<i64> {
        match self.values[at] {
            Value::Int(number) => Ok(number),
            Value::Float(number) if number.fract() == 0.0 => Ok(number as i64),
            _ => Err(self.misfit(at, "an integer")),
        }
    }

    pub fn count(&self, at: usize) -> Answer<usize> {
        self.int(at)?.try_into().map_err(|_| format!("argument {} cannot be negative", at + 1))
    }

    pub fn list(&self, at: usize) -> Answer<&[Value]> {
        match &self.values[at] {
            Value::List(items) => Ok(items),
            Value::Nil => Ok(&[]),
            _ => Err(self.misfit(at, "a list")),
        }
    }

    pub fn map(&self, at: usize) -> Answer<Rc<Map>> {
        match &self.values[at] {
            Value::Map(map) => Ok(map.clone()),
            _ => Err(self.misfit(at, "a map")),
        }
    }

    pub fn entries(&self, at: usize) -> Answer<Entries> {
        Ok(self.map(at)?.entries.borrow().clone())
    }

    pub fn last(&self) -> &Value {
        self.values.last().unwrap_or(&Value::Nil)
    }

    pub fn regex(&mut self, at: usize) -> Answer<regex::Regex> {
        self.scope.spend(16 << 10)?;
        let compiled =
            regex::RegexBuilder::new(&self.text(at)?).nest_limit(50).size_limit(1 << 20).build();
        compiled.map_err(|_| "the regular expression is invalid, or too large".into())
    }
}
