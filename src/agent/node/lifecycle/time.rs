//! The two clocks of a node. They have different types, so that no timer can use the wall clock.

use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

use crate::model::{Nanos, Time};

/// A reading, in nanoseconds, of a clock that never jumps. Only differences have a meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct MonotonicTime(pub i64);

/// One moment on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For display. It may jump either way.
    pub wall: Time,
    /// For timers.
    pub monotonic: MonotonicTime,
}

impl Add<Nanos> for MonotonicTime {
    type Output = Self;

    fn add(self, duration: Nanos) -> Self {
        Self(self.0.saturating_add(duration.0))
    }
}

impl Sub for MonotonicTime {
    type Output = Nanos;

    fn sub(self, earlier: Self) -> Nanos {
        Nanos(self.0.saturating_sub(earlier.0))
    }
}
