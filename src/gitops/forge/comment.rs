//! One comment for each subject on a pull request, kept up to date.

use reqwest::Method;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Forge, ForgeError, Kind};

const MOST_PAGES: usize = 100;
/// With the line break after it.
const MARKER_BYTES: usize = 38;

/// Unseen once rendered. A digest, because a subject could end an HTML comment.
fn marker(subject: &str) -> String {
    format!("<!-- trueup plan {} -->\n", hex::encode(&Sha256::digest(subject)[..8]))
}

impl Forge {
    /// The bytes of Markdown that a comment has room for, if it may take `wanted` in all.
    pub fn room_in_comment(&self, wanted: usize) -> usize {
        let limit = match self.kind {
            Kind::GitHub => 65_536,
            Kind::GitLab | Kind::Gitea => 1_000_000,
        };
        wanted.min(limit).saturating_sub(MARKER_BYTES)
    }

    /// Says whether it `created` or `updated` the comment.
    pub async fn put_comment(
        &self,
        subject: &str,
        markdown: &str,
    ) -> Result<&'static str, ForgeError> {
        let (repository, number, marker) =
            (&self.repository, self.pull_request()?, marker(subject));
        let (list, edits, edit) = match self.kind {
            Kind::GitLab => {
                let notes = format!("{repository}/merge_requests/{number}/notes");
                (notes.clone(), notes, Method::PUT)
            }
            _ => (
                format!("{repository}/issues/{number}/comments"),
                format!("{repository}/issues/comments"),
                Method::PATCH,
            ),
        };
        let body = json!({"body": format!("{marker}{markdown}")});
        // A post whose answer was lost may have been made, so each attempt looks first.
        self.persist(|| async {
            if let Some(id) = self.own_comment(&list, marker.trim_end()).await? {
                match self.call(edit.clone(), &format!("{edits}/{id}"), Some(&body)).await {
                    // It has been deleted meanwhile, or is somebody else's after all.
                    Err(error) if matches!(error.status(), Some(403 | 404)) => {}
                    outcome => return outcome.map(|_| "updated"),
                }
            }
            self.call(Method::POST, &list, Some(&body)).await.map(|_| "created")
        })
        .await
    }

    /// Anybody can post the marker, and could later edit a plan that was written into their comment.
    async fn own_comment(&self, list: &str, marker: &str) -> Result<Option<u64>, ForgeError> {
        let marked = self.comments_with(list, marker).await?;
        if marked.is_empty() {
            return Ok(None);
        }
        let me = match self.call(Method::GET, "user", None).await {
            Ok(reply) => reply.body["id"].as_i64(),
            Err(error) if matches!(error.status(), Some(401 | 403 | 404)) => None,
            Err(error) => return Err(error),
        };
        let is_own = |comment: &&Value| {
            let author = &comment[if self.kind == Kind::GitLab { "author" } else { "user" }];
            match (me, self.kind) {
                (Some(me), _) => author["id"] == me,
                // A workflow's token is no user's, and comments as a bot.
                (None, Kind::GitHub) => author["type"] == "Bot",
                // The token may not ask who it is, so the host's refusal to edit has to do.
                (None, _) => true,
            }
        };
        Ok(marked.iter().filter(is_own).filter_map(|comment| comment["id"].as_u64()).max())
    }

    async fn comments_with(&self, list: &str, marker: &str) -> Result<Vec<Value>, ForgeError> {
        let (mut marked, mut query) = (Vec::new(), "per_page=100".to_owned());
        for _ in 0..MOST_PAGES {
            let reply = self.call(Method::GET, &format!("{list}?{query}"), None).await?;
            let Value::Array(page) = reply.body else { return Err(self.not_its_api(200)) };
            let is_marked =
                |it: &Value| it["body"].as_str().is_some_and(|it| it.starts_with(marker));
            marked.extend(page.into_iter().filter(is_marked));
            match reply.next_page {
                Some(next) => query = next,
                None => return Ok(marked),
            }
        }
        let words = format!("more than {MOST_PAGES} pages of comments");
        Err(ForgeError::Refused { host: self.api.clone(), status: 200, words, hint: None })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_marker_takes_the_room_that_is_kept_for_it() {
        assert_eq!(super::marker("--> shop@prod").len(), super::MARKER_BYTES);
    }
}
