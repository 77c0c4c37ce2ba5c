//! The `scaling` block of a group or a task, which an autoscaler reads.

use serde::{Deserialize, Serialize};

use super::{Config, Map};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Scaling {
    pub min: Option<i64>,
    pub max: Option<i64>,
    pub policy: Config,
    pub enabled: Option<bool>,
    #[serde(rename = "Type")]
    pub scaling_type: String,
    #[serde(rename = "ID")]
    pub id: String,
    pub namespace: String,
    pub target: Map<String>,
    pub create_index: u64,
    pub modify_index: u64,
}
