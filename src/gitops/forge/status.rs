//! Setting a commit's status, which the git host shows beside the commit.

use reqwest::Method;
use serde_json::json;

use super::{Forge, ForgeError, ForgeKind};

/// This is GitHub's limit, which is the lowest of the three hosts'.
const MAX_DESCRIPTION_CHARS: usize = 140;
const MAX_NAME_CHARS: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommitState {
    Pending,
    /// The run is over, and has seen neither success nor failure.
    Undecided,
    Success,
    Failure,
}

pub struct CommitStatus<'a> {
    pub commit: &'a str,
    /// A later status of the same name replaces this one.
    pub name: &'a str,
    pub state: CommitState,
    pub description: &'a str,
}

impl Forge {
    pub async fn set_status(&self, status: &CommitStatus<'_>) -> Result<(), ForgeError> {
        let is_gitlab = self.kind == ForgeKind::GitLab;
        let state = match status.state {
            CommitState::Pending if is_gitlab => "running",
            // There, a status is a job of the pipeline, which does not end while one is running.
            CommitState::Undecided if is_gitlab => "canceled",
            CommitState::Pending | CommitState::Undecided => "pending",
            CommitState::Success => "success",
            CommitState::Failure if is_gitlab => "failed",
            CommitState::Failure => "failure",
        };
        let clip = |text: &str, chars| String::from_iter(text.chars().take(chars));
        let description = clip(status.description, MAX_DESCRIPTION_CHARS);
        let mut body = json!({"state": state, "description": description});
        body[if is_gitlab { "name" } else { "context" }] = clip(status.name, MAX_NAME_CHARS).into();
        if let Some(url) = &self.run_url {
            body["target_url"] = url.as_str().into();
        }
        let route = format!("{}/statuses/{}", self.repository, status.commit);
        self.retry_outages(|| async {
            match self.call(Method::POST, &route, Some(&body)).await {
                // GitLab rejects a change to the state that the status already has.
                Err(ForgeError::Refused { status: 400, message, .. })
                    if message.contains("Cannot transition status")
                        && matches!(state, "running" | "canceled") =>
                {
                    Ok(())
                }
                // GitLab also asks for a retry while another update of the commit is under way.
                Err(ForgeError::Refused { status: 409, host, message, .. }) => {
                    Err(ForgeError::Unreachable { host, cause: message })
                }
                outcome => outcome.map(drop),
            }
        })
        .await
    }
}
