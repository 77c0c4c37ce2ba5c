//! Delivers a watcher's notices to the git host and the notification URL. It runs in a task of its
//! own, so that notices stay in order and a slow receiver does not delay a pass.

use std::sync::Arc;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::notice::{self, Notice, NoticeSender};
use super::notifier::Notifier;
use crate::api::client::Client;
use crate::api::record::Commit;
use crate::gitops::commit_status::{CommitStatuses, CommitVerdict};

use crate::gitops::outcome::Outcome;
use crate::gitops::reconcile::{Events, Report, RolloutResult};
use crate::gitops::redact::ShownPlan;

pub struct PassReporter {
    pub owner: String,
    pub client: Client,
    pub notifier: Option<Notifier>,
    pub statuses: CommitStatuses,
    pub events: Events,
}

/// The commit status that was last set. Git hosts limit how many statuses a commit may have, so
/// retries and repairs of drift set one only when it changes.
#[derive(Default)]
struct LastStatus {
    commit: Option<Commit>,
    /// The last pass that has ended for it.
    pass: Option<(Arc<ShownPlan>, Vec<Report>)>,
    verdict: Option<CommitVerdict>,
}

impl PassReporter {
    /// Starts the task that delivers notices. It ends once every sender is dropped and the queue is
    /// empty.
    pub fn spawn(self) -> (NoticeSender, JoinHandle<()>) {
        let (sender, queue) = notice::queue(self.events.clone());
        (sender, tokio::spawn(self.run(queue)))
    }

    async fn run(self, mut queue: mpsc::Receiver<Notice>) {
        let mut last = LastStatus::default();
        while let Some(notice) = queue.recv().await {
            self.mark_commit(&notice, &mut last).await;
            if let Some(notifier) = &self.notifier
                && let Err(why) = notifier.send(&self.owner, &notice).await
            {
                self.events.warn(format!("a notification was not delivered to {why}"));
            }
        }
    }

    async fn judge_commit(&self, last: &mut LastStatus) {
        let Some((plan, reports)) = &last.pass else { return };
        let verdict = self.statuses.verdict(&self.client, plan, reports).await;
        if last.verdict.replace(verdict.clone()).is_none_or(|before| before.0 != verdict.0) {
            self.statuses.mark(plan, &verdict).await;
        }
    }

    async fn mark_commit(&self, notice: &Notice, last: &mut LastStatus) {
        match notice {
            Notice::PassBegan(plan) if last.commit != plan.commit => {
                *last = LastStatus { commit: plan.commit.clone(), ..LastStatus::default() };
                self.statuses.begin(plan).await;
            }
            Notice::PassEnded(_, reports)
                if reports.iter().any(|it| matches!(it.result, RolloutResult::Interrupted(_))) => {}
            Notice::PassEnded(plan, reports) => {
                let outcome = last.pass.as_ref().map(|(_, reports)| Outcome::of(reports));
                if last.commit != plan.commit {
                    *last = LastStatus { commit: plan.commit.clone(), ..LastStatus::default() };
                } else if outcome == Some(Outcome::of(reports)) {
                    return;
                }
                last.pass = Some((plan.clone(), reports.clone()));
                self.judge_commit(last).await;
            }
            Notice::HealthChanged { .. } => self.judge_commit(last).await,
            _ => {}
        }
    }
}
