//! Threads with stacks that are large enough for the parser.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use super::error::LoadError;
use crate::spec::jobspec::limits;

const MOST_THREADS: usize = 8;
const FEWEST_ITEMS_FOR_A_THREAD: usize = 8;

pub fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, LoadError> {
    let result = thread::scope(|scope| builder().spawn_scoped(scope, work).map(finish));
    result.map_err(|error| LoadError::Unreachable(format!("cannot start a thread: {error}")))
}

/// Maps the items on as many threads as there are cores, and keeps their order. The caller's thread is
/// one of them, and does all the work if there is little, or if no other can be started.
pub fn map_on_threads<I: Sync, T: Send>(items: &[I], map: impl Fn(&I) -> T + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let work = || {
        let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(indexes.map_while(|index| Some((index, map(items.get(index)?)))))
    };
    let wanted = items.len().div_ceil(FEWEST_ITEMS_FOR_A_THREAD).min(MOST_THREADS);
    let threads = if wanted > 1 {
        thread::available_parallelism().map_or(1, usize::from).min(wanted)
    } else {
        1
    };
    let mut mapped = thread::scope(|scope| {
        let helpers =
            Vec::from_iter((1..threads).flat_map(|_| builder().spawn_scoped(scope, work)));
        Vec::from_iter(work().into_iter().chain(helpers.into_iter().flat_map(finish)))
    });
    mapped.sort_by_key(|(index, _)| *index);
    mapped.into_iter().map(|(_, it)| it).collect()
}

fn builder() -> thread::Builder {
    thread::Builder::new().stack_size(limits::STACK_BYTES)
}

fn finish<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
