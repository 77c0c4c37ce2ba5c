//! What a simulation prints: a trace of what happened, and then its verdict. It also keeps the
//! simulation's time, which starts each line.

use std::fmt::Display;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub const VERDICT_PREFIX: &str = "verdict: ";

static NOW: Mutex<Duration> = Mutex::new(Duration::ZERO);

/// What must hold, under the number of the invariant that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Check {
    // 1
    VariablesAreLinearizable,
    // 2
    SlotHasOneProcess,
    VolumeHasOneWriter,
    // 3
    StickyDataIsKept,
    StickyDataIsHandedOn,
    VolumeIsHandedOn,
    WantedTaskIsLeftAlone,
    RefusalNamesTheFile,
    // 4
    FinishedStaysFinished,
    ReportedRunningRuns,
    // 5
    AgentStaysUp,
    RequestIsAnswered,
    // 6
    ReachesDeclaredState,
    SettlesAndWritesNothing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Violation {
    pub check: Check,
    pub detail: String,
}

/// The time since the history began.
pub fn now() -> Duration {
    *NOW.lock()
}

pub fn set_now(now: Duration) {
    *NOW.lock() = now;
}

pub fn trace(line: impl Display) {
    println!("{:8.3} {line}", now().as_secs_f64());
}

pub fn violated(check: Check, detail: impl Display) -> ! {
    finish(Some(Violation { check, detail: detail.to_string() }))
}

/// Ends the process, which exists only for this history.
pub fn finish(violation: Option<Violation>) -> ! {
    println!("{VERDICT_PREFIX}{}", serde_json::to_string(&violation).unwrap());
    std::process::exit(0)
}
