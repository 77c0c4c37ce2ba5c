//! When to read the source again: a file event, a nudge from outside, or the poll behind both.

use std::sync::Arc;
use std::time::Duration;

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::gitops::reconcile::{Event, Events};
use crate::gitops::source::Watch;

/// A burst of changes is over once it has been this quiet.
const QUIET: Duration = Duration::from_millis(100);
const LONGEST_BURST: Duration = Duration::from_secs(3);
const LOOK_AGAIN_WHILE_BUSY: Duration = Duration::from_millis(200);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);

pub struct Triggers {
    watch: Watch,
    interval: Duration,
    nudged: Arc<Notify>,
    _files: Option<RecommendedWatcher>,
}

impl Triggers {
    pub fn new(watch: Watch, interval: Duration, events: &Events) -> Self {
        let nudged = Arc::new(Notify::new());
        let files = watch_files(&watch, nudged.clone()).inspect_err(|error| {
            events(Event::Warning(format!(
                "file events are not available, so changes are found by polling: {error}"
            )));
        });
        Self { watch, interval, nudged, _files: files.ok() }
    }

    /// Notifying it has the source read now.
    pub fn nudge(&self) -> Arc<Notify> {
        self.nudged.clone()
    }

    /// `failures` is how many times in a row the source could not be reached.
    pub(super) async fn next(&self, failures: u32) {
        let backed_off = self.interval.saturating_mul(1 << failures.saturating_sub(1).min(16));
        // Jitter keeps a fleet that was started together from asking a git host together.
        let pause = backed_off
            .min(LONGEST_BACK_OFF.max(self.interval))
            .mul_f64(0.9 + fastrand::f64() / 10.0);
        if timeout(pause, self.nudged.notified()).await.is_ok() {
            let end = Instant::now() + LONGEST_BURST;
            while Instant::now() < end
                && timeout_at(end.min(Instant::now() + QUIET), self.nudged.notified()).await.is_ok()
            {
            }
        }
    }

    /// What git is doing to the working tree, if it is not done within one interval.
    pub(super) async fn wait_until_git_is_done(&self) -> Option<&'static str> {
        let end = Instant::now() + self.interval.min(LONGEST_BURST);
        while self.is_busy() && Instant::now() < end {
            sleep(LOOK_AGAIN_WHILE_BUSY).await;
        }
        self.watch.busy_with()
    }

    pub(super) fn is_busy(&self) -> bool {
        self.watch.busy_with().is_some()
    }
}

fn watch_files(watch: &Watch, nudged: Arc<Notify>) -> notify::Result<RecommendedWatcher> {
    let filter = watch.clone();
    let hear = move |event: notify::Result<notify::Event>| {
        // After an error or an overflow, anything may have changed.
        if event.map_or(true, |event| {
            event.need_rescan() || event.paths.iter().any(|path| filter.matters(path))
        }) {
            nudged.notify_one();
        }
    };
    // Without the mask, our own reading of the files would be an event.
    let config =
        notify::Config::default().with_event_kinds(EventKindMask::CORE).with_follow_symlinks(false);
    let mut watcher = RecommendedWatcher::new(hear, config)?;
    for (paths, mode) in
        [(&watch.trees, RecursiveMode::Recursive), (&watch.folders, RecursiveMode::NonRecursive)]
    {
        paths.iter().try_for_each(|path| watcher.watch(path, mode))?;
    }
    Ok(watcher)
}
