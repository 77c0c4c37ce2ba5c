//! Typed identifiers.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

pub const DEFAULT_NAMESPACE: &str = "default";

/// An id that sorts like its text. The first eight bytes are kept inline, so most comparisons in a
/// large map need not follow the pointer.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(from = "String")]
struct Key {
    head: u64,
    text: Arc<str>,
}

impl From<String> for Key {
    fn from(text: String) -> Self {
        let head = std::array::from_fn(|nth| text.as_bytes().get(nth).copied().unwrap_or(0));
        Self { head: u64::from_be_bytes(head), text: text.into() }
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

macro_rules! uuid_id {
    ($($name:ident),*) => {$(
        /// A UUID as text. Nomad's JSON spells "none" as the empty string, which is the default.
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Key);

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0.text
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self)
            }
        }
    )*};
}

uuid_id!(AllocId, DeploymentId, DiskId, EvalId, NodeId, VolumeId);

/// The first eight characters of an id: what people read and type.
pub fn short_id(id: &str) -> &str {
    id.get(..8).unwrap_or(id)
}

/// A job's identity: one id may exist in several namespaces.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobKey {
    pub namespace: String,
    pub id: String,
}

impl JobKey {
    pub fn new(namespace: impl Into<String>, id: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), id: id.into() }
    }

    /// `namespace/id`, also in the default namespace.
    pub fn qualified(&self) -> String {
        format!("{}/{}", self.namespace, self.id)
    }

    /// The names that settings and flags may call it by, the less exact one first.
    pub fn labels(&self) -> [String; 2] {
        [self.id.clone(), self.qualified()]
    }
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace == DEFAULT_NAMESPACE { f.pad(&self.id) } else { f.pad(&self.qualified()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_sort_as_their_text_does() {
        let texts = ["", "a", "a\0", "ab", "abcdefgh", "abcdefgh-1", "abcdefgh-2", "b", "é"];
        let id = |text: &str| NodeId::from(text.to_owned());
        for (one, other) in texts.iter().flat_map(|one| texts.map(|other| (*one, other))) {
            assert_eq!(id(one).cmp(&id(other)), one.cmp(other), "{one:?} and {other:?}");
        }
        assert_eq!(id(""), NodeId::default());
    }
}
