//! GitHub, GitLab and Gitea or Forgejo: a pull request's comment, and a commit's status.

mod comment;
mod environment;
mod http;
mod status;

pub use status::{State, Status};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    GitHub,
    GitLab,
    /// And Forgejo, which has the same API.
    Gitea,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

/// One repository on a git host. Only variables name it: a pull request could edit a file.
#[derive(Clone)]
pub struct Forge {
    kind: Kind,
    http: reqwest::Client,
    /// The root of the API, without a last slash.
    api: String,
    /// The repository's route under `api`.
    repository: String,
    token: String,
    pull_request: Option<u64>,
    /// The page of the CI run.
    run_url: Option<String>,
    /// Is told why a request has to wait.
    on_pause: fn(&str),
}

#[derive(Debug, thiserror::Error)]
pub enum ForgeError {
    #[error("{problem}")]
    NotNamed { problem: String, hint: String },
    #[error("cannot reach {host}: {cause}")]
    Unreachable { host: String, cause: String },
    #[error("{host} answered {status}: {words}")]
    Refused { host: String, status: u16, words: String, hint: Option<&'static str> },
}

impl ForgeError {
    pub fn hint(&self) -> Option<&str> {
        match self {
            Self::NotNamed { hint, .. } => Some(hint),
            Self::Refused { hint, .. } => *hint,
            Self::Unreachable { .. } => None,
        }
    }

    /// It may pass, and what was asked for may have been done all the same.
    fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Refused { status: 500.., .. })
    }

    fn status(&self) -> Option<u16> {
        if let Self::Refused { status, .. } = self { Some(*status) } else { None }
    }
}
