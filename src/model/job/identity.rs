//! The `identity` block of a task, a service or a Connect sidecar.

use serde::{Deserialize, Serialize};

use super::{ChangeMode, List};
use crate::model::Nanos;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Identity {
    pub name: String,
    pub audience: List<String>,
    pub change_mode: ChangeMode,
    pub change_signal: String,
    pub env: bool,
    #[serde(skip_serializing_if = "is_empty")]
    pub extra_claims: List<String>,
    pub file: bool,
    pub filepath: String,
    pub service_name: String,
    #[serde(rename = "TTL")]
    pub ttl: Nanos,
}

fn is_empty(list: &List<String>) -> bool {
    list.is_empty()
}
