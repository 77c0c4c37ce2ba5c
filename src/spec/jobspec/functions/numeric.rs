//! Functions on numbers.

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{RoundingMode, Signed};

use super::args::Args;
use super::error::CallResult;
use super::function::{Function, UNLIMITED, function};
use crate::spec::jobspec::value::{Number, Value};

pub const FUNCTIONS: &[Function] = &[
    function("abs", 1..=1, |args| Ok(Number::new(args.number(0)?.decimal().abs())?.into())),
    function("ceil", 1..=1, |args| round(args, RoundingMode::Ceiling)),
    function("floor", 1..=1, |args| round(args, RoundingMode::Floor)),
    function("log", 2..=2, |args| float(args, |number, base| number.ln() / base.ln())),
    function("max", 1..=UNLIMITED, |args| extreme(args, Ord::max)),
    function("min", 1..=UNLIMITED, |args| extreme(args, Ord::min)),
    function("parseint", 2..=2, parseint),
    function("pow", 2..=2, |args| float(args, f64::powf)),
    function("signum", 1..=1, |args| Ok(Number::from(args.whole::<i128>(0)?.signum()).into())),
];

fn round(args: &Args, mode: RoundingMode) -> CallResult {
    Ok(Number::new(args.number(0)?.decimal().with_scale_round(0, mode))?.into())
}

fn float(args: &Args, operation: fn(f64, f64) -> f64) -> CallResult {
    Ok(Number::from_f64(operation(args.number(0)?.to_f64(), args.number(1)?.to_f64()))?.into())
}

fn extreme(args: &Args, pick: fn(Number, Number) -> Number) -> CallResult {
    Ok(args.rest(1, Value::to_number)?.into_iter().fold(args.number(0)?, pick).into())
}

fn parseint(args: &Args) -> CallResult {
    let Value::String(text) = &args.values[0] else {
        return Err(args.values[0].type_mismatch("a string").into());
    };
    let base = args.whole::<u32>(1)?;
    if !(2..=62).contains(&base) {
        return Err("the base must be from 2 to 62".into());
    }
    let digit = |c: char| {
        let upper_half = if base > 36 && c.is_ascii_uppercase() { 26 } else { 0 };
        u8::try_from(c.to_digit(36)? + upper_half).ok()
    };
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let digits: Option<Vec<u8>> = digits.chars().map(digit).collect();
    let number = digits
        .filter(|digits| (1..=1_024).contains(&digits.len()))
        .and_then(|digits| BigInt::from_radix_be(bigdecimal::num_bigint::Sign::Plus, &digits, base))
        .ok_or(format!("the text is not a whole number in base {base}"))?;
    Ok(Number::new(if text.starts_with('-') { -number } else { number.abs() }.into())?.into())
}
