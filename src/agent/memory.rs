//! Keeps the allocator from holding on to memory that the agent has freed.

use std::sync::Arc;
use std::time::Duration;

use super::control::state::{State, Topic};
use super::daemon::Agent;
use super::node::Upstream;

/// Freed memory is returned this long after the work that used it began, and no more often.
const RETURN_DELAY: Duration = Duration::from_secs(2);

pub fn configure_allocator() {
    // SAFETY: `mallopt` takes only two integers, and holds the allocator's own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        // By default glibc raises this size, and a thread that has once built a snapshot then keeps
        // that memory for good.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        // By default there are eight for each core, and each grows to the most that it has held.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        libc::mallopt(libc::M_ARENA_MAX, cores.min(64) as i32);
    }
}

/// It never returns, and does not wake while the agent is idle.
pub async fn return_freed_memory(agent: Arc<Agent>) {
    let mut seen = 0;
    loop {
        seen = match &agent.server {
            Some(server) => {
                let newer = |state: &State| Some(state.index()).filter(|it| *it != seen);
                server.wait_for(Topic::Everything, newer).await
            }
            None => agent.link.assignment(seen).await.index,
        };
        tokio::time::sleep(RETURN_DELAY).await;
        let _ = tokio::task::spawn_blocking(trim).await;
    }
}

fn trim() {
    // SAFETY: it touches only memory that is free, under the allocator's own locks.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
