//! Marks a commit on the git host with the outcome of the pass that applies it. If the host does
//! not accept a status, the user gets a warning and the rollout goes on.

use super::forge::{CommitState, CommitStatus, Forge};
use super::outcome::{self, Outcome};
use super::reconcile::Report;
use super::redact::ShownPlan;
use super::text::inert;
use crate::api::record::Commit;

#[derive(Clone)]
pub struct CommitStatuses {
    /// Without a git host, no status is set.
    pub forge: Option<Forge>,
    pub warn: fn(&str),
}

impl CommitStatuses {
    /// Marks the commit as pending, unless the plan has nothing to do.
    pub async fn begin(&self, plan: &ShownPlan) {
        match plan.commit.as_ref().filter(|commit| !commit.dirty) {
            None if self.forge.is_some() => {
                (self.warn)("no commit status is set: these files are not a commit's")
            }
            _ if plan.unblocked().next().is_none() => {}
            commit => self.set(&plan.owner, commit, CommitState::Pending, "Applying").await,
        }
    }

    /// Marks the commit with the outcome. It stays pending if a job was left alone, detached or not
    /// yet promoted, because nobody has seen that job succeed.
    pub async fn end(&self, plan: &ShownPlan, reports: &[Report]) {
        let state = match Outcome::of(reports) {
            Outcome::Succeeded => CommitState::Success,
            Outcome::Open => CommitState::Pending,
            Outcome::Failed => CommitState::Failure,
        };
        self.set(&plan.owner, plan.commit.as_ref(), state, &outcome::tally(reports)).await;
    }

    /// Marks the commit of a pass that could not be carried out.
    pub async fn fail(&self, plan: &ShownPlan) {
        self.set(&plan.owner, plan.commit.as_ref(), CommitState::Failure, "Not applied").await;
    }

    /// `description` is public, so it must hold nothing from a job.
    async fn set(
        &self,
        owner: &str,
        commit: Option<&Commit>,
        state: CommitState,
        description: &str,
    ) {
        let (Some(forge), Some(commit)) = (&self.forge, commit.filter(|it| !it.dirty)) else {
            return;
        };
        let name = format!("trueup/{}", inert(owner));
        let status = CommitStatus { commit: &commit.id, name: &name, state, description };
        if let Err(error) = forge.set_status(&status).await {
            let hint = error.hint().map(|hint| format!("; {hint}")).unwrap_or_default();
            (self.warn)(&format!("the commit status was not set: {error}{hint}"));
        }
    }
}
