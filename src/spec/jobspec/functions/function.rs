//! An entry in the tables of built-in functions.

use std::ops::RangeInclusive;

use super::args::Args;
use super::error::CallResult;
use crate::spec::jobspec::value::Value;

/// The upper end of the arity of a function that takes any number of arguments.
pub const UNLIMITED: usize = usize::MAX;

pub struct Function {
    pub name: &'static str,
    pub arity: RangeInclusive<usize>,
    pub run: fn(&Args) -> CallResult,
    /// Computes what a call costs, from its arguments and their total size.
    pub work: fn(&[Value], usize) -> usize,
}

pub const fn function(
    name: &'static str,
    arity: RangeInclusive<usize>,
    run: fn(&Args) -> CallResult,
) -> Function {
    Function { name, arity, run, work: |_, bytes| bytes }
}

impl Function {
    pub const fn with_work(self, work: fn(&[Value], usize) -> usize) -> Self {
        Self { work, ..self }
    }
}
