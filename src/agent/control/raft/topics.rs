//! Wakes only the tasks that a log entry concerns. Every node, template and blocking query waits for
//! something, so waking them all would make the cost of each write grow with the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::agent::control::state::Topic;

/// The subscriptions, by topic and then by their numbers.
#[derive(Default)]
pub struct Topics {
    waiting: Mutex<BTreeMap<(Topic, u64), Arc<Notify>>>,
    last_number: AtomicU64,
}

/// It takes memory only until it is dropped, even if its topics never change.
pub struct Subscription<'a> {
    topics: &'a Topics,
    keys: Vec<(Topic, u64)>,
    changed: Arc<Notify>,
}

impl Topics {
    pub fn subscribe(&self, topics: Vec<Topic>) -> Subscription<'_> {
        let (number, changed) =
            (self.last_number.fetch_add(1, Ordering::Relaxed), Arc::<Notify>::default());
        let keys = Vec::from_iter(topics.into_iter().map(|topic| (topic, number)));
        self.waiting.lock().extend(keys.iter().map(|key| (key.clone(), changed.clone())));
        Subscription { topics: self, keys, changed }
    }

    pub fn notify(&self, topics: impl IntoIterator<Item = Topic>) {
        let waiting = self.waiting.lock();
        for topic in topics {
            let first = (topic, 0);
            let own = waiting.range(&first..).take_while(|(key, _)| key.0 == first.0);
            own.for_each(|(_, changed)| changed.notify_one());
        }
    }

    pub fn notify_all(&self) {
        self.waiting.lock().values().for_each(|changed| changed.notify_one());
    }
}

impl Subscription<'_> {
    /// Returns once one of its topics has changed since it was made.
    pub async fn changed(self) {
        self.changed.notified().await;
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let mut waiting = self.topics.waiting.lock();
        self.keys.iter().for_each(|key| _ = waiting.remove(key));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn only_the_subscribers_of_a_topic_wake_and_nothing_is_kept_afterwards() {
        let topics = Topics::default();
        let woken = topics.subscribe(vec![Topic::Jobs, Topic::service("db")]);
        let other = topics.subscribe(vec![Topic::service("web")]);
        topics.notify([Topic::service("db")]);
        assert!(woken.changed().now_or_never().is_some());
        assert!(other.changed().now_or_never().is_none());
        assert!(topics.waiting.lock().is_empty());
    }
}
