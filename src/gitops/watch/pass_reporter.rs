//! Delivers a watcher's notices to the git host and the notification URL. It runs in a task of its
//! own, so that notices stay in order and a slow receiver does not delay a pass.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::notice::{self, Notice, NoticeSender};
use super::notifier::Notifier;
use crate::api::record::Commit;
use crate::gitops::commit_status::CommitStatuses;
use crate::gitops::outcome;
use crate::gitops::reconcile::{Event, Events, RolloutResult};
use crate::model::Secrets;

pub struct PassReporter {
    pub owner: String,
    pub notifier: Option<Notifier>,
    pub statuses: CommitStatuses,
    pub secrets: Arc<Mutex<Secrets>>,
    pub events: Events,
}

/// The commit status that was last set. Git hosts limit how many statuses a commit may have, so
/// retries and repairs of drift set one only when it changes.
#[derive(Default)]
struct LastStatus {
    commit: Option<Commit>,
    has_succeeded: Option<bool>,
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
            let secrets = self.secrets.lock().clone();
            if let Some(notifier) = &self.notifier
                && let Err(why) = notifier.send(&self.owner, &notice, &secrets).await
            {
                (self.events)(Event::Warning(format!("a notification was not delivered to {why}")));
            }
        }
    }

    async fn mark_commit(&self, notice: &Notice, last: &mut LastStatus) {
        match notice {
            Notice::PassBegan(plan) if last.commit != plan.commit => {
                *last = LastStatus { commit: plan.commit.clone(), has_succeeded: None };
                self.statuses.begin(plan).await;
            }
            Notice::PassEnded(_, reports)
                if reports.iter().any(|it| matches!(it.result, RolloutResult::Interrupted(_))) => {}
            Notice::PassEnded(plan, reports) => {
                let has_succeeded = Some(outcome::all_done(reports));
                if last.commit != plan.commit || last.has_succeeded != has_succeeded {
                    *last = LastStatus { commit: plan.commit.clone(), has_succeeded };
                    self.statuses.end(plan, reports).await;
                }
            }
            _ => {}
        }
    }
}
