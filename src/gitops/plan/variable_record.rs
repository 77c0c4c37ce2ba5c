//! What the reconciler remembers about a variable that it manages. The record is kept in a second
//! variable of the cluster. It is a stored format: add fields with defaults, and never change the
//! name that one is stored under.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::intent::WantedVariable;
use crate::api::record::RecordError;
use crate::model::Variable;

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VariableRecord {
    pub owner: String,
    pub namespace: String,
    pub path: String,
    pub file: String,
    pub prune: bool,
    /// A hash of the encrypted file, so it reveals nothing about the values.
    pub file_hash: String,
    /// The variable's modify index after that file's items were written to it, or zero until then.
    pub written_index: u64,
    /// The modify index of the record itself, for compare-and-set.
    #[serde(default)]
    pub index: u64,
}

impl VariableRecord {
    pub const PATH_PREFIX: &str = "trueup/secrets/";

    pub fn to_variable(&self) -> Variable {
        let json = serde_json::to_string(&Self { index: 0, ..self.clone() }).unwrap_or_default();
        Variable {
            namespace: self.namespace.clone(),
            path: format!(
                "{}{}",
                Self::PATH_PREFIX,
                hex::encode(&Sha256::digest(&self.path)[..16])
            ),
            items: [("format".into(), FORMAT.to_string()), ("record".into(), json)].into(),
            modify_index: self.index,
            ..Variable::default()
        }
    }

    pub fn from_variable(variable: &Variable) -> Result<Self, RecordError> {
        let record: Self = RecordError::decode(variable, "record", FORMAT)?;
        let expected = record.to_variable();
        let is_at_own_path =
            (&expected.namespace, &expected.path) == (&variable.namespace, &variable.path);
        is_at_own_path
            .then_some(Self { index: variable.modify_index, ..record })
            .ok_or_else(|| RecordError::Damaged(variable.path.clone()))
    }

    /// Whether the variable, at modify index `index`, holds the wanted items. This needs neither
    /// the age key nor the variable's contents.
    pub fn proves_in_sync(&self, wanted: &WantedVariable, index: u64) -> bool {
        index != 0 && self.written_index == index && self.file_hash == wanted.file_hash()
    }
}

#[cfg(test)]
mod tests {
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
