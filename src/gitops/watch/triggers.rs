//! Decides when to read the source again: on a file event, on a webhook or SIGHUP, or at the next
//! poll.

use std::sync::Arc;
use std::time::Duration;

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use crate::gitops::reconcile::Events;
use crate::gitops::source::WatchPaths;
use crate::host::Backoff;

/// A burst of changes is over once no change has come for this long.
const DEBOUNCE: Duration = Duration::from_millis(100);
const MAX_BURST: Duration = Duration::from_secs(3);
const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(300);

pub struct Triggers {
    watch: WatchPaths,
    interval: Duration,
    reload: Arc<Notify>,
    _files: Option<RecommendedWatcher>,
}

impl Triggers {
    pub fn new(watch: WatchPaths, interval: Duration, events: &Events) -> Self {
        let reload = Arc::new(Notify::new());
        let files = watch_files(&watch, reload.clone()).inspect_err(|error| {
            events.warn(format!(
                "file events are not available, so changes are found by polling: {error}"
            ));
        });
        Self { watch, interval, reload, _files: files.ok() }
    }

    /// Notify this to have the source read now.
    pub fn reload_signal(&self) -> Arc<Notify> {
        self.reload.clone()
    }

    /// The delays between polls while the source cannot be reached.
    pub(super) fn backoff(&self) -> Backoff {
        Backoff::new(self.interval, MAX_BACKOFF.max(self.interval))
    }

    /// Returns when a burst of reload requests has ended, or after about `delay` if none comes.
    /// It waits for one no later than `deadline`.
    pub(super) async fn wait(&self, delay: Duration, deadline: Option<Instant>) {
        // Jitter keeps watchers that were started together from polling a git host together.
        let pause = delay.mul_f64(0.9 + fastrand::f64() / 10.0);
        let poll = Instant::now() + pause;
        if timeout_at(deadline.map_or(poll, |at| at.min(poll)), self.reload.notified())
            .await
            .is_ok()
        {
            let end = Instant::now() + MAX_BURST;
            while Instant::now() < end
                && timeout_at(end.min(Instant::now() + DEBOUNCE), self.reload.notified())
                    .await
                    .is_ok()
            {}
        }
    }

    /// Waits briefly for git to finish with the working tree. If git is still busy then, this
    /// returns what it is doing.
    pub(super) async fn wait_until_git_is_done(&self) -> Option<&'static str> {
        let end = Instant::now() + self.interval.min(MAX_BURST);
        while self.is_busy() && Instant::now() < end {
            sleep(BUSY_POLL_INTERVAL).await;
        }
        self.watch.git_operation_in_progress()
    }

    pub(super) fn is_busy(&self) -> bool {
        self.watch.git_operation_in_progress().is_some()
    }
}

fn watch_files(watch: &WatchPaths, reload: Arc<Notify>) -> notify::Result<RecommendedWatcher> {
    let filter = watch.clone();
    let on_event = move |event: notify::Result<notify::Event>| {
        // After an error or an overflow, anything may have changed.
        if event.map_or(true, |event| {
            event.need_rescan() || event.paths.iter().any(|path| filter.is_relevant(path))
        }) {
            reload.notify_one();
        }
    };
    // Without the mask, our own reading of the files would be an event.
    let config =
        notify::Config::default().with_event_kinds(EventKindMask::CORE).with_follow_symlinks(false);
    let mut watcher = RecommendedWatcher::new(on_event, config)?;
    for (paths, mode) in
        [(&watch.trees, RecursiveMode::Recursive), (&watch.folders, RecursiveMode::NonRecursive)]
    {
        paths.iter().try_for_each(|path| watcher.watch(path, mode))?;
    }
    Ok(watcher)
}
