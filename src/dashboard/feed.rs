//! Keeps one value up to date in the background. Pages only look at the latest one, so they never wait for
//! the target, and any number of them cost it the same.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::model::{Nanos, Redacted, Time};

const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How late a read may be before a page says that the target does not answer.
const GRACE: Duration = Duration::from_secs(3);
const STOP_TIMEOUT: Duration = Duration::from_secs(6);
/// Of one kind. Each has a thread.
const MAX_FEEDS: usize = 64;
/// An open page looks at its feeds more often than this.
const IN_USE: Duration = Duration::from_secs(3);

#[async_trait(?Send)]
pub trait Reader: Send + 'static {
    type Value: Send + Sync + 'static;
    /// How long it goes on after the last page has looked.
    const KEPT: Duration = Duration::from_secs(15);

    async fn read(&mut self) -> Result<Self::Value, Redacted>;

    /// When to read again although nothing is known to have changed.
    fn interval(&self, took: Duration) -> Duration;

    async fn changed(&mut self) {
        std::future::pending().await
    }
}

pub struct Latest<T> {
    /// That of the last read which succeeded.
    pub value: Option<Arc<T>>,
    pub read_at: Time,
    /// Why the reads since then have failed.
    pub error: Option<Redacted>,
    overdue_at: Time,
}

impl<T> Clone for Latest<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), error: self.error.clone(), ..*self }
    }
}

impl<T> Latest<T> {
    fn none(error: Option<Redacted>) -> Self {
        Self { value: None, read_at: Time::now(), error, overdue_at: Time(i64::MAX) }
    }

    pub fn is_loading(&self) -> bool {
        self.value.is_none() && self.error.is_none()
    }

    pub fn is_stale(&self) -> bool {
        self.error.is_some() || self.overdue_at < Time::now()
    }
}

/// Runs the feeds and the actions.
#[derive(Clone, Default)]
pub struct Workers {
    pub stopping: CancellationToken,
    /// Tells the open pages to draw again.
    pub news: watch::Sender<()>,
    tracker: TaskTracker,
}

impl Workers {
    /// Each gets a thread, so that parsing a long list delays neither a page nor a watcher's pass.
    pub fn spawn(&self, work: impl AsyncFnOnce() + Send + 'static) {
        self.tracker.spawn_blocking(|| tokio::runtime::Handle::current().block_on(work()));
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tracker.close();
        let _ = tokio::time::timeout(STOP_TIMEOUT, self.tracker.wait()).await;
    }
}

pub struct Feed<T> {
    latest: watch::Sender<Latest<T>>,
    used: Mutex<Instant>,
    ended: CancellationToken,
}

impl<T: Send + Sync + 'static> Feed<T> {
    pub fn start(reader: impl Reader<Value = T>, workers: &Workers) -> Arc<Self> {
        let (latest, ended) =
            (watch::Sender::new(Latest::none(None)), workers.stopping.child_token());
        let feed = Arc::new(Self { latest, used: Mutex::new(Instant::now()), ended });
        let (own, news) = (feed.clone(), workers.news.clone());
        workers.spawn(async move || {
            let _ends = own.ended.drop_guard_ref();
            own.ended.run_until_cancelled(own.run(reader, news)).await;
        });
        feed
    }

    async fn run<R: Reader<Value = T>>(&self, mut reader: R, news: watch::Sender<()>) {
        while self.idle_time() < R::KEPT {
            let began = Instant::now();
            let (read, took) = (reader.read().await, began.elapsed());
            let pause = (took / 2).clamp(MIN_PAUSE, MAX_PAUSE);
            let wait = if read.is_ok() { reader.interval(took) } else { RETRY_DELAY.max(took) };
            let before = self.latest.borrow().clone();
            self.latest.send_replace(match read {
                Ok(value) => Latest {
                    value: Some(value.into()),
                    overdue_at: Time::now() + Nanos::from(pause + wait + took * 2 + GRACE),
                    ..Latest::none(None)
                },
                Err(error) => Latest { error: Some(error), ..before },
            });
            news.send_replace(());
            tokio::time::sleep(pause).await;
            let _ = tokio::time::timeout(wait.saturating_sub(pause), reader.changed()).await;
        }
    }

    fn idle_time(&self) -> Duration {
        self.used.lock().elapsed()
    }

    pub fn latest(&self) -> Latest<T> {
        *self.used.lock() = Instant::now();
        self.latest.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Latest<T>> {
        self.latest.subscribe()
    }
}

/// The feeds of one kind. Each starts when a page first asks for it.
pub struct Feeds<K, T>(Mutex<BTreeMap<K, Arc<Feed<T>>>>);

impl<K, T> Default for Feeds<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, T: Send + Sync + 'static> Feeds<K, T> {
    pub fn latest<R: Reader<Value = T>>(
        &self,
        key: K,
        workers: &Workers,
        reader: impl FnOnce() -> R,
    ) -> Latest<T> {
        let mut all = self.0.lock();
        if all.len() >= MAX_FEEDS && !all.contains_key(&key) {
            let idlest = all.values().max_by_key(|it| it.idle_time());
            match idlest.filter(|it| it.idle_time() > IN_USE) {
                Some(idle) => idle.ended.cancel(),
                None => {
                    let why = format!(
                        "{MAX_FEEDS} different pages of this kind are open, which is the limit"
                    );
                    return Latest::none(Some(crate::model::Redactor::default().redact(why)));
                }
            }
        }
        all.retain(|_, it| !it.ended.is_cancelled());
        all.entry(key).or_insert_with(|| Feed::start(reader(), workers)).latest()
    }
}
