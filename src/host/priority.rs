//! Lets the threads that Raft and heartbeats run on go before the rest of a busy agent.

use std::cell::Cell;

const RAISED_NICE: i32 = -10;

thread_local! {
    static IS_RAISED: Cell<bool> = const { Cell::new(false) };
}

/// No thread or process that this thread starts inherits the priority. This does nothing without the
/// right to do it, or if the operator has chosen a priority or a policy.
pub fn raise_this_thread() {
    if !cfg!(test) && !IS_RAISED.get() && reset_in_children() {
        IS_RAISED.set(set_nice(RAISED_NICE));
    }
}

/// For long work on a thread that may have been raised.
pub fn at_usual_priority<T>(work: impl FnOnce() -> T) -> T {
    let was_raised = IS_RAISED.get() && set_nice(0);
    let result = work();
    if was_raised {
        set_nice(RAISED_NICE);
    }
    result
}

/// Returns false unless the thread has the usual policy and priority.
fn reset_in_children() -> bool {
    let (this_thread, priority) = (0, 0_i32);
    let policy = libc::SCHED_OTHER | libc::SCHED_RESET_ON_FORK;
    // SAFETY: the kernel reads one integer through the pointer. musl has no working wrappers for these.
    rustix::process::getpriority_process(None) == Ok(0)
        && unsafe {
            libc::syscall(libc::SYS_sched_getscheduler, this_thread)
                == libc::c_long::from(libc::SCHED_OTHER)
                && libc::syscall(libc::SYS_sched_setscheduler, this_thread, policy, &priority) == 0
        }
}

/// On Linux, this is for the calling thread alone.
fn set_nice(nice: i32) -> bool {
    rustix::process::setpriority_process(None, nice).is_ok()
}
