//! Threads with stacks that are large enough for the parser.

use std::thread;

use super::error::LoadError;
use crate::spec::jobspec::limits;

/// Runs `work` once on each of `count` threads.
pub fn on_threads<T: Send>(count: usize, work: impl Fn() -> T + Sync) -> Result<Vec<T>, LoadError> {
    thread::scope(|scope| {
        let spawn =
            |_| thread::Builder::new().stack_size(limits::STACK_BYTES).spawn_scoped(scope, &work);
        let threads = (0..count).map(spawn).collect::<Result<Vec<_>, _>>();
        let threads = threads
            .map_err(|error| LoadError::Unreachable(format!("cannot start a thread: {error}")))?;
        Ok(threads
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect())
    })
}
