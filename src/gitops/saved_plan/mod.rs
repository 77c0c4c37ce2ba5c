//! Plans that `plan --out` saves, and `apply --plan` carries out.

mod file;
mod format_1;

pub use file::{SavedPlan, SavedPlanError};
