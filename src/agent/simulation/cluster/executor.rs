//! A tokio runtime on a paused clock, which runs its tasks in the same order every time.
//!
//! A blocking task would race with the async ones. So the pool has one thread, which waits at its
//! start until no async task is ready, and ends as soon as its queue is empty. The runtime waits for
//! it meanwhile.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::runtime::{Builder, Handle, Runtime};

#[derive(Clone, Copy, Default, PartialEq)]
enum BlockingThread {
    #[default]
    Absent,
    Waiting,
    Running,
}

#[derive(Default)]
struct Turns {
    thread: Mutex<BlockingThread>,
    changed: Condvar,
}

impl Turns {
    fn set(&self, state: BlockingThread) {
        *self.thread.lock() = state;
        self.changed.notify_all();
    }

    fn wait_for(&self, state: BlockingThread) {
        self.changed.wait_while(&mut self.thread.lock(), |now| *now != state);
    }

    fn run_blocking_tasks(&self) {
        if *self.thread.lock() == BlockingThread::Waiting {
            self.set(BlockingThread::Running);
            self.wait_for(BlockingThread::Absent);
        }
    }
}

pub struct Executor {
    runtime: Runtime,
    turns: Arc<Turns>,
}

impl Executor {
    /// `prepare_thread` runs on each blocking thread before its first task.
    pub fn new(prepare_thread: fn()) -> Self {
        let turns = Arc::new(Turns::default());
        let [spawned, started, stopped, idle] = [(); 4].map(|()| turns.clone());
        let runtime = Builder::new_current_thread()
            .enable_all()
            .start_paused(true)
            .max_blocking_threads(1)
            .thread_keep_alive(Duration::ZERO)
            // This is the only callback that runs on the thread that spawns.
            .thread_name_fn(move || {
                spawned.set(BlockingThread::Waiting);
                "blocking".to_owned()
            })
            .on_thread_start(move || {
                started.wait_for(BlockingThread::Running);
                prepare_thread();
            })
            .on_thread_stop(move || stopped.set(BlockingThread::Absent))
            .on_thread_park(move || idle.run_blocking_tasks())
            .build()
            .unwrap();
        Self { runtime, turns }
    }

    pub fn handle(&self) -> &Handle {
        self.runtime.handle()
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// Drops every task where it stands.
    pub fn kill(self) {
        self.runtime.shutdown_background();
        self.turns.run_blocking_tasks();
    }
}
