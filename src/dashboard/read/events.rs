//! The history that `trueup events` shows.

use std::time::Duration;

use async_trait::async_trait;

use super::target::Target;
use crate::api::LoggedEvent;
use crate::api::client::Changes;
use crate::dashboard::feed::Reader;
use crate::gitops::events::EventReader;
use crate::model::Redacted;

const MAX_EVENTS: usize = 10_000;
const INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct History {
    /// Newest first.
    pub events: Vec<LoggedEvent>,
    /// Why some are missing.
    pub gap: Option<Redacted>,
}

pub struct HistoryReader {
    target: Target,
    reader: EventReader,
    changes: Changes,
    history: History,
}

impl HistoryReader {
    pub fn new(target: Target) -> Self {
        Self {
            changes: target.client.changes_with_tasks(),
            target,
            reader: EventReader::default(),
            history: History::default(),
        }
    }
}

#[async_trait(?Send)]
impl Reader for HistoryReader {
    type Value = History;

    async fn read(&mut self) -> Result<History, Redacted> {
        let Target { client, selection, redactor } = &self.target;
        let stored =
            self.reader.read(client, selection).await.map_err(|it| self.target.failure(it))?;
        let History { events, gap } = &mut self.history;
        *gap = stored.unreadable.first().map(|it| redactor.redact(it)).or(gap.take());
        events.extend(stored.events);
        events.sort_by_key(|it| std::cmp::Reverse((it.time, it.kind)));
        events.truncate(MAX_EVENTS);
        Ok(self.history.clone())
    }

    fn interval(&self, took: Duration) -> Duration {
        INTERVAL.max(took * 4)
    }

    async fn changed(&mut self) {
        self.changes.next().await;
    }
}
