//! The variables and locals that a job file defines.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::spec::jobspec::syntax::{Attribute, Expr};
use crate::spec::jobspec::value::Value;

pub struct Definitions {
    /// A value is `None` if the variable has been reported as unset or invalid.
    pub(super) variables: BTreeMap<String, Option<Value>>,
    pub(super) locals: BTreeMap<String, (Expr, RefCell<Local>)>,
}

#[derive(Clone)]
pub(super) enum Local {
    Unvisited,
    Evaluating,
    Evaluated(Option<Value>),
}

impl Definitions {
    /// The last of two locals with one name wins.
    pub fn new(variables: BTreeMap<String, Option<Value>>, locals: &[Attribute]) -> Self {
        let unvisited =
            |it: &Attribute| (it.name.text.clone(), (it.value.clone(), Local::Unvisited.into()));
        Self { variables, locals: locals.iter().map(unvisited).collect() }
    }

    pub(super) fn names(&self, root: &str) -> Vec<&str> {
        match root {
            "var" => self.variables.keys().map(String::as_str).collect(),
            _ => self.locals.keys().map(String::as_str).collect(),
        }
    }
}
