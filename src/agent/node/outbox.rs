//! The newest report of each allocation, and which of them have yet to be sent to the server.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::api::AllocReport;
use crate::model::AllocId;

#[derive(Default)]
pub struct Outbox {
    reports: Mutex<Reports>,
    posted: Notify,
    delivered: Notify,
}

#[derive(Default)]
struct Reports {
    latest: BTreeMap<AllocId, Arc<AllocReport>>,
    unsent: BTreeSet<AllocId>,
    /// Those that have been taken, and that the server has not confirmed.
    in_flight: BTreeSet<AllocId>,
}

impl Outbox {
    pub fn post(&self, report: AllocReport) {
        let id = report.id.clone();
        self.remember(report);
        self.post_again(&id);
    }

    /// Keeps a report that the server has already, in case it is restored to before that.
    pub fn remember(&self, report: AllocReport) {
        self.reports.lock().latest.insert(report.id.clone(), Arc::new(report));
    }

    pub fn post_again(&self, id: &AllocId) {
        self.reports.lock().unsent.insert(id.clone());
        self.posted.notify_one();
    }

    pub fn latest(&self, id: &AllocId) -> Option<Arc<AllocReport>> {
        self.reports.lock().latest.get(id).cloned()
    }

    pub fn retain(&self, is_tracked: impl Fn(&AllocId) -> bool) {
        self.reports.lock().latest.retain(|id, _| is_tracked(id));
    }

    pub async fn until_posted(&self) {
        self.posted.notified().await;
    }

    /// The server has every report that has been taken.
    pub fn confirm(&self) {
        self.reports.lock().in_flight.clear();
        self.delivered.notify_waiters();
    }

    /// Waits until the server has the allocation's newest report.
    pub async fn until_delivered(&self, id: &AllocId) {
        loop {
            let delivered = self.delivered.notified();
            let is_open = |it: &Reports| it.unsent.contains(id) || it.in_flight.contains(id);
            if !is_open(&self.reports.lock()) {
                return;
            }
            delivered.await;
        }
    }

    pub fn take(&self) -> BTreeMap<AllocId, AllocReport> {
        let Reports { latest, unsent, in_flight } = &mut *self.reports.lock();
        in_flight.extend(unsent.iter().cloned());
        let unsent = std::mem::take(unsent).into_iter();
        unsent.filter_map(|id| Some((id.clone(), AllocReport::clone(latest.get(&id)?)))).collect()
    }
}
