//! What the loop that follows the source publishes for the controller and the lock.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use crate::api::record::Waiting;
use crate::gitops::lock_state::Staleness;
use crate::gitops::plan::Intent;
use crate::model::Time;

/// A revision of the source that was read without errors.
#[derive(Clone)]
pub struct GoodRevision {
    pub intent: Arc<Intent>,
    pub read_at: Time,
    /// The index of the newest record that had been seen when the read began. A newer record may
    /// come from a revision that this read has missed.
    pub after_record: u64,
    /// False while a folder has not been watched for long enough to know that what it lacks is
    /// really gone. Removals must wait.
    pub may_remove: bool,
    /// Whether the source has a `trueup.hcl` that is not blank.
    pub has_settings: bool,
}

pub struct SourceState {
    /// The revision that is in force.
    pub revision: watch::Sender<Option<GoodRevision>>,
    /// Set while the source cannot be used.
    pub staleness: watch::Sender<Option<Staleness>>,
    /// The changes of a revision that the controller finds refused whole.
    pub refused: watch::Sender<Vec<Waiting>>,
    /// The index of the newest record that the controller has seen.
    pub newest_record: AtomicU64,
    /// The namespaces that it uses, or that the sources which it lists use.
    pub namespaces: watch::Sender<BTreeSet<String>>,
}

/// The revisions that are in force, for whoever shows them.
#[derive(Clone, Default)]
pub struct Revisions(Arc<Mutex<Vec<watch::Receiver<Option<GoodRevision>>>>>);

impl Revisions {
    pub(super) fn add(&self, source: &SourceState) {
        self.followed().push(source.revision.subscribe());
    }

    pub fn intents(&self) -> Vec<Arc<Intent>> {
        self.followed().iter().filter_map(|it| Some(it.borrow().as_ref()?.intent.clone())).collect()
    }

    /// Drops those of the sources that are listed no more.
    fn followed(&self) -> MutexGuard<'_, Vec<watch::Receiver<Option<GoodRevision>>>> {
        let mut all = self.0.lock();
        all.retain(|it| it.has_changed().is_ok());
        all
    }
}

impl SourceState {
    pub fn new(remembered: Option<&GoodRevision>) -> Self {
        Self {
            revision: watch::Sender::new(None),
            staleness: watch::Sender::new(None),
            refused: watch::Sender::default(),
            namespaces: watch::Sender::default(),
            newest_record: AtomicU64::new(remembered.map_or(0, |it| it.after_record)),
        }
    }

    /// Whether its first read has yet to end.
    pub fn is_unread(&self) -> bool {
        self.revision.borrow().is_none() && self.staleness.borrow().is_none()
    }
}
