//! Nomad's built-in functions.

mod collection;
mod crypto;
mod encoding;
mod files;
mod format;
mod network;
mod numeric;
mod text;
mod time;
mod yaml_decode;
mod yaml_encode;

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::sync::Arc;

use sha2::{Digest, Sha256};

pub use files::{FileError, Files, clean_path};
pub use text::compile_regex;

use super::limits;
use super::value::{Entries, Number, Type, Value};

const MANY: usize = usize::MAX;

pub struct Function {
    pub name: &'static str,
    pub arity: RangeInclusive<usize>,
    pub run: fn(&Args) -> Returned,
    /// What a call costs, from its arguments and their size.
    pub work: fn(&[Value], usize) -> usize,
}

const fn function(
    name: &'static str,
    arity: RangeInclusive<usize>,
    run: fn(&Args) -> Returned,
) -> Function {
    Function { name, arity, run, work: |_, bytes| bytes }
}

impl Function {
    const fn costing(self, work: fn(&[Value], usize) -> usize) -> Self {
        Self { work, ..self }
    }
}

pub fn all() -> impl Iterator<Item = &'static Function> {
    [
        collection::FUNCTIONS,
        crypto::FUNCTIONS,
        encoding::FUNCTIONS,
        files::FUNCTIONS,
        format::FUNCTIONS,
        network::FUNCTIONS,
        numeric::FUNCTIONS,
        text::FUNCTIONS,
        time::FUNCTIONS,
    ]
    .into_iter()
    .flatten()
}

/// What functions get from outside: files, and a seed that stands in for randomness.
pub struct Host<'a> {
    files: &'a dyn Files,
    seed: [u8; 16],
    draws: Cell<u64>,
}

impl<'a> Host<'a> {
    pub fn new(files: &'a dyn Files, seed: [u8; 16]) -> Self {
        Self { files, seed, draws: Cell::new(0) }
    }

    /// Whether any result depended on the seed.
    pub fn has_drawn(&self) -> bool {
        self.draws.get() > 0
    }

    fn draw(&self) -> [u8; 16] {
        let draw = self.draws.replace(self.draws.get() + 1);
        let digest =
            Sha256::new().chain_update(self.seed).chain_update(draw.to_le_bytes()).finalize();
        std::array::from_fn(|index| digest[index])
    }
}

pub struct CallError {
    pub message: String,
    pub argument: Option<usize>,
    /// `try` does not catch it.
    pub is_refusal: bool,
}

type Returned<T = Value> = Result<T, CallError>;

impl From<String> for CallError {
    fn from(message: String) -> Self {
        Self { message, argument: None, is_refusal: false }
    }
}

impl From<&str> for CallError {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

fn refusal(message: String) -> CallError {
    CallError { is_refusal: true, ..message.into() }
}

/// A function that can build much from little calls this before it does.
pub fn check_size(bytes: usize) -> Returned<()> {
    if bytes <= limits::VALUE_BYTES {
        return Ok(());
    }
    Err(refusal(format!("this value is past the limit of {} MiB", limits::VALUE_BYTES >> 20)))
}

/// The evaluator has checked that there are as many values as the function's arity asks.
pub struct Args<'a> {
    pub values: &'a [Value],
    pub host: &'a Host<'a>,
}

impl<'a> Args<'a> {
    fn read<T>(
        &self,
        index: usize,
        read: impl FnOnce(&'a Value) -> Result<T, String>,
    ) -> Returned<T> {
        read(&self.values[index]).map_err(|it| CallError { argument: Some(index), ..it.into() })
    }

    /// Reads every argument from `first` on.
    fn rest<T>(
        &self,
        first: usize,
        read: impl Fn(&'a Value) -> Result<T, String>,
    ) -> Returned<Vec<T>> {
        (first..self.values.len()).map(|index| self.read(index, &read)).collect()
    }

    fn text(&self, index: usize) -> Returned<Arc<str>> {
        self.read(index, Value::to_text)
    }

    fn number(&self, index: usize) -> Returned<Number> {
        self.read(index, Value::to_number)
    }

    fn whole<T: TryFrom<i128>>(&self, index: usize) -> Returned<T> {
        self.read(index, whole)
    }

    fn items(&self, index: usize) -> Returned<&'a [Value]> {
        self.read(index, Value::items)
    }

    /// The elements, converted to the one type that they share.
    fn list(&self, index: usize) -> Returned<Vec<Value>> {
        self.read(index, |value| Type::Any.convert_all(value.items()?.iter()))
    }

    fn entries(&self, index: usize) -> Returned<&'a Entries> {
        self.read(index, Value::entries)
    }
}

fn whole<T: TryFrom<i128>>(value: &Value) -> Result<T, String> {
    value.to_number()?.whole().ok_or_else(|| "expected a whole number in range".into())
}

fn texts(list: &Value) -> Result<Vec<Arc<str>>, String> {
    list.items()?.iter().map(Value::to_text).collect()
}
