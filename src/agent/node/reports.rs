//! Reports on their way to the server. Only the newest of each allocation is kept, and what piles
//! up during one call goes in the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Backoff, Context};
use crate::api::AllocReport;
use crate::model::AllocId;

#[derive(Default)]
pub struct Outbox {
    waiting: Mutex<BTreeMap<AllocId, AllocReport>>,
    posted: Notify,
}

impl Outbox {
    pub fn post(&self, report: AllocReport) {
        self.waiting.lock().insert(report.id.clone(), report);
        self.posted.notify_one();
    }
}

pub async fn deliver(context: Arc<Context>) {
    let outbox = &context.outbox;
    loop {
        outbox.posted.notified().await;
        let mut batch = std::mem::take(&mut *outbox.waiting.lock());
        let mut backoff = Backoff::new();
        while !batch.is_empty()
            && let Err(error) = context.upstream.report(batch.values().cloned().collect()).await
        {
            tracing::warn!("cannot report to the server: {error}");
            backoff.pause().await;
            batch.append(&mut outbox.waiting.lock());
        }
    }
}
