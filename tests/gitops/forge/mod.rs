//! Pull request comments and commit statuses.

mod fake;
mod gitea;
mod github_and_gitlab;
