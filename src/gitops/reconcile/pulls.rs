//! Finds the pulls that a job's allocations are waiting for.

use std::collections::BTreeSet;

use super::assess::JobView;
use super::event::{Amount, Progress};
use crate::api::PullProgress;
use crate::model::{AllocId, ClientStatus};

impl JobView {
    fn unstarted(&self) -> impl Iterator<Item = &AllocId> {
        let live = self.allocations.iter().filter(|it| it.is_live());
        live.filter(|it| {
            it.client_status == ClientStatus::Pending
                || it.task_states.values().any(|it| it.started_at.is_none())
        })
        .map(|it| &it.id)
    }

    pub fn may_be_pulling(&self) -> bool {
        let mut tasks =
            self.job.iter().flat_map(|job| &job.task_groups).flat_map(|group| &group.tasks);
        self.unstarted().next().is_some()
            && tasks.any(|task| task.config.contains_key("image") || !task.artifacts.is_empty())
    }

    /// `all` are the pulls of the whole cluster.
    pub fn pull_progress(&self, all: &[PullProgress]) -> Option<Progress> {
        let unstarted = BTreeSet::from_iter(self.unstarted());
        let own = Vec::from_iter(
            all.iter().filter(|pull| pull.allocations.iter().any(|it| unstarted.contains(it))),
        );
        let images = Vec::from_iter(own.iter().map(|pull| pull.image.as_str()));
        let (done, total) = (
            own.iter().map(|pull| pull.bytes).sum(),
            own.iter().map(|pull| pull.total_bytes).sum(),
        );
        (!own.is_empty()).then(|| Progress {
            amount: Some(Amount::Bytes { done, total }),
            ..Progress::new(format!("pulling {}", images.join(", ")))
        })
    }
}
