//! The contents of a source's lock, and the cluster variable that stores them.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::lock_holder::LockHolder;
use crate::api::client::{Client, ClientResult};
use crate::api::record::SourceRecord;
use crate::api::record::{RecordError, Waiting};
use crate::model::{Redacted, Time, Variable, short_id};

const FORMAT: u32 = 1;
pub const PATH_PREFIX: &str = SourceRecord::LOCK_PREFIX;
const MAX_CAUSE_CHARS: usize = 1000;

/// This is a stored format: add fields with defaults, and never rename one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LockState {
    pub owner: String,
    pub holder: Option<LockHolder>,
    pub staleness: Option<Staleness>,
    /// The changes of a commit that a guard refuses whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Waiting>,
    /// A standby has asked whether the holder is alive, and the holder has not yet answered.
    pub(super) awaits_answer: bool,
    #[serde(skip)]
    pub(super) namespace: String,
    #[serde(skip)]
    pub(super) index: u64,
}

/// Why the source cannot be used, and what is in force meanwhile.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Staleness {
    pub cause: Redacted,
    pub revision: Option<String>,
    /// `None` if no good revision was ever read.
    pub last_read: Option<Time>,
}

impl Staleness {
    pub(super) fn new(cause: &Redacted, revision: Option<String>, last_read: Option<Time>) -> Self {
        Self { cause: cause.truncated(MAX_CAUSE_CHARS), revision, last_read }
    }

    pub(super) fn has_cause(&self, cause: &str) -> bool {
        self.cause.chars().eq(cause.chars().take(MAX_CAUSE_CHARS))
    }
}

impl LockState {
    pub fn unheld(owner: &str, namespace: &str) -> Self {
        Self { owner: owner.to_owned(), namespace: namespace.to_owned(), ..Self::default() }
    }

    pub fn is_watched(&self) -> bool {
        self.holder.as_ref().is_some_and(|holder| !holder.has_died())
    }

    /// Why its watcher applies no new commit, in words. A watcher that has died is not among the reasons.
    pub fn staleness_in_words(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(staleness) = &self.staleness {
            let revision = staleness.revision.as_deref().map_or("the last good revision", short_id);
            lines.push(match staleness.last_read {
                Some(at) => format!(
                    "stale for {}: {revision} stays in force",
                    (Time::now() - at).whole_seconds()
                ),
                None => "stale: no good revision has been read".to_owned(),
            });
            lines.push(staleness.cause.to_string());
        }
        lines.extend(
            self.refused.first().map(|it| format!("its latest commit is refused: {}", it.why)),
        );
        lines
    }

    /// Reads the lock of every source that a watcher has taken and not released.
    pub async fn list(client: &Client) -> ClientResult<Vec<Self>> {
        let listed = client.variables(PATH_PREFIX, false).await?;
        let read = try_join_all(listed.iter().map(|variable| client.variable(variable))).await?;
        // A lock that cannot be read is its own watchers' trouble, and they report it.
        Ok(read.iter().flatten().filter_map(|it| Self::from_variable(it).ok()).collect())
    }

    pub(super) fn to_variable(&self) -> Variable {
        let json = serde_json::to_string(self).unwrap_or_default();
        Variable {
            namespace: self.namespace.clone(),
            path: format!("{PATH_PREFIX}{}", hex::encode(&Sha256::digest(&self.owner)[..16])),
            items: BTreeMap::from([("format".into(), FORMAT.to_string()), ("lock".into(), json)]),
            modify_index: self.index,
            ..Variable::default()
        }
    }

    pub(super) fn from_variable(variable: &Variable) -> Result<Self, RecordError> {
        let state = RecordError::decode(variable, "lock", FORMAT)?;
        Ok(Self { namespace: variable.namespace.clone(), index: variable.modify_index, ..state })
    }
}
