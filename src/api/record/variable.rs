//! The record of one variable that a source keeps as an encrypted file.

use serde::{Deserialize, Serialize};

use super::stored::{Next, Record, Stamp, is_default, short_hash};
use crate::model::{ResourceKey, Variable};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VariableRecord {
    pub owner: String,
    pub namespace: String,
    pub path: String,
    pub file: String,
    pub prune: bool,
    /// A hash of the encrypted file, so it reveals nothing about the values.
    pub file_hash: String,
    /// The variable's modify index after that file's items were written to it. It is zero while a
    /// write or a removal is in flight.
    pub written_index: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub removing: bool,
    #[serde(flatten)]
    pub stamp: Stamp,
}

/// Saved plans store this type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VariableTransition {
    SetPolicy {
        file: String,
        prune: bool,
    },
    /// Without a `written_index`, this announces a write. With one, it takes the variable as it is.
    Claim(VariableRecord),
    /// The write that was announced has not been made, so the record is put back as it was.
    Withdraw(Option<VariableRecord>),
    Written {
        file_hash: String,
        index: u64,
    },
    BeginRemoval,
    FinishRemoval,
}

impl VariableRecord {
    pub fn key(&self) -> ResourceKey {
        ResourceKey::variable(&self.namespace, &self.path)
    }

    /// The variable that holds the record of the variable `key`, without its items.
    pub fn variable_for(key: &ResourceKey) -> Variable {
        let path = format!("{}{}", Self::PATH_PREFIX, short_hash(&key.name));
        Variable { namespace: key.namespace.clone(), path, ..Variable::default() }
    }

    /// Whether the variable, at modify index `index`, holds the items of the file with this hash.
    /// This needs neither the age key nor the variable's contents.
    pub fn proves_in_sync(&self, file_hash: &str, index: u64) -> bool {
        index != 0 && self.written_index == index && self.file_hash == file_hash
    }
}

impl Record for VariableRecord {
    type Transition = VariableTransition;
    const PATH_PREFIX: &str = "trueup/secrets/";

    fn next(before: Option<&Self>, transition: &VariableTransition) -> Next<Self> {
        use VariableTransition as To;
        match (before.cloned(), transition) {
            (_, To::Claim(record)) | (Some(_), To::Withdraw(Some(record))) => Next::Write(Self {
                stamp: before.map(Self::stamp).unwrap_or_default(),
                ..record.clone()
            }),
            (Some(_), To::Withdraw(None)) => Next::Delete,
            (Some(record), To::SetPolicy { file, prune }) => {
                Next::Write(Self { file: file.clone(), prune: *prune, ..record })
            }
            (Some(record), To::Written { file_hash, index })
                if record.file_hash == *file_hash
                    && record.written_index == 0
                    && !record.removing =>
            {
                Next::Write(Self { written_index: *index, ..record })
            }
            (Some(record), To::BeginRemoval) => {
                Next::Write(Self { written_index: 0, removing: true, ..record })
            }
            (Some(record), To::FinishRemoval) if record.removing => Next::Delete,
            _ => Next::Inapplicable,
        }
    }

    fn location(&self) -> Variable {
        Self::variable_for(&self.key())
    }

    fn stamp(&self) -> Stamp {
        self.stamp
    }

    fn with_stamp(self, stamp: Stamp) -> Self {
        Self { stamp, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::super::stored::RecordError;
    use super::*;

    #[test]
    fn the_first_format_still_opens_and_a_newer_one_is_refused() {
        let mut stored: Variable =
            serde_json::from_str(include_str!("../../../testdata/stored/variable-record-1.json"))
                .unwrap();
        let record = VariableRecord::from_variable(&stored).unwrap();
        assert_eq!(
            (&*record.owner, &*record.path, record.written_index),
            ("shop", "nomad/jobs/web", 7)
        );

        stored.items.insert("format".into(), "2".into());
        assert!(matches!(VariableRecord::from_variable(&stored), Err(RecordError::Newer(_))));
    }
}
