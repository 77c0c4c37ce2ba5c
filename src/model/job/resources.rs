//! What a task or a Connect sidecar reserves, and how much it may log.

use serde::{Deserialize, Serialize};

use super::{Affinity, Constraint, List, Network};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Resources {
    #[serde(rename = "CPU")]
    pub cpu: Option<i64>,
    pub cores: Option<i64>,
    #[serde(rename = "MemoryMB")]
    pub memory_mb: Option<i64>,
    #[serde(rename = "MemoryMaxMB")]
    pub memory_max_mb: Option<i64>,
    #[serde(rename = "DiskMB")]
    pub disk_mb: Option<i64>,
    pub networks: List<Network>,
    pub devices: List<Device>,
    #[serde(rename = "NUMA")]
    pub numa: Option<Box<Numa>>,
    #[serde(rename = "SecretsMB")]
    pub secrets_mb: Option<i64>,
    #[serde(rename = "IOPS")]
    pub iops: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Device {
    pub name: String,
    pub count: Option<u64>,
    pub constraints: List<Constraint>,
    pub affinities: List<Affinity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Numa {
    pub affinity: String,
    pub devices: List<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct LogConfig {
    pub max_files: Option<i64>,
    #[serde(rename = "MaxFileSizeMB")]
    pub max_file_size_mb: Option<i64>,
    pub enabled: Option<bool>,
    pub disabled: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResolvedLogs {
    pub max_files: u32,
    pub max_file_size_mb: u32,
    pub disabled: bool,
}
