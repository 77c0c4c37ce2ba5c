//! The delays between the node's attempts at something that has no event to wait for.

use std::time::Duration;

use crate::host::Backoff;

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(5);

pub fn backoff() -> Backoff {
    Backoff::new(FIRST_DELAY, LONGEST_DELAY)
}
