//! What all records share: how one is kept in a variable, and how it changes.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::model::{Time, Variable};

const FORMAT: u32 = 1;

pub trait Record: Clone + PartialEq + Serialize + DeserializeOwned {
    type Transition;
    const PATH_PREFIX: &str;

    /// The record after a transition. Nothing else makes or changes a record.
    fn next(before: Option<&Self>, transition: &Self::Transition) -> Next<Self>;

    /// The variable that holds this record, without its items.
    fn location(&self) -> Variable;

    fn stamp(&self) -> Stamp;

    fn with_stamp(self, stamp: Stamp) -> Self;

    /// The record after several transitions, or `None` if one of them does not apply.
    fn after_all(before: Option<&Self>, transitions: &[Self::Transition]) -> Option<Option<Self>> {
        transitions.iter().try_fold(before.cloned(), |record, transition| {
            match Self::next(record.as_ref(), transition) {
                Next::Write(next) => Some(Some(next)),
                Next::Delete => Some(None),
                Next::Inapplicable => None,
            }
        })
    }

    fn to_variable(&self) -> Variable {
        let json = serde_json::to_string(&self.clone().with_stamp(Stamp::default()));
        let items = [("format", FORMAT.to_string()), ("record", json.unwrap_or_default())];
        Variable {
            items: items.map(|(name, text)| (name.to_owned(), text)).into(),
            modify_index: self.stamp().index,
            ..self.location()
        }
    }

    fn from_variable(variable: &Variable) -> Result<Self, RecordError> {
        let record: Self = RecordError::decode(variable, "record", FORMAT)?;
        // A record is valid only at its own path, so that it cannot claim something else.
        let expected = record.location();
        if (&expected.namespace, &expected.path) != (&variable.namespace, &variable.path) {
            return Err(RecordError::Damaged(variable.path.clone()));
        }
        Ok(record.with_stamp(Stamp { index: variable.modify_index, time: variable.modify_time }))
    }
}

pub enum Next<R> {
    Write(R),
    Delete,
    /// The record has moved on, so the transition is about something that is over.
    Inapplicable,
}

/// When a record was last written. It comes from the record's variable, and is zero until then.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    /// The modify index, for compare-and-set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub index: u64,
    #[serde(skip)]
    pub time: Time,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn short_hash(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..16])
}

/// The owner in a record that cannot be read whole, if that much can be made out.
pub fn owner_in(variable: &Variable) -> Option<String> {
    let record: serde_json::Value = serde_json::from_str(variable.items.get("record")?).ok()?;
    Some(record.get("owner")?.as_str()?.to_owned())
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum RecordError {
    #[error("the record {0} was written by a newer trueup, in a format that this one cannot read")]
    Newer(String),
    #[error("the variable {0} is not one of trueup's records; move it elsewhere")]
    Damaged(String),
}

impl RecordError {
    /// Parses the JSON in one item of a variable, provided that the variable's `format` item is at
    /// most `known_format`.
    pub fn decode<T: DeserializeOwned>(
        variable: &Variable,
        item: &str,
        known_format: u32,
    ) -> Result<T, Self> {
        let damaged = || Self::Damaged(variable.path.clone());
        let text = |name| variable.items.get(name).ok_or_else(damaged);
        if text("format")?.parse::<u32>().map_err(|_| damaged())? > known_format {
            return Err(Self::Newer(variable.path.clone()));
        }
        serde_json::from_str(text(item)?).map_err(|_| damaged())
    }
}
