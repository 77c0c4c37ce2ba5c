//! Keeping one comment up to date on a pull request for each subject.

use reqwest::Method;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Forge, ForgeError, ForgeKind};

/// The length of a marker, including the line break after it.
const MARKER_BYTES: usize = 38;

/// An HTML comment that identifies trueup's comment, and is invisible once rendered. It holds a
/// digest, because the subject itself could contain `-->`.
fn marker(subject: &str) -> String {
    format!("<!-- trueup plan {} -->\n", hex::encode(&Sha256::digest(subject)[..8]))
}

impl Forge {
    /// How many bytes of Markdown fit in a comment whose total size may be at most `wanted`.
    pub fn comment_capacity(&self, wanted: usize) -> usize {
        let limit = match self.kind {
            ForgeKind::GitHub => 65_536,
            ForgeKind::GitLab | ForgeKind::Gitea => 1_000_000,
        };
        wanted.min(limit).saturating_sub(MARKER_BYTES)
    }

    /// Creates or updates the comment, and returns "created" or "updated".
    pub async fn put_comment(
        &self,
        subject: &str,
        markdown: &str,
    ) -> Result<&'static str, ForgeError> {
        let (repository, number, marker) =
            (&self.repository, self.pull_request()?, marker(subject));
        let (list, edits, edit) = match self.kind {
            ForgeKind::GitLab => {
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
        // A POST whose response was lost may still have created the comment, so each attempt looks
        // for it first.
        self.retry_outages(|| async {
            if let Some(id) = self.find_own_comment(&list, marker.trim_end()).await? {
                match self.call(edit.clone(), &format!("{edits}/{id}"), Some(&body)).await {
                    // The comment has just been deleted, or turns out to be somebody else's.
                    Err(error) if matches!(error.status(), Some(403 | 404)) => {}
                    outcome => return outcome.map(|_| "updated"),
                }
            }
            self.call(Method::POST, &list, Some(&body)).await.map(|_| "created")
        })
        .await
    }

    /// Finds the marked comment that this token's user wrote. The author is checked because anybody
    /// can post the marker, and could then edit a plan that was written into their comment.
    async fn find_own_comment(&self, list: &str, marker: &str) -> Result<Option<u64>, ForgeError> {
        let is_marked = |it: &Value| it["body"].as_str().is_some_and(|it| it.starts_with(marker));
        let marked = self.all_pages(list, "", is_marked).await?;
        if marked.is_empty() {
            return Ok(None);
        }
        let me = match self.call(Method::GET, "user", None).await {
            Ok(reply) => reply.body["id"].as_i64(),
            Err(error) if matches!(error.status(), Some(401 | 403 | 404)) => None,
            Err(error) => return Err(error),
        };
        let is_own = |comment: &&Value| {
            let author = &comment[if self.kind == ForgeKind::GitLab { "author" } else { "user" }];
            match (me, self.kind) {
                (Some(me), _) => author["id"] == me,
                // In GitHub Actions the token belongs to no user, and its comments are a bot's.
                (None, ForgeKind::GitHub) => author["type"] == "Bot",
                // The token is not allowed to look up its user, so this relies on the host refusing
                // to edit another user's comment.
                (None, _) => true,
            }
        };
        Ok(marked.iter().filter(is_own).filter_map(|comment| comment["id"].as_u64()).max())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_marker_takes_the_room_that_is_kept_for_it() {
        assert_eq!(super::marker("--> shop@prod").len(), super::MARKER_BYTES);
    }
}
