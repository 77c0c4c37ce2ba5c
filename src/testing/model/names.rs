//! The few names that histories use. They are few so that sources, commits and outsiders collide.

use std::fmt;

use crate::model::JobKey;
use crate::model::ResourceKey;
use crate::model::ResourceKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Shop,
    Blog,
}

impl Owner {
    pub const ALL: [Self; 2] = [Self::Shop, Self::Blog];

    pub fn text(self) -> &'static str {
        match self {
            Self::Shop => "shop",
            Self::Blog => "blog",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.text() == text)
    }

    pub fn other(self) -> Self {
        if self == Self::Shop { Self::Blog } else { Self::Shop }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Namespace {
    #[default]
    Default,
    Staging,
    /// Only [`super::previews`] knows what is in one of these.
    Preview(u8),
}

impl Namespace {
    pub const PREVIEWS: [Self; 3] = [Self::Preview(0), Self::Preview(1), Self::Preview(2)];

    pub fn is_preview(self) -> bool {
        matches!(self, Self::Preview(_))
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Staging => "staging",
            Self::Preview(nth) => ["pr-0", "pr-1", "pr-2"][usize::from(nth)],
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        [Self::Default, Self::Staging]
            .into_iter()
            .chain(Self::PREVIEWS)
            .find(|it| it.text() == text)
    }

    pub fn other(self) -> Self {
        if self == Self::Default { Self::Staging } else { Self::Default }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Service,
    Batch,
    Variable,
    Volume,
    Object(ResourceKind),
}

/// A job's id or a variable's path. A name always has the same kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Web,
    Api,
    Db,
    Cache,
    Site,
    Migrate,
    Seed,
    Backup,
    /// A variable that `Web` may read without naming it.
    WebSecret,
    /// A variable that every job in its namespace may read.
    CommonSecret,
    /// A variable that a job reads only if its template names it.
    NamedSecret,
    /// A volume. It is not in `ALL`, because only some histories have it.
    Data,
    /// The namespace [`Namespace::Staging`], as a resource. It is not in `ALL` either, nor is any after it.
    Space,
    Pool,
    /// An ACL policy for the job `Web` in the default namespace.
    Policy,
    /// A CSI volume.
    Disk,
    /// A variable that is no secret, and that `Api` may read without naming it.
    Flags,
}

impl Name {
    pub const ALL: [Self; 11] = [
        Self::Web,
        Self::Api,
        Self::Db,
        Self::Cache,
        Self::Site,
        Self::Migrate,
        Self::Seed,
        Self::Backup,
        Self::WebSecret,
        Self::CommonSecret,
        Self::NamedSecret,
    ];

    pub const OBJECTS: [Self; 4] = [Self::Space, Self::Pool, Self::Policy, Self::Disk];

    pub fn text(self) -> &'static str {
        match self {
            Self::Web => "web",
            Self::Api => "api",
            Self::Db => "db",
            Self::Cache => "cache",
            Self::Site => "site",
            Self::Migrate => "migrate",
            Self::Seed => "seed",
            Self::Backup => "backup",
            Self::WebSecret => "nomad/jobs/web",
            Self::CommonSecret => "nomad/jobs",
            Self::NamedSecret => "shared/db",
            Self::Data => "data",
            Self::Space => "staging",
            Self::Pool => "gpu",
            Self::Policy => "readers",
            Self::Disk => "disk",
            Self::Flags => "nomad/jobs/api",
        }
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Web | Self::Api | Self::Db | Self::Cache | Self::Site => Kind::Service,
            Self::Migrate | Self::Seed | Self::Backup => Kind::Batch,
            Self::WebSecret | Self::CommonSecret | Self::NamedSecret | Self::Flags => {
                Kind::Variable
            }
            Self::Data => Kind::Volume,
            Self::Space => Kind::Object(ResourceKind::Namespace),
            Self::Pool => Kind::Object(ResourceKind::NodePool),
            Self::Policy => Kind::Object(ResourceKind::AclPolicy),
            Self::Disk => Kind::Object(ResourceKind::CsiVolume),
        }
    }

    pub fn is_job(self) -> bool {
        matches!(self.kind(), Kind::Service | Kind::Batch)
    }

    pub fn is_cluster_wide(self) -> bool {
        matches!(self, Self::Space | Self::Pool | Self::Policy)
    }

    pub fn within(self, namespace: Namespace) -> Key {
        Key {
            namespace: if self.is_cluster_wide() { Namespace::Default } else { namespace },
            name: self,
        }
    }
}

/// A resource in the cluster.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub namespace: Namespace,
    pub name: Name,
}

impl Key {
    pub const SPACE: Self = Self { namespace: Namespace::Default, name: Name::Space };
    pub const POOL: Self = Self { namespace: Namespace::Default, name: Name::Pool };
    pub const POLICY: Self = Self { namespace: Namespace::Default, name: Name::Policy };

    pub fn parse(namespace: &str, name: &str) -> Option<Self> {
        let name = Name::ALL
            .into_iter()
            .chain(Name::OBJECTS)
            .chain([Name::Data, Name::Flags])
            .find(|it| it.text() == name)?;
        Some(name.within(Namespace::parse(namespace)?))
    }

    pub fn of_job(job: &JobKey) -> Self {
        Self::parse(&job.namespace, &job.id).unwrap()
    }

    pub fn job_key(self) -> JobKey {
        JobKey::new(self.namespace.text(), self.name.text())
    }

    pub fn is_job(self) -> bool {
        self.name.is_job()
    }

    pub fn is_volume(self) -> bool {
        self.name.kind() == Kind::Volume
    }

    pub fn holds_data(self) -> bool {
        matches!(self.name, Name::Data | Name::Disk)
    }

    /// Its key in the cluster, if it is a namespace, a node pool, an ACL policy or a CSI volume.
    pub fn as_object(self) -> Option<ResourceKey> {
        let Kind::Object(kind) = self.name.kind() else { return None };
        Some(ResourceKey {
            kind,
            namespace: self.namespace.text().into(),
            name: self.name.text().into(),
        })
    }

    pub fn is_variable(self) -> bool {
        self.name.kind() == Kind::Variable
    }

    pub fn is_batch(self) -> bool {
        self.name.kind() == Kind::Batch
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace {
            Namespace::Default => write!(f, "{:?}", self.name),
            other => write!(f, "{other:?}/{:?}", self.name),
        }
    }
}
