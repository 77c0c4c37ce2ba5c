//! What a node tells a client about its tasks: pull progress, resource usage and `exec` sessions.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::model::{AllocId, Time, null_as_default};

/// One image pull in progress. `GET /v1/trueup/pulls` returns a list of these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct PullProgress {
    pub image: String,
    /// The allocations that wait for it.
    pub allocations: Vec<AllocId>,
    pub bytes: u64,
    /// `None` until the engine has said how large the layers are.
    pub total_bytes: Option<u64>,
}

/// The reply of `GET /v1/client/allocation/:id/stats`. A figure that is unknown is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct AllocUsage {
    /// The sum of the running tasks, if each of them could be measured.
    pub resource_usage: Option<ResourceUsage>,
    #[serde(deserialize_with = "null_as_default")]
    pub tasks: BTreeMap<String, TaskUsage>,
    pub timestamp: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct TaskUsage {
    pub resource_usage: Option<ResourceUsage>,
    /// Why there are no figures. Only trueup's agent sends this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown: Option<String>,
    pub timestamp: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct ResourceUsage {
    pub memory_stats: MemoryStats,
    pub cpu_stats: CpuStats,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct MemoryStats {
    /// The resident set size, in bytes.
    #[serde(rename = "RSS")]
    pub rss: u64,
    pub usage: u64,
    /// The names of the figures that were measured. The others are meaningless.
    #[serde(deserialize_with = "null_as_default")]
    pub measured: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct CpuStats {
    /// A percentage of one core, as are `user_mode` and `system_mode`.
    pub percent: f64,
    pub user_mode: f64,
    pub system_mode: f64,
    /// The usage in MHz, which is the unit of a task's `cpu`.
    pub total_ticks: f64,
    #[serde(deserialize_with = "null_as_default")]
    pub measured: Vec<String>,
}

/// A message on the WebSocket `GET /v1/client/allocation/:id/exec`, in either direction. An empty
/// one keeps the connection alive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecFrame {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<ExecData>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tty_size: Option<TerminalSize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout: Option<ExecData>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr: Option<ExecData>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub exited: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<ExecResult>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecData {
    /// The bytes, in Base64.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub data: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub close: bool,
}

impl ExecData {
    pub fn of(bytes: &[u8]) -> Self {
        Self { data: STANDARD.encode(bytes), close: false }
    }

    pub fn bytes(&self) -> Result<Vec<u8>, base64::DecodeError> {
        STANDARD.decode(&self.data)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TerminalSize {
    pub height: u16,
    pub width: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecResult {
    pub exit_code: i32,
}
