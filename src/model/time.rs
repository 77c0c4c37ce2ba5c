//! Instants and durations as plain values, so that pure code can be given the time.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const MILLISECOND: i64 = 1_000_000;
const SECOND: i64 = 1_000 * MILLISECOND;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;

/// A duration: nanoseconds in JSON, Go's notation (`1h30m`) in text.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Nanos(pub i64);

impl Nanos {
    pub const ZERO: Self = Self(0);

    pub const fn from_millis(millis: i64) -> Self {
        Self(millis.saturating_mul(MILLISECOND))
    }

    pub const fn from_secs(seconds: i64) -> Self {
        Self(seconds.saturating_mul(SECOND))
    }

    pub const fn from_mins(minutes: i64) -> Self {
        Self(minutes.saturating_mul(MINUTE))
    }

    pub const fn from_hours(hours: i64) -> Self {
        Self(hours.saturating_mul(HOUR))
    }

    /// A negative duration becomes zero.
    pub fn to_std(self) -> Duration {
        Duration::from_nanos(self.0.max(0).unsigned_abs())
    }

    /// Rounded up to whole seconds, for countdowns.
    pub fn whole_seconds(self) -> Self {
        Self(self.0.max(0).saturating_add(SECOND - 1) / SECOND * SECOND)
    }
}

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        Self(i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX))
    }
}

impl Add for Nanos {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::from(if self.0 < 0 { "-" } else { "" });
        let mut rest = self.0.saturating_abs();
        for (unit, name) in [(HOUR, "h"), (MINUTE, "m")] {
            if rest >= unit {
                text += &format!("{}{name}", rest / unit);
                rest %= unit;
            }
        }
        if rest > 0 || self.0 == 0 {
            let (unit, name) = match self.0.saturating_abs() {
                1..1_000 => (1, "ns"),
                1_000..MILLISECOND => (1_000, "us"),
                MILLISECOND..SECOND => (MILLISECOND, "ms"),
                _ => (SECOND, "s"),
            };
            text += &format!("{}{name}", rest as f64 / unit as f64);
        }
        f.pad(&text)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "{0:?} is not a duration; write a number and a unit (ms, s, m or h), such as \"30s\" or \"1h30m\""
)]
pub struct NotADuration(String);

impl FromStr for Nanos {
    type Err = NotADuration;

    fn from_str(text: &str) -> Result<Self, NotADuration> {
        parse_duration(text).map(Self).ok_or_else(|| NotADuration(text.to_owned()))
    }
}

fn parse_duration(text: &str) -> Option<i64> {
    let (sign, mut rest) = match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    if rest == "0" {
        return Some(0);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0_i64;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => MILLISECOND,
            "s" => SECOND,
            "m" => MINUTE,
            "h" => HOUR,
            _ => return None,
        };
        number.parse::<f64>().ok()?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let whole = format!("0{whole}").parse::<i64>().ok()?.checked_mul(unit)?;
        let fraction = format!("0.{fraction}0").parse::<f64>().ok()? * unit as f64;
        total = total.checked_add(whole)?.checked_add(fraction.round() as i64)?;
        rest = tail;
        if rest.is_empty() {
            return Some(sign * total);
        }
    }
}

/// An instant: nanoseconds since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Time(pub i64);

impl Time {
    /// The wall clock. Pure modules are given the time instead.
    pub fn now() -> Self {
        #[cfg(test)]
        if let Some(clock) = VIRTUAL_CLOCK.get() {
            return clock();
        }
        let since_epoch = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self(Nanos::from(since_epoch).0)
    }

    pub fn to_timestamp(self) -> jiff::Timestamp {
        jiff::Timestamp::from_nanosecond(self.0.into()).unwrap_or_default()
    }

    /// `None` outside the years 1678 to 2261, which covers Go's zero time.
    pub fn from_timestamp(timestamp: jiff::Timestamp) -> Option<Self> {
        i64::try_from(timestamp.as_nanosecond()).ok().map(Self)
    }
}

#[cfg(test)]
thread_local! {
    static VIRTUAL_CLOCK: std::cell::Cell<Option<fn() -> Time>> =
        const { std::cell::Cell::new(None) };
}

#[cfg(all(test, feature = "agent"))]
impl Time {
    /// Replaces the wall clock on this thread.
    pub fn use_clock(clock: fn() -> Self) {
        VIRTUAL_CLOCK.set(Some(clock));
    }
}

impl Add<Nanos> for Time {
    type Output = Self;

    fn add(self, duration: Nanos) -> Self {
        Self(self.0.saturating_add(duration.0))
    }
}

impl Sub for Time {
    type Output = Nanos;

    fn sub(self, earlier: Self) -> Nanos {
        Nanos(self.0.saturating_sub(earlier.0))
    }
}

/// For the fields that Nomad writes as RFC 3339 text, with `null` or the year 1 for "never".
pub mod rfc3339 {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Time;

    pub fn serialize<S: Serializer>(time: &Option<Time>, out: S) -> Result<S::Ok, S::Error> {
        time.map(|time| time.to_timestamp().to_string()).serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Time>, D::Error> {
        let Some(text) = Option::<String>::deserialize(input)? else {
            return Ok(None);
        };
        text.parse().map(Time::from_timestamp).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_and_print_in_gos_notation() {
        for (text, nanos) in [
            ("0s", 0),
            ("500ms", 500 * MILLISECOND),
            ("1.5s", 1_500 * MILLISECOND),
            ("1h30m", 90 * MINUTE),
            ("1m0.25s", MINUTE + 250 * MILLISECOND),
            ("-5m", -5 * MINUTE),
            ("7ns", 7),
        ] {
            assert_eq!(text.parse(), Ok(Nanos(nanos)));
            assert_eq!(Nanos(nanos).to_string(), text);
        }
    }

    #[test]
    fn arithmetic_saturates() {
        let longest = Nanos(i64::MAX);
        assert_eq!((Nanos::from_hours(i64::MAX), longest + longest), (longest, longest));
        assert_eq!((Time(1) + longest, Time(1) - Time(i64::MIN)), (Time(i64::MAX), longest));
    }

    #[test]
    fn what_is_not_a_duration_is_refused() {
        for text in ["", "5", "s", "1d", "1.2.3s", ".s", "5 s", "9999999999h"] {
            assert!(text.parse::<Nanos>().is_err(), "{text}");
        }
    }
}
