//! Keeps the reconciler's and the operators' events in variables of the cluster. Each namespace has a
//! few pages for each kind, and one subject's events are all on the same page.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use sha2::{Digest, Sha256};

use super::error::ReconcileError;
use crate::api::client::{Client, ClientError, ClientResult};
use crate::api::record::RecordError;
use crate::api::{About, EventKind, EventLog, LoggedEvent};
use crate::model::Variable;

const FORMAT: u32 = 1;
pub(super) const PATH_PREFIX: &str = "trueup/events/";
const PAGES: u8 = 8;
const PAGE_BYTES: usize = 60 << 10;
/// Each conflict means that another writer has made progress.
const MAX_TRIES: usize = 20;

pub struct EventStore<'a>(pub &'a Client);

/// The events that could be read, and why others could not.
#[derive(Default)]
pub struct StoredEvents {
    pub events: Vec<LoggedEvent>,
    pub unreadable: Vec<RecordError>,
}

/// Who is running this command, as far as its environment says.
pub fn current_user() -> String {
    let names = ["GITHUB_ACTOR", "GITLAB_USER_LOGIN", "SUDO_USER", "USER", "LOGNAME"];
    let named =
        names.into_iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()));
    named.map_or_else(
        || format!("user {}", rustix::process::getuid().as_raw()),
        |it| it.chars().take(100).collect(),
    )
}

fn page_of(about: &About) -> u8 {
    Sha256::digest(serde_json::to_vec(about).unwrap_or_default())[0] % PAGES
}

fn decode(page: &Variable) -> Result<EventLog, RecordError> {
    RecordError::decode(page, "events", FORMAT)
}

impl EventStore<'_> {
    /// Adding an event twice is harmless, so a call that failed or was cancelled can be repeated.
    pub async fn add(&self, events: &[LoggedEvent]) -> Result<(), ReconcileError> {
        let mut pages = BTreeMap::<_, Vec<_>>::new();
        for event in events {
            let namespace = Some(&*event.namespace)
                .filter(|it| !it.is_empty())
                .unwrap_or(self.0.home_namespace());
            let path = format!("{PATH_PREFIX}{}/{}", event.kind.as_str(), page_of(&event.about));
            pages.entry((namespace.to_owned(), path)).or_default().push(event);
        }
        let writes = pages.into_iter().map(|((namespace, path), events)| {
            self.add_to_page(Variable { namespace, path, ..Variable::default() }, events)
        });
        try_join_all(writes).await.map(drop)
    }

    async fn add_to_page(
        &self,
        location: Variable,
        events: Vec<&LoggedEvent>,
    ) -> Result<(), ReconcileError> {
        for _ in 0..MAX_TRIES {
            let stored = self.0.variable(&location).await?;
            let before = stored.as_ref().map(decode).transpose()?.unwrap_or_default();
            let mut log = before.clone();
            events.iter().for_each(|&event| log.add(event.clone()));
            log.shrink_to(PAGE_BYTES, |event| {
                serde_json::to_vec(event).map_or(0, |json| json.len() + 1)
            });
            if log == before {
                return Ok(());
            }
            let items = [
                ("format", FORMAT.to_string()),
                ("events", serde_json::to_string(&log).unwrap_or_default()),
            ];
            let page = Variable {
                items: items.map(|(name, text)| (name.to_owned(), text)).into(),
                modify_index: stored.map_or(0, |it| it.modify_index),
                ..location.clone()
            };
            match self.0.put_variable(&page).await {
                Err(ClientError::Conflict) => {}
                written => return Ok(written.map(drop)?),
            }
        }
        Err(ClientError::Conflict.into())
    }

    /// Reads the pages of every namespace that have been written after the index `after`, and moves
    /// that on.
    pub async fn read(
        &self,
        only: Option<EventKind>,
        after: &mut u64,
    ) -> ClientResult<StoredEvents> {
        let prefix = format!("{PATH_PREFIX}{}", only.map_or("", EventKind::as_str));
        let mut listed = self.0.variables(&prefix, false).await?;
        listed.retain(|page| page.modify_index > *after);
        let mut stored = StoredEvents::default();
        for page in
            try_join_all(listed.iter().map(|it| self.0.variable(it))).await?.iter().flatten()
        {
            match decode(page) {
                Ok(log) => stored.events.extend(Vec::from(log)),
                Err(error) => stored.unreadable.push(error),
            }
        }
        *after = listed.iter().map(|page| page.modify_index).fold(*after, u64::max);
        Ok(stored)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_of_format_1_opens_whole() {
        let text = include_str!("../../../testdata/stored/events-1.json");
        let page: Variable = serde_json::from_str(text).unwrap();
        let log = decode(&page).unwrap();
        assert_eq!(serde_json::to_string(&log).unwrap(), page.items["events"]);
        let event = log.events().next().unwrap();
        assert_eq!(page.path, format!("{PATH_PREFIX}deploy/{}", page_of(&event.about)));
    }
}
