//! An allocation as the node's parts share it: the server's word goes in, its runner's view out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::watch;

use super::running::Running;
use crate::agent::node::lifecycle::Check;
use crate::api::Assigned;
use crate::model::AllocId;

/// The server's newest word on an allocation.
#[derive(Clone)]
pub struct Word {
    pub assigned: Assigned,
    /// Those whose data it takes over.
    pub ancestors: Vec<AllocId>,
}

pub struct Tracked {
    pub ports: Vec<u16>,
    /// `None`: the server does not list it.
    pub word: watch::Sender<Option<Word>>,
    pub view: watch::Sender<View>,
}

#[derive(Default)]
pub struct View {
    /// And holds nothing but files.
    pub has_ended: bool,
    pub checks: Vec<Check>,
    pub running: BTreeMap<String, Running>,
    /// The tasks whose services are to be offered. One leaves before its `shutdown_delay`.
    pub serving: BTreeSet<String>,
    /// The same for the group's own services.
    pub group_is_serving: bool,
}

impl Tracked {
    pub fn new(ports: Vec<u16>) -> Self {
        Self { ports, word: watch::Sender::new(None), view: watch::Sender::default() }
    }

    pub fn tell(&self, word: Option<Word>) {
        self.word.send_if_modified(|old| {
            let is_same = match (&*old, &word) {
                (Some(Word { assigned: old, .. }), Some(Word { assigned: new, .. })) => {
                    Arc::ptr_eq(&old.alloc, &new.alloc) && Arc::ptr_eq(&old.job, &new.job)
                }
                (old, new) => old.is_none() && new.is_none(),
            };
            *old = word;
            !is_same
        });
    }

    pub fn assigned(&self) -> Option<Assigned> {
        self.word.borrow().as_ref().map(|word| word.assigned.clone())
    }

    pub fn mark_ended(&self) {
        self.view.send_replace(View { has_ended: true, ..View::default() });
    }

    pub fn has_ended(&self) -> bool {
        self.view.borrow().has_ended
    }

    pub async fn ended(&self) {
        let _ = self.view.subscribe().wait_for(|view| view.has_ended).await;
    }
}
