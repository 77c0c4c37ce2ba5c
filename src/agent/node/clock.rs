//! The monotonic clock behind the deadlines that the node stores.
//!
//! A record with deadlines also holds a reading of its clock, from which the next agent goes on.

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::lifecycle::{MonotonicTime, Now};
use crate::host::{boot_id, uptime};
use crate::model::{Nanos, Time};

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    started: Instant,
    at_start: MonotonicTime,
}

/// What a clock showed at one moment, beside what the machine's clocks showed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClockReading {
    time: MonotonicTime,
    machine: MachineTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct MachineTime {
    boot: String,
    uptime: Option<Nanos>,
    wall: Time,
}

impl MachineTime {
    fn now() -> Self {
        Self { boot: boot_id(), uptime: uptime().map(Nanos::from), wall: Time::now() }
    }

    /// Only the wall clock can tell how long a machine was off.
    fn since(&self, earlier: &Self) -> Nanos {
        let elapsed = match self.uptime.zip(earlier.uptime) {
            Some((now, then)) if self.boot == earlier.boot => Nanos(now.0.saturating_sub(then.0)),
            _ => self.wall - earlier.wall,
        };
        elapsed.max(Nanos::ZERO)
    }
}

impl Clock {
    /// Without a reading the clock starts at the time of day, because the deadlines in a record
    /// that has no reading are times of day.
    pub fn resume(stored: Option<&ClockReading>) -> Self {
        let at_start = match stored {
            Some(reading) => reading.time + MachineTime::now().since(&reading.machine),
            None => MonotonicTime(Time::now().0),
        };
        Self { started: Instant::now(), at_start }
    }

    pub fn monotonic(&self) -> MonotonicTime {
        self.at_start + self.started.elapsed().into()
    }

    pub fn now(&self) -> Now {
        Now { wall: Time::now(), monotonic: self.monotonic() }
    }

    pub fn reading(&self) -> ClockReading {
        ClockReading { time: self.monotonic(), machine: MachineTime::now() }
    }

    pub async fn sleep_until(&self, time: MonotonicTime) {
        tokio::time::sleep((time - self.monotonic()).to_std()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wall_clock_counts_only_across_a_reboot_and_never_backwards() {
        let at = |boot: &str, uptime, wall| MachineTime {
            boot: boot.into(),
            uptime: Some(Nanos(uptime)),
            wall: Time(wall),
        };
        let later = [at("a", 15, 9000), at("a", 15, 0), at("b", 2, 1030), at("b", 20, 0)];
        assert_eq!(later.map(|it| it.since(&at("a", 10, 1000)).0), [5, 5, 30, 0]);
    }
}
