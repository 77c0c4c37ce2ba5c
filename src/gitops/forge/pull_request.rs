//! Listing, opening, editing and closing pull requests.

use std::time::Duration;

use backon::Retryable;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Forge, ForgeError, ForgeKind};

/// Gitea learns of a pushed branch a moment after the push has ended.
const BRANCH_DELAYS: [Duration; 10] = [Duration::from_millis(500); 10];

#[derive(Clone)]
pub struct PullRequest {
    pub number: u64,
    pub branch: String,
    pub body: String,
    pub url: String,
    pub is_merged: bool,
}

pub struct PullRequestText {
    pub title: String,
    pub body: String,
}

impl Forge {
    fn is_gitlab(&self) -> bool {
        self.kind == ForgeKind::GitLab
    }

    fn pulls_route(&self) -> String {
        format!("{}/{}", self.repository, if self.is_gitlab() { "merge_requests" } else { "pulls" })
    }

    /// Returns `None` for one from a fork, whose branch may have any name.
    fn read_pull_request(&self, it: &Value) -> Option<PullRequest> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (head, base) = (&it["head"], &it["base"]);
        let (number, branch, body, url, is_own) = match self.kind {
            ForgeKind::GitLab => (
                &it["iid"],
                &it["source_branch"],
                &it["description"],
                &it["web_url"],
                it["source_project_id"] == it["target_project_id"],
            ),
            // Once the branch is deleted, Gitea has its name only as the label.
            kind => (
                &it["number"],
                &head[if kind == ForgeKind::Gitea { "label" } else { "ref" }],
                &it["body"],
                &it["html_url"],
                head["repo"]["id"] == base["repo"]["id"],
            ),
        };
        Some(PullRequest {
            number: number.as_u64().filter(|_| is_own)?,
            branch: text(branch),
            body: text(body),
            url: text(url),
            is_merged: it["merged_at"].is_string(),
        })
    }

    async fn pull_requests(
        &self,
        filter: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<PullRequest>, ForgeError> {
        let is_wanted =
            |it: &Value| self.read_pull_request(it).is_some_and(|it| is_wanted(&it.branch));
        // Gitea calls the size of a page `limit`.
        let filter =
            format!("{filter}&{}", if self.kind == ForgeKind::Gitea { "limit=50&" } else { "" });
        let route = self.pulls_route();
        let found = self.retry_outages(|| self.all_pages(&route, &filter, is_wanted)).await?;
        Ok(found.iter().filter_map(|it| self.read_pull_request(it)).collect())
    }

    /// Those whose branch starts with `prefix`.
    pub async fn open_pull_requests(&self, prefix: &str) -> Result<Vec<PullRequest>, ForgeError> {
        let filter = if self.is_gitlab() { "state=opened" } else { "state=open" };
        self.pull_requests(filter, |it| it.starts_with(prefix)).await
    }

    /// Those that were closed without a merge. A branch's name must need no escaping in a URL.
    pub async fn declined_pull_requests(
        &self,
        branches: &[String],
    ) -> Result<Vec<PullRequest>, ForgeError> {
        let owner = self.repository.split('/').nth(1).unwrap_or_default();
        let mut filters = Vec::from_iter(branches.iter().map(|branch| match self.kind {
            ForgeKind::GitHub => format!("state=closed&head={owner}:{branch}"),
            ForgeKind::GitLab => format!("state=closed&source_branch={branch}"),
            // It cannot filter by the branch.
            ForgeKind::Gitea => "state=closed".to_owned(),
        }));
        filters.dedup();
        let mut all = Vec::new();
        for filter in filters {
            all.extend(
                self.pull_requests(&filter, |it| branches.iter().any(|own| own == it)).await?,
            );
        }
        all.retain(|it| !it.is_merged);
        Ok(all)
    }

    fn text_fields(&self, PullRequestText { title, body }: &PullRequestText) -> Value {
        json!({"title": title, if self.is_gitlab() { "description" } else { "body" }: body})
    }

    pub async fn open_pull_request(
        &self,
        branch: &str,
        base: &str,
        text: &PullRequestText,
    ) -> Result<PullRequest, ForgeError> {
        let (route, mut fields) = (self.pulls_route(), self.text_fields(text));
        let names =
            if self.is_gitlab() { ["source_branch", "target_branch"] } else { ["head", "base"] };
        (fields[names[0]], fields[names[1]]) = (branch.into(), base.into());
        let opened = (|| self.call(Method::POST, &route, Some(&fields)))
            .retry(BRANCH_DELAYS.into_iter())
            .when(|it| self.kind == ForgeKind::Gitea && it.status() == Some(404))
            .await;
        match opened {
            Ok(reply) => {
                self.read_pull_request(&reply.body).ok_or_else(|| self.unexpected_body(201))
            }
            // Another run may have opened it, or this one without getting the answer.
            Err(error) => {
                let open = self.open_pull_requests(branch).await.unwrap_or_default();
                open.into_iter().find(|it| it.branch == branch).ok_or(error)
            }
        }
    }

    pub async fn edit_pull_request(
        &self,
        number: u64,
        text: &PullRequestText,
    ) -> Result<(), ForgeError> {
        self.change_pull_request(number, self.text_fields(text)).await
    }

    pub async fn close_pull_request(&self, number: u64, body: &str) -> Result<(), ForgeError> {
        let fields = match self.kind {
            ForgeKind::GitLab => json!({"description": body, "state_event": "close"}),
            _ => json!({"body": body, "state": "closed"}),
        };
        self.change_pull_request(number, fields).await
    }

    async fn change_pull_request(&self, number: u64, fields: Value) -> Result<(), ForgeError> {
        let method = if self.is_gitlab() { Method::PUT } else { Method::PATCH };
        let route = format!("{}/{number}", self.pulls_route());
        self.retry_outages(|| self.call(method.clone(), &route, Some(&fields))).await.map(drop)
    }
}
