//! Waiting for a condition, with a deadline.

use std::time::{Duration, Instant};

/// The longest that any wait takes. It is generous, because only a failing test reaches it.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

/// Waits for a condition, and fails the test with `what` if it does not come.
#[track_caller]
pub fn until<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let (deadline, mut pause) = (Instant::now() + WAIT_TIMEOUT, Duration::from_millis(5));
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// Like [`until`], for a condition that yields no value.
#[track_caller]
pub fn until_true(what: &str, mut holds: impl FnMut() -> bool) {
    until(what, || holds().then_some(()));
}
