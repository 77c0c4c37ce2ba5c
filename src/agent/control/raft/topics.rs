//! Wakes only the tasks that a log entry concerns. Every node waits for its assignment, so waking
//! them all would make the cost of each write grow with the cluster.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::model::NodeId;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    /// The nodes, the cluster's members, and the servers of the Raft group.
    Machines,
    /// The allocations that this node is to run.
    Assignment(NodeId),
}

/// A notification drops the topic's sender, so a topic takes memory only until it next changes.
#[derive(Clone, Default)]
pub struct Topics(Arc<Mutex<HashMap<Topic, watch::Sender<()>>>>);

impl Topics {
    /// Completes at the first notification after this call, even if it is awaited only later.
    pub fn changed(&self, topic: &Topic) -> impl Future<Output = ()> + use<> {
        let mut receiver = self.0.lock().entry(topic.clone()).or_default().subscribe();
        async move { drop(receiver.changed().await) }
    }

    pub fn notify(&self, topic: &Topic) {
        self.0.lock().remove(topic);
    }

    pub fn notify_all(&self) {
        self.0.lock().clear();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_notification_reaches_earlier_listeners_of_its_topic_alone() {
        let (topics, of_node) = (Topics::default(), Topic::Assignment("a".to_owned().into()));
        let (earlier, other) = (topics.changed(&of_node), topics.changed(&Topic::Machines));
        topics.notify(&of_node);
        let woken =
            [earlier, other, topics.changed(&of_node)].map(|it| it.now_or_never().is_some());
        assert_eq!(woken, [true, false, false]);
    }
}
