//! Where a job may run, and where it would rather run.

use serde::{Deserialize, Serialize};

use super::List;

const DEFAULT_WEIGHT: i64 = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Constraint {
    pub l_target: String,
    pub r_target: String,
    pub operand: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Affinity {
    pub l_target: String,
    pub r_target: String,
    pub operand: String,
    pub weight: Option<i64>,
}

impl Affinity {
    pub fn weight(&self) -> i64 {
        self.weight.unwrap_or(DEFAULT_WEIGHT)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Spread {
    pub attribute: String,
    pub weight: Option<i64>,
    pub spread_target: List<SpreadTarget>,
}

impl Spread {
    pub fn weight(&self) -> i64 {
        self.weight.unwrap_or(DEFAULT_WEIGHT)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SpreadTarget {
    pub value: String,
    pub percent: u8,
}
