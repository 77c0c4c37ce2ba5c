//! Threads for one kind of work, which then keeps no other kind waiting.

use std::sync::OnceLock;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

/// A thread for blocking work exists only while there is such work. Work past the limit waits for its turn.
pub struct ThreadPool {
    name: &'static str,
    most_threads: usize,
    builder: fn() -> Builder,
    runtime: OnceLock<Option<Runtime>>,
}

impl ThreadPool {
    pub const fn new(name: &'static str, most_threads: usize) -> Self {
        Self { name, most_threads, builder: Builder::new_current_thread, runtime: OnceLock::new() }
    }

    /// It also has a thread for each core that runs asynchronous tasks.
    pub const fn with_workers(name: &'static str, most_threads: usize) -> Self {
        fn builder() -> Builder {
            let mut builder = Builder::new_multi_thread();
            builder.enable_all();
            builder
        }
        Self { name, most_threads, builder, runtime: OnceLock::new() }
    }

    pub fn handle(&self) -> Handle {
        let build = || {
            let mut builder = (self.builder)();
            // A paused clock would jump ahead while another runtime's thread did the work.
            (!cfg!(test)).then(|| {
                builder.thread_name(self.name).max_blocking_threads(self.most_threads).build().ok()
            })?
        };
        let own = self.runtime.get_or_init(build).as_ref().map(|it| it.handle().clone());
        own.unwrap_or_else(Handle::current)
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        self.handle().spawn_blocking(work)
    }
}
