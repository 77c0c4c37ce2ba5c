//! Checks after each command that it wakes whoever waits for something that it has changed, and that
//! a listing of only the changed jobs leaves none out.

use std::collections::{BTreeMap, BTreeSet};

use crate::agent::control::server::views;
use crate::agent::control::state::{State, Topic};
use crate::api::JobStub;
use crate::model::JobKey;

/// Looking at everything after each command takes too long for a state that is larger than this.
const LARGEST_STATE: usize = 200;

#[derive(Default)]
pub struct Seen {
    /// For each topic, numbers that change with what a waiter reads.
    indexes: BTreeMap<Topic, Vec<u64>>,
    stubs: BTreeMap<JobKey, JobStub>,
}

impl Seen {
    pub fn in_state(state: &State) -> Self {
        let mut seen = Self::default();
        if state.size() > LARGEST_STATE {
            return seen;
        }
        let mut note = |topic, index| seen.indexes.entry(topic).or_default().push(index);
        for (key, entry) in state.jobs() {
            for topic in [Topic::Jobs, Topic::Job(key.clone())] {
                note(topic.clone(), entry.modify_index);
                state.allocs_of(entry).for_each(|it| note(topic.clone(), it.modify_index));
            }
        }
        for node in state.nodes() {
            note(Topic::Machines, node.status as u64 * 2 + u64::from(node.drain));
            if let Some(assignment) = state.assignment_after(&node.id, 1) {
                note(Topic::Assignment(node.id.clone()), assignment.index);
            }
        }
        for it in state.variables() {
            note(Topic::Variable(it.namespace.clone(), it.path.clone()), it.modify_index);
            note(Topic::variables_under(&it.path), it.modify_index);
            note(Topic::variables_under(""), it.modify_index);
        }
        for name in state.service_names() {
            for (alloc, _) in state.instances_of(name) {
                note(Topic::service(name), alloc.create_index);
                note(Topic::Services, alloc.create_index);
            }
        }
        if !state.has_variables_in_doubt() {
            seen.stubs =
                state.jobs().map(|(key, it)| (key.clone(), views::stub(state, it))).collect();
        }
        seen
    }

    pub fn check_change(self, state: &mut State) {
        let (woken, now) =
            (BTreeSet::from_iter(state.take_changed_topics()), Self::in_state(state));
        if state.size() <= LARGEST_STATE && !self.indexes.is_empty() {
            for topic in self.indexes.keys().chain(now.indexes.keys()) {
                let has_changed = self.indexes.get(topic) != now.indexes.get(topic);
                let has_left =
                    matches!(topic, Topic::Assignment(node) if state.node(node).is_none());
                assert!(
                    !has_changed || has_left || woken.contains(topic),
                    "nobody is told of {topic:?}"
                );
            }
        }
        for (key, stub) in now.stubs {
            if let Some(old) =
                self.stubs.get(&key).filter(|it| it.modify_index == stub.modify_index)
            {
                assert_eq!(*old, stub, "{key} is listed otherwise at the same index");
            }
        }
    }
}
