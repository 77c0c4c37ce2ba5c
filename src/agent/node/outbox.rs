//! The reports that have yet to be sent to the server. Only the newest report of each allocation is
//! kept.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::api::AllocReport;
use crate::model::AllocId;

#[derive(Default)]
pub struct Outbox {
    pending: Mutex<BTreeMap<AllocId, AllocReport>>,
    posted: Notify,
}

impl Outbox {
    pub fn post(&self, report: AllocReport) {
        self.pending.lock().insert(report.id.clone(), report);
        self.posted.notify_one();
    }

    pub async fn until_posted(&self) {
        self.posted.notified().await;
    }

    pub fn take(&self) -> BTreeMap<AllocId, AllocReport> {
        std::mem::take(&mut *self.pending.lock())
    }
}
