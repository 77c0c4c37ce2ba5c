//! The volumes that a group asks for, and where its tasks mount them.

use serde::{Deserialize, Serialize};

use super::List;
use crate::model::AccessMode;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Volume {
    pub name: String,
    #[serde(rename = "Type")]
    pub volume_type: String,
    pub source: String,
    pub read_only: bool,
    pub sticky: bool,
    pub access_mode: String,
    pub attachment_mode: String,
    pub mount_options: Option<MountOptions>,
    pub per_alloc: bool,
}

impl Volume {
    /// Whether the group says that others may write to the volume at the same time.
    pub fn is_shared(&self) -> bool {
        AccessMode::parse(&self.access_mode) == Some(AccessMode::MultiWriter)
    }

    pub fn is_sole_writer(&self) -> bool {
        !self.read_only && !self.is_shared()
    }

    pub fn writes_to(&self, slot: u32, name: &str) -> bool {
        !self.read_only && self.source_for(slot) == name
    }

    /// The name of the volume that the allocation in this slot gets.
    pub fn source_for(&self, slot: u32) -> String {
        if self.per_alloc { format!("{}[{slot}]", self.source) } else { self.source.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct MountOptions {
    #[serde(rename = "FSType")]
    pub fs_type: String,
    pub mount_flags: List<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct VolumeMount {
    pub volume: Option<String>,
    pub destination: Option<String>,
    pub read_only: Option<bool>,
    pub propagation_mode: Option<String>,
    #[serde(rename = "SELinuxLabel")]
    pub selinux_label: Option<String>,
}
