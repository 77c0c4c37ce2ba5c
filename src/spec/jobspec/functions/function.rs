//! An entry in the tables of built-in functions.

use std::ops::RangeInclusive;

use super::args::Args;
use super::error::Returned;
use crate::spec::jobspec::value::Value;

pub const MANY: usize = usize::MAX;

pub struct Function {
    pub name: &'static str,
    pub arity: RangeInclusive<usize>,
    pub run: fn(&Args) -> Returned,
    /// What a call costs, from its arguments and their size.
    pub work: fn(&[Value], usize) -> usize,
}

pub const fn function(
    name: &'static str,
    arity: RangeInclusive<usize>,
    run: fn(&Args) -> Returned,
) -> Function {
    Function { name, arity, run, work: |_, bytes| bytes }
}

impl Function {
    pub const fn costing(self, work: fn(&[Value], usize) -> usize) -> Self {
        Self { work, ..self }
    }
}
