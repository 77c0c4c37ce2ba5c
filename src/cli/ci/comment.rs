//! `plan --comment` posts the plan on the pull request that the pipeline runs for.

use super::forge;
use crate::cli::exit::Failure;
use crate::cli::{output, plan_view};
use crate::gitops::forge::Forge;
use crate::gitops::source::Source;

pub struct Comment {
    forge: Forge,
    number: u64,
}

impl Comment {
    /// This only reads the environment, so that a missing variable is found before any work is
    /// done.
    pub fn on_this_pull_request() -> Result<Self, Failure> {
        let forge = forge::from_environment("--comment")?;
        let number = forge.pull_request().map_err(|it| forge::failure("--comment", &it))?;
        Ok(Self { forge, number })
    }

    /// `markdown` is told how many bytes it may take.
    pub async fn show(
        &self,
        owner: &str,
        markdown: impl FnOnce(usize) -> String,
        max_bytes: usize,
    ) -> Result<(), Failure> {
        self.put(owner, &markdown(self.forge.comment_capacity(max_bytes))).await
    }

    /// Replaces the comment, so that an earlier push's plan is not mistaken for this push's.
    pub async fn show_that_planning_failed(&self, source: &Source, failure: &Failure) {
        let Ok((owner, _)) = tokio::task::block_in_place(|| source.load_settings()) else { return };
        let markdown = plan_view::markdown_of_no_plan(&owner, failure.exit.code());
        if let Err(failure) = self.put(&owner, &markdown).await {
            output::warn(&failure.message);
        }
    }

    async fn put(&self, owner: &str, markdown: &str) -> Result<(), Failure> {
        let done = self.forge.put_comment(owner, markdown).await;
        let done = done.map_err(|error| forge::failure("the comment was not posted", &error))?;
        output::progress(&format!("{done} the comment on pull request {}", self.number));
        Ok(())
    }
}
