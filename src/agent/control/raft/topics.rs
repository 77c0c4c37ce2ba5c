//! Wakes only those whom an entry concerns. Every node waits for its assignment, so waking them all
//! would make each write cost as much as the cluster is large.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::model::NodeId;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    /// Any node, member or seat in the Raft group.
    Machines,
    Assignment(NodeId),
}

#[derive(Clone, Default)]
pub struct Topics(Arc<Mutex<HashMap<Topic, watch::Sender<()>>>>);

impl Topics {
    /// The next announcement after this call, whenever it is awaited.
    pub fn next(&self, topic: &Topic) -> impl Future<Output = ()> + use<> {
        let mut closing = self.0.lock().entry(topic.clone()).or_default().subscribe();
        async move { drop(closing.changed().await) }
    }

    pub fn announce(&self, topic: &Topic) {
        self.0.lock().remove(topic);
    }

    pub fn announce_all(&self) {
        self.0.lock().clear();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn an_announcement_reaches_earlier_listeners_of_its_topic_alone() {
        let (topics, of_node) = (Topics::default(), Topic::Assignment("a".to_owned().into()));
        let (earlier, other) = (topics.next(&of_node), topics.next(&Topic::Machines));
        topics.announce(&of_node);
        let heard = [earlier, other, topics.next(&of_node)].map(|it| it.now_or_never().is_some());
        assert_eq!(heard, [true, false, false]);
    }
}
