//! The record of a resource that a source writes whole from one file: anything but a job.

use serde::{Deserialize, Serialize};

use super::stored::{Next, Record, Stamp, is_default, short_hash};
use crate::model::Reversion;
use crate::model::{ResourceKey, ResourceKind, Variable};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResourceRecord {
    pub owner: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: ResourceKind,
    pub namespace: String,
    /// A variable's path, or another resource's name.
    pub path: String,
    pub file: String,
    pub prune: bool,
    /// The variable comes from a `variable` block, so its values are no secret.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_plain: bool,
    /// A hash of the file. A variable's is encrypted, so this reveals nothing about the values.
    pub file_hash: String,
    /// The resource's modify index after that file was written to it. It is zero while a
    /// write or a removal is in flight.
    pub written_index: u64,
    /// A hash of the specs of the jobs that could read the variable when it was written. A value
    /// that was reverted is tried again once one of them has changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub readers_hash: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub removing: bool,
    #[serde(flatten)]
    pub stamp: Stamp,
}

/// Saved plans store this type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResourceTransition {
    SetPolicy {
        file: String,
        prune: bool,
    },
    /// Without a `written_index`, this announces a write. With one, it takes the resource as it is.
    Claim(ResourceRecord),
    /// The write that was announced has not been made, so the record is put back as it was.
    Withdraw(Option<ResourceRecord>),
    Written {
        file_hash: String,
        index: u64,
    },
    BeginRemoval,
    FinishRemoval,
}

impl ResourceRecord {
    pub const VOLUME_PREFIX: &str = "trueup/volumes/";
    pub const OBJECT_PREFIX: &str = "trueup/objects/";

    pub fn key(&self) -> ResourceKey {
        ResourceKey { kind: self.kind, namespace: self.namespace.clone(), name: self.path.clone() }
    }

    /// The variable that holds the record of `key`, without its items.
    pub fn variable_for(key: &ResourceKey) -> Variable {
        let path = match key.kind {
            ResourceKind::Job | ResourceKind::Variable => {
                format!("{}{}", Self::PATH_PREFIX, short_hash(&key.name))
            }
            ResourceKind::Volume => format!("{}{}", Self::VOLUME_PREFIX, short_hash(&key.name)),
            _ => format!("{}{}", Self::OBJECT_PREFIX, short_hash(key.label())),
        };
        Variable { namespace: key.namespace.clone(), path, ..Variable::default() }
    }

    /// Whether the variable, at modify index `index`, holds the items of the file with this hash.
    /// This needs neither the age key nor the variable's contents.
    pub fn proves_in_sync(&self, file_hash: &str, index: u64) -> bool {
        index != 0 && self.written_index == index && self.file_hash == file_hash
    }

    /// Whether it is this record's write that the cluster has undone.
    pub fn was_reverted_by(&self, reversion: &Reversion) -> bool {
        self.written_index == reversion.from_index
    }
}

impl Record for ResourceRecord {
    type Transition = ResourceTransition;
    const PATH_PREFIX: &str = "trueup/secrets/";

    fn next(before: Option<&Self>, transition: &ResourceTransition) -> Next<Self> {
        use ResourceTransition as To;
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
        let record = ResourceRecord::from_variable(&stored).unwrap();
        assert_eq!(
            (&*record.owner, &*record.path, record.written_index),
            ("shop", "nomad/jobs/web", 7)
        );

        stored.items.insert("format".into(), "2".into());
        assert!(matches!(ResourceRecord::from_variable(&stored), Err(RecordError::Newer(_))));
    }

    #[test]
    fn the_first_format_of_a_volumes_record_still_opens() {
        let stored: Variable =
            serde_json::from_str(include_str!("../../../testdata/stored/volume-record-1.json"))
                .unwrap();
        let record = ResourceRecord::from_variable(&stored).unwrap();
        assert_eq!(
            (record.key(), record.location().path),
            (ResourceKey::volume("default", "pg"), stored.path)
        );
    }
}
