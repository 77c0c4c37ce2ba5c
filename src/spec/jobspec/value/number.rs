//! Numbers, which Nomad computes as binary floats of 512 bits.
//!
//! A number is kept as the shortest decimal that identifies its float, which is how Nomad prints
//! it.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::RangeInclusive;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, One, RoundingMode, ToPrimitive, Zero};

use crate::spec::jobspec::limits;

const BITS: u64 = 512;
/// The numbers of digits to try for a float's shortest decimal. If fewer digits are enough,
/// rounding to the first of these leaves trailing zeros, which are then removed.
const SHORTEST_DIGITS: RangeInclusive<u64> = 152..=156;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Number(BigDecimal);

fn out_of_range() -> String {
    format!("the number is past the limit of 1e{0} or 1e-{0}", limits::EXPONENT)
}

fn is_small_integer(number: &BigDecimal) -> bool {
    let (digits, scale) = number.as_bigint_and_scale();
    (-38..=0).contains(&scale) && digits.bits() <= 128
}

/// Returns the float nearest to the quotient. A tie goes to the even float.
fn nearest_float(dividend: &BigDecimal, divisor: &BigDecimal) -> BigDecimal {
    let scale = dividend.fractional_digit_count().max(divisor.fractional_digit_count());
    let [(sign, top), (other_sign, bottom)] =
        [dividend, divisor].map(|it| it.with_scale(scale).into_bigint_and_scale().0.into_parts());
    let divide = |shift: i64| {
        let (top, bottom) = (&top << shift.max(0), &bottom << (-shift).max(0));
        (&top / &bottom, (top % &bottom * 2_u8).cmp(&bottom))
    };
    let estimate = (BITS + bottom.bits()) as i64 - top.bits() as i64;
    let shift = estimate - i64::from(divide(estimate).0.bits() > BITS);
    let (bits, rest_to_half) = divide(shift);
    let rounds_up = rest_to_half.is_gt() || (rest_to_half.is_eq() && bits.bit(0));
    let bits = BigInt::from_biguint(sign * other_sign, bits + u8::from(rounds_up));
    match u32::try_from(shift) {
        Ok(halvings) => BigDecimal::new(bits * BigInt::from(5).pow(halvings), shift),
        Err(_) => (bits << -shift).into(),
    }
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

    /// Rounds a sum or product of `exact` values to the nearest float.
    pub fn rounded(number: BigDecimal) -> Result<Self, String> {
        if is_small_integer(&number) {
            return Self::new(number);
        }
        Self::quotient(&number, &BigDecimal::one())
    }

    /// Divides and rounds to the nearest float. `divisor` must not be zero.
    pub fn quotient(dividend: &BigDecimal, divisor: &BigDecimal) -> Result<Self, String> {
        let float = nearest_float(dividend, divisor);
        let mut candidates = SHORTEST_DIGITS
            .filter_map(NonZeroU64::new)
            .map(|digits| float.with_precision_round(digits, RoundingMode::HalfEven));
        let shortest = candidates.find(|it| nearest_float(it, &BigDecimal::one()) == float);
        Self::new(shortest.unwrap_or(float).normalized())
    }

    /// Returns the exact value of the float that this number identifies.
    pub fn exact(&self) -> BigDecimal {
        if is_small_integer(&self.0) {
            self.0.clone()
        } else {
            nearest_float(&self.0, &BigDecimal::one())
        }
    }

    /// Whether arithmetic on this number is fast.
    pub fn is_cheap(&self) -> bool {
        is_small_integer(&self.0)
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

    /// Converts to an integer, or returns `None` for a fraction or a number that does not fit.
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
