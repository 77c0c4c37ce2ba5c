//! Adds the changes in the servers' state to the trace. No check relies on it.

use std::collections::BTreeMap;

use super::report::trace;
use crate::agent::control::state::State;

#[derive(Default)]
pub struct Observer {
    index: u64,
    /// The last description of each node, rollout and allocation, by its name.
    seen: BTreeMap<String, String>,
}

impl Observer {
    /// A state that is no newer than one already seen is passed over.
    pub fn trace_changes(&mut self, state: &State) {
        if state.index() <= self.index {
            return;
        }
        let nodes = state.nodes().map(|it| {
            let drain = if it.drain { ", draining" } else { "" };
            let disabled = if it.ineligible { ", disabled" } else { "" };
            (format!("node {}", it.name), format!("{:?}{drain}{disabled}", it.status))
        });
        let jobs = state.jobs().map(|(key, entry)| {
            let rollout = entry.deployment().map(|it| it.status);
            let (version, stopped) = (entry.current.number, entry.current.stopped);
            let stopped = if stopped { ", stopped" } else { "" };
            (format!("job {}", key.id), format!("version {version}{stopped}, rollout {rollout:?}"))
        });
        let allocs = state.allocs().map(|it| {
            let name = format!("{} {:.8} on {}", it.name, &*it.id, it.node_name);
            let desired = format!("{:?} {}", it.desired_status, it.desired_description);
            (name, format!("{:?} {}; {desired}", it.client_status, it.client_description))
        });
        let now: BTreeMap<_, _> = nodes.chain(jobs).chain(allocs).collect();
        for (name, text) in now.iter().filter(|(name, text)| self.seen.get(*name) != Some(text)) {
            trace(format_args!("    state: {name}: {}", text.trim()));
        }
        for name in self.seen.keys().filter(|name| !now.contains_key(*name)) {
            trace(format_args!("    state: {name} is gone"));
        }
        (self.index, self.seen) = (state.index(), now);
    }

    /// Call this when the state has gone back in time.
    pub fn rewind(&mut self) {
        self.index = 0;
    }
}
