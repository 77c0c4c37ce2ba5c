//! A restored state does not know the allocations that were placed after it was saved. Each node
//! stops its own, the strays, and until then nothing new starts on another node.

use super::State;
use crate::model::{Node, NodeId, NodeStatus};

impl State {
    /// Records that an operator has chosen this state, so that members accept it although they have
    /// seen a later one. Its index goes on from `seen_index`, the highest that this machine knows.
    pub fn mark_restored(&mut self, seen_index: u64) {
        self.access.restored_at = Some(self.access.version());
        self.index = self.index.max(seen_index);
        // Such an allocation may have started since, with ports that this state does not know.
        let prefetching = self.allocs().filter(|it| it.is_prefetching && it.is_live());
        for id in Vec::from_iter(prefetching.map(|it| it.id.clone())) {
            self.stop(&id, "the cluster's state was restored".to_owned(), self.latest_time);
        }
        // A machine that is locked out cannot answer, and neither can one of the first level.
        let will_answer = |node: &&NodeId| {
            self.is_past_first_level()
                && self.access.member(node).is_some()
                && self.nodes[*node].status != NodeStatus::Down
        };
        self.nodes_with_strays = self.nodes.keys().filter(will_answer).cloned().collect();
    }

    /// Data has been written since this state was saved, and `latest` knows on which nodes.
    pub fn follow_volumes_in(&mut self, latest: &State) {
        self.volume_claims.extend(latest.volume_claims.clone());
        for (key, copies) in &latest.volumes {
            if self.volumes.get(key).is_none_or(|own| own.iter().all(|it| it.node_id.is_empty())) {
                self.volumes.insert(key.clone(), copies.clone());
            }
        }
    }

    /// Whether some node has yet to say what it has that the restored state does not know.
    pub fn awaits_strays(&self) -> bool {
        !self.nodes_with_strays.is_empty()
    }

    /// A node other than this one that may still run a stray. A node waits for its own by itself.
    pub fn node_with_strays_besides(&self, node: &NodeId) -> Option<&Node> {
        let mut others = self.nodes_with_strays.iter().filter(|it| *it != node);
        others.find_map(|it| self.node(it)).map(|it| &**it)
    }

    /// The node has ended its strays, or cannot be reached.
    pub(super) fn stop_awaiting_strays(&mut self, node: &NodeId) {
        if self.nodes_with_strays.remove(node) {
            // Groups with volumes have waited for this.
            self.volumes_index = self.index;
            for node in Vec::from_iter(self.nodes.keys().cloned()) {
                self.mark_assignment_changed(&node);
            }
        }
    }
}
