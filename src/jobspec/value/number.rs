//! Exact decimal numbers, so that `0.1 + 0.2` is `0.3` as it is in Nomad.

use std::fmt;
use std::num::NonZeroU64;

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};

use crate::jobspec::limits;

/// Fewer digits than a division yields, so that `1 / 3 * 3` rounds back to 1.
const DIGITS: NonZeroU64 = NonZeroU64::new(90).unwrap();

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Number(BigDecimal);

fn out_of_range() -> String {
    format!("the number is past the limit of 1e{0} or 1e-{0}", limits::EXPONENT)
}

impl Number {
    pub fn new(number: BigDecimal) -> Result<Self, String> {
        let magnitude = i128::from(number.digits()) - i128::from(number.fractional_digit_count());
        match number {
            _ if number.is_zero() => Ok(Self::from(0)),
            _ if (magnitude - 1).abs() > limits::EXPONENT.into() => Err(out_of_range()),
            _ => Ok(Self(number)),
        }
    }

    /// For the result of a sum or product, which would otherwise grow without end.
    pub fn rounded(number: BigDecimal) -> Result<Self, String> {
        if number.digits() <= DIGITS.get() {
            return Self::new(number);
        }
        Self::new(number.with_precision_round(DIGITS, RoundingMode::HalfEven).normalized())
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        if let Ok(whole) = text.parse::<i128>() {
            return Ok(whole.into());
        }
        let is_decimal = text.bytes().all(|it| it.is_ascii_digit() || b"+-.eE".contains(&it));
        if !is_decimal || text.parse::<f64>().is_err() {
            return Err("a number is required".into());
        }
        if text.len() > 1_000 {
            return Err(out_of_range());
        }
        Self::new(text.parse().map_err(|_| out_of_range())?)
    }

    pub fn from_f64(number: f64) -> Result<Self, String> {
        if !number.is_finite() {
            return Err("the result is not a finite number".into());
        }
        Self::parse(&number.to_string())
    }

    pub fn decimal(&self) -> &BigDecimal {
        &self.0
    }

    /// `None` for a fraction, or a number that does not fit.
    pub fn whole<T: TryFrom<i128>>(&self) -> Option<T> {
        self.0.is_integer().then(|| self.0.to_i128()?.try_into().ok())?
    }

    pub fn to_f64(&self) -> f64 {
        self.to_string().parse().unwrap_or_default()
    }
}

impl From<i128> for Number {
    fn from(whole: i128) -> Self {
        Self(whole.into())
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.normalized().to_plain_string())
    }
}
