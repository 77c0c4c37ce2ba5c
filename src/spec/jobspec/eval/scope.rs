//! The names that are in scope inside a loop.

use std::rc::Rc;

use crate::spec::jobspec::value::Value;

/// The names that enclosing `for` expressions and `dynamic` blocks define.
#[derive(Clone, Default)]
pub struct Scope(Option<Rc<(String, Value, Scope)>>);

impl Scope {
    pub fn with(&self, name: &str, value: Value) -> Self {
        Self(Some(Rc::new((name.to_owned(), value, self.clone()))))
    }

    pub fn get(&self, wanted: &str) -> Option<&Value> {
        let (name, value, outer) = self.0.as_deref()?;
        if name == wanted { Some(value) } else { outer.get(wanted) }
    }
}
