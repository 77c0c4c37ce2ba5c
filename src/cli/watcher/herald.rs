//! Tells the git host and the notification URL what happens, in order, without holding up a pass.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::notify::Notifier;
use crate::api::record::Commit;
use crate::cli::ci::Statuses;
use crate::gitops::reconcile::{Event, Events, Verdict};
use crate::gitops::watch::Notice;
use crate::model::Secrets;

pub struct Herald {
    pub owner: String,
    pub notifier: Option<Notifier>,
    pub statuses: Statuses,
    pub secrets: Arc<Mutex<Secrets>>,
    pub events: Events,
}

/// Hosts limit the statuses of one commit, so retries and healing set one only when it changes.
#[derive(Default)]
struct Marked {
    commit: Option<Commit>,
    has_succeeded: Option<bool>,
}

impl Herald {
    pub async fn pass_on(self, mut queue: mpsc::Receiver<Notice>) {
        let mut marked = Marked::default();
        while let Some(notice) = queue.recv().await {
            self.mark_commit(&notice, &mut marked).await;
            let secrets = self.secrets.lock().clone();
            if let Some(notifier) = &self.notifier
                && let Err(why) = notifier.send(&self.owner, &notice, &secrets).await
            {
                (self.events)(Event::Warning(format!("a notification was not delivered to {why}")));
            }
        }
    }

    async fn mark_commit(&self, notice: &Notice, marked: &mut Marked) {
        match notice {
            Notice::PassBegan(plan) if marked.commit != plan.commit => {
                *marked = Marked { commit: plan.commit.clone(), has_succeeded: None };
                self.statuses.begin(plan).await;
            }
            Notice::PassEnded(_, reports)
                if reports.iter().any(|it| matches!(it.verdict, Verdict::Interrupted(_))) => {}
            Notice::PassEnded(plan, reports) => {
                let has_succeeded = Some(reports.iter().all(|report| report.verdict.is_done()));
                if marked.commit != plan.commit || marked.has_succeeded != has_succeeded {
                    *marked = Marked { commit: plan.commit.clone(), has_succeeded };
                    self.statuses.end(plan, reports).await;
                }
            }
            _ => {}
        }
    }
}
