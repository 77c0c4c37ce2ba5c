//! Pull request comments and commit statuses.

pub mod fake;
mod gitea;
pub mod github_and_gitlab;
mod pipelines;
