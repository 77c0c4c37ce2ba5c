//! The identity of anything that a source can own.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::ids::JobKey;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResourceKind {
    Job,
    /// A record that names no kind is of a variable.
    #[default]
    Variable,
    Volume,
    CsiVolume,
    Namespace,
    NodePool,
    AclPolicy,
}

impl ResourceKind {
    pub const ALL: [Self; 7] = [
        Self::Job,
        Self::Variable,
        Self::Volume,
        Self::CsiVolume,
        Self::Namespace,
        Self::NodePool,
        Self::AclPolicy,
    ];

    pub fn noun(self) -> &'static str {
        match self {
            Self::Job => "job",
            Self::Variable => "variable",
            Self::Volume => "volume",
            Self::CsiVolume => "CSI volume",
            Self::Namespace => "namespace",
            Self::NodePool => "node pool",
            Self::AclPolicy => "ACL policy",
        }
    }

    /// As in "2 node pools".
    pub fn counted(self, count: usize) -> String {
        match (count, self) {
            (1, _) => format!("1 {}", self.noun()),
            (_, Self::AclPolicy) => format!("{count} ACL policies"),
            _ => format!("{count} {}s", self.noun()),
        }
    }

    /// Whether it is a `ClusterObject`.
    pub fn is_object(self) -> bool {
        !matches!(self, Self::Job | Self::Variable | Self::Volume)
    }

    /// No pass deletes a resource of such a kind.
    pub fn holds_data(self) -> bool {
        matches!(self, Self::Volume | Self::CsiVolume)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ResourceKey {
    pub kind: ResourceKind,
    pub namespace: String,
    /// A job's id, a variable's path, or another resource's name.
    pub name: String,
}

impl ResourceKey {
    pub fn variable(namespace: impl Into<String>, path: impl Into<String>) -> Self {
        Self { kind: ResourceKind::Variable, namespace: namespace.into(), name: path.into() }
    }

    pub fn volume(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { kind: ResourceKind::Volume, namespace: namespace.into(), name: name.into() }
    }

    /// For what is in no namespace. Its record and its events are in the default one.
    pub fn cluster_wide(kind: ResourceKind, name: impl Into<String>) -> Self {
        Self { kind, namespace: super::ids::DEFAULT_NAMESPACE.to_owned(), name: name.into() }
    }

    pub fn as_job(&self) -> Option<JobKey> {
        (self.kind == ResourceKind::Job).then(|| JobKey::new(&self.namespace, &self.name))
    }

    /// The name without its namespace. Anything but a job has its kind in front.
    pub fn label(&self) -> String {
        match self.kind {
            ResourceKind::Job => self.name.clone(),
            kind => format!("{} {}", kind.noun(), self.name),
        }
    }
}

impl From<&JobKey> for ResourceKey {
    fn from(job: &JobKey) -> Self {
        Self { kind: ResourceKind::Job, namespace: job.namespace.clone(), name: job.id.clone() }
    }
}

impl fmt::Display for ResourceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        JobKey::new(&self.namespace, self.label()).fmt(f)
    }
}
