//! Tracks secret values through a job file's expressions, so that whatever is computed from a
//! secret is masked too.

use std::cell::RefCell;
use std::collections::BTreeSet;

use crate::model::{Secrets, is_secret_name};
use crate::spec::jobspec::value::Value;

/// Above this many values, searching for them costs too much, so every result counts as secret.
const MAX_TRACKED_VALUES: usize = 1000;
/// A shorter text under a secret-like name is a setting, such as `auth = "none"`.
const MIN_NAMED_BYTES: usize = 6;

/// The values of some variables, and whatever has been computed from them so far.
#[derive(Default)]
struct TaintedValues(RefCell<BTreeSet<String>>);

impl TaintedValues {
    fn of<'a>(values: impl Iterator<Item = &'a Value>) -> Self {
        let leaves = values.flat_map(Value::leaves);
        Self(RefCell::new(leaves.filter(|leaf| !leaf.is_empty()).collect()))
    }

    fn propagate(&self, inputs: &[Value], output: &Value) {
        let mut known = self.0.borrow_mut();
        if known.is_empty() {
            return;
        }
        let inputs: BTreeSet<_> = inputs.iter().flat_map(Value::leaves).collect();
        let holds = |input: &String| known.iter().any(|secret| input.contains(secret));
        if known.len() > MAX_TRACKED_VALUES || inputs.iter().any(holds) {
            // A value that is only passed along, as by `merge`, does not become a secret.
            known.extend(
                output.leaves().into_iter().filter(|it| !it.is_empty() && !inputs.contains(it)),
            );
        }
    }
}

#[derive(Default)]
pub struct Taint {
    sensitive: TaintedValues,
    supplied: TaintedValues,
    passed: TaintedValues,
    /// The names that only look secret.
    pub not_sensitive: Vec<String>,
}

impl Taint {
    /// Starts from the values of the sensitive variables, of those set by `NOMAD_VAR_*`, and of
    /// those that were passed on the command line.
    pub fn new<'a>(
        sensitive: impl Iterator<Item = &'a Value>,
        supplied: impl Iterator<Item = &'a Value>,
        passed: impl Iterator<Item = &'a Value>,
    ) -> Self {
        Self {
            sensitive: TaintedValues::of(sensitive),
            supplied: TaintedValues::of(supplied),
            passed: TaintedValues::of(passed),
            not_sensitive: Vec::new(),
        }
    }

    /// Records that a function or an operator has computed `output` from `inputs`.
    pub fn propagate(&self, inputs: &[Value], output: &Value) {
        self.sensitive.propagate(inputs, output);
        self.supplied.propagate(inputs, output);
        self.passed.propagate(inputs, output);
    }

    pub fn declare(&self, value: &Value) {
        self.sensitive.0.borrow_mut().extend(value.leaves());
    }

    /// Declares each text that stands under a secret-like name, in a local or at any depth of an object.
    pub fn declare_by_name(&self, name: &str, value: &Value) {
        match value {
            Value::String(text)
                if text.len() >= MIN_NAMED_BYTES
                    && is_secret_name(name)
                    && self.not_sensitive.iter().all(|it| it != name) =>
            {
                self.declare(value)
            }
            Value::Sequence(_, list) => {
                list.items.iter().for_each(|it| self.declare_by_name("", it))
            }
            Value::Mapping(_, map) => {
                map.items.iter().for_each(|(key, it)| self.declare_by_name(key, it))
            }
            _ => {}
        }
    }

    pub fn secrets(&self) -> Secrets {
        Secrets::new(self.sensitive.0.borrow().clone())
            .with_supplied(self.supplied.0.borrow().clone())
            .with_passed(self.passed.0.borrow().clone())
    }
}
