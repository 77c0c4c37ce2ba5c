//! `--commit-status`. A host that does not take a status gets a warning, and stops no rollout.

use crate::api::record::Commit;
use crate::cli::exit::{Exit, Failure};
use crate::cli::output::inert;
use crate::cli::summary;
use crate::gitops::forge::{Forge, State, Status};
use crate::gitops::plan::Plan;
use crate::gitops::reconcile::Report;

#[derive(clap::Args, Clone)]
pub struct StatusArgs {
    /// Mark the commit on GitHub, GitLab or Gitea with the outcome
    #[arg(long)]
    commit_status: bool,
}

impl StatusArgs {
    pub fn statuses(&self) -> Result<Statuses, Failure> {
        self.commit_status.then(|| super::forge("--commit-status")).transpose().map(Statuses)
    }
}

/// The default sets none.
#[derive(Clone, Default)]
pub struct Statuses(Option<Forge>);

impl Statuses {
    pub async fn begin(&self, plan: &Plan) {
        match plan.commit.as_ref().filter(|commit| !commit.dirty) {
            None if self.0.is_some() => {
                super::warn("no commit status is set: these files are not a commit's")
            }
            _ if plan.unhindered().next().is_none() && plan.variables.is_empty() => {}
            commit => self.set(&plan.owner, commit, State::Pending, "Applying").await,
        }
    }

    /// What was left alone, detached or not yet promoted has not been seen to succeed.
    pub async fn end(&self, plan: &Plan, reports: &[Report]) {
        let state = match summary::exit(reports) {
            _ if reports.iter().all(|report| report.verdict.is_done()) => State::Success,
            Exit::Done | Exit::AwaitsPromotion => State::Pending,
            _ => State::Failure,
        };
        self.set(&plan.owner, plan.commit.as_ref(), state, &summary::tally(reports)).await;
    }

    /// `description` is public, so it must hold nothing from a job.
    pub async fn set(&self, owner: &str, commit: Option<&Commit>, state: State, description: &str) {
        let (Some(forge), Some(commit)) = (&self.0, commit.filter(|it| !it.dirty)) else { return };
        let name = format!("trueup/{}", inert(owner));
        let status = Status { commit: &commit.id, name: &name, state, description };
        if let Err(error) = forge.set_status(&status).await {
            let hint = error.hint().map(|hint| format!("; {hint}")).unwrap_or_default();
            super::warn(&format!("the commit status was not set: {error}{hint}"));
        }
    }
}
