//! Pull requests, their comments, and commit statuses, on GitHub, GitLab, Gitea and Forgejo.

mod comment;
mod environment;
mod http;
mod pull_request;
mod status;

pub use pull_request::{PullRequest, PullRequestText};
pub use status::{CommitState, CommitStatus};

#[derive(Clone, Copy, Debug, PartialEq)]
enum ForgeKind {
    GitHub,
    GitLab,
    /// Also stands for Forgejo, which has the same API.
    Gitea,
}

impl std::fmt::Display for ForgeKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

/// One repository on a git host. Only environment variables configure it, because a pull request
/// could edit a file to send the token elsewhere.
#[derive(Clone)]
pub struct Forge {
    kind: ForgeKind,
    http: reqwest::Client,
    /// The root of the API, without a trailing slash.
    api: String,
    /// The repository's route under `api`.
    repository: String,
    token: String,
    pull_request: Option<u64>,
    /// The page of the CI run.
    run_url: Option<String>,
    /// Called with an explanation whenever a request has to wait and be tried again.
    on_retry: fn(&str),
}

#[derive(Debug, thiserror::Error)]
pub enum ForgeError {
    /// The environment does not say which host, repository, token or pull request to use.
    #[error("{problem}")]
    NotConfigured { problem: String, hint: String },
    #[error("cannot reach {host}: {cause}")]
    Unreachable { host: String, cause: String },
    #[error("{host} answered {status}: {message}")]
    Refused { host: String, status: u16, message: String, hint: Option<&'static str> },
}

impl ForgeError {
    pub fn hint(&self) -> Option<&str> {
        match self {
            Self::NotConfigured { hint, .. } => Some(hint),
            Self::Refused { hint, .. } => *hint,
            Self::Unreachable { .. } => None,
        }
    }

    /// Whether the failure is transient. The request may have taken effect all the same.
    fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Refused { status: 500.., .. })
    }

    fn status(&self) -> Option<u16> {
        if let Self::Refused { status, .. } = self { Some(*status) } else { None }
    }
}
