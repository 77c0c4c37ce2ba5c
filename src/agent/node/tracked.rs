//! An allocation that the node tracks. The server's desired state comes in through one channel, and
//! the runner publishes the observed state through another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use super::plan::DesiredState;
use super::run_handle::RunHandle;
use crate::agent::node::lifecycle::Check;
use crate::api::AssignedAlloc;

pub struct TrackedAlloc {
    /// One that prefetches gets its ports later.
    pub ports: Mutex<Vec<u16>>,
    /// Ends the restart delays of its tasks.
    pub start_now: Notify,
    /// This is `None` while the server does not list the allocation.
    pub desired: watch::Sender<Option<DesiredState>>,
    pub observed: watch::Sender<ObservedState>,
    /// Cancelled once the runner has posted a report that rests on this agent's own look at the tasks.
    pub checked: CancellationToken,
}

/// What the runner most recently published about its allocation.
#[derive(Default)]
pub struct ObservedState {
    /// The allocation has ended, and has released everything except its files.
    pub has_ended: bool,
    pub checks: Vec<Check>,
    pub running: BTreeMap<String, RunHandle>,
    /// The tasks whose services are registered. A task leaves this set before its `shutdown_delay`
    /// begins.
    pub serving: BTreeSet<String>,
    /// Whether the group's own services are registered.
    pub group_is_serving: bool,
    /// While a main task restarts, the group's own services do not pass, even without checks.
    pub is_restarting: bool,
    /// A task waits out its restart delay.
    pub awaits_restart: bool,
    /// The waits of templates for a turn that are over.
    pub cleared_turn_waits: BTreeSet<u64>,
}

impl TrackedAlloc {
    pub fn new(ports: Vec<u16>) -> Self {
        Self {
            ports: Mutex::new(ports),
            start_now: Notify::new(),
            desired: watch::Sender::new(None),
            observed: watch::Sender::default(),
            checked: CancellationToken::new(),
        }
    }

    /// Replaces the desired state, and wakes the runner only if the allocation or its job changed.
    pub fn set_desired(&self, desired: Option<DesiredState>) {
        if let (Some(desired), mut ports) = (&desired, self.ports.lock())
            && ports.is_empty()
        {
            ports.extend(
                desired.assigned.alloc.allocated_resources.shared.ports.iter().map(|it| it.value),
            );
        }
        self.desired.send_if_modified(|old| {
            let is_same = match (&*old, &desired) {
                (
                    Some(DesiredState { assigned: old, .. }),
                    Some(DesiredState { assigned: new, .. }),
                ) => Arc::ptr_eq(&old.alloc, &new.alloc) && Arc::ptr_eq(&old.job, &new.job),
                (old, new) => old.is_none() && new.is_none(),
            };
            *old = desired;
            !is_same
        });
    }

    pub fn assigned(&self) -> Option<AssignedAlloc> {
        self.desired.borrow().as_ref().map(|desired| desired.assigned.clone())
    }

    pub fn mark_ended(&self) {
        self.observed.send_replace(ObservedState { has_ended: true, ..ObservedState::default() });
    }

    pub fn has_ended(&self) -> bool {
        self.observed.borrow().has_ended
    }

    pub async fn ended(&self) {
        let _ = self.observed.subscribe().wait_for(|observed| observed.has_ended).await;
    }
}
