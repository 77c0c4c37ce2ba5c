//! The wall clock of a history. It follows tokio's paused clock, and can be set back.

use std::cell::Cell;

use tokio::time::Instant;

use crate::model::Time;

/// 2030-01-01, at midnight in UTC.
pub const START: Time = Time(1_893_456_000 * 1_000_000_000);

thread_local! {
    static LAST_SET: Cell<Option<(Instant, Time)>> = const { Cell::new(None) };
}

/// Makes `Time::now` on this thread go on from `time`.
pub fn set(time: Time) {
    LAST_SET.set(Some((Instant::now(), time)));
    Time::use_clock(|| {
        let (instant, time) = LAST_SET.get().unwrap();
        time + instant.elapsed().into()
    });
}
