//! How a job is doing now, for `status`: a rollout that succeeded yesterday says little about today.

use super::assess::{Outlook, what_holds_up};
use super::{Goal, JobView};
use crate::model::{Allocation, JobKind, TaskGroup};

pub struct Health {
    pub state: &'static str,
    pub is_good: bool,
    pub why: Option<String>,
}

impl Health {
    pub fn good(state: &'static str) -> Self {
        Self { state, is_good: true, why: None }
    }

    fn poor(state: &'static str, why: impl Into<Option<String>>) -> Self {
        Self { state, is_good: false, why: why.into() }
    }
}

impl JobView {
    /// For a service that is meant to run.
    pub fn wanted_running(&self) -> Option<u32> {
        let job =
            self.job.as_ref().filter(|job| job.kind() == JobKind::Service && !job.is_stopped())?;
        Some(job.task_groups.iter().map(TaskGroup::count).sum())
    }

    pub fn health(&self) -> Health {
        let Some(job) = &self.job else { return Health::poor("missing", None) };
        match self.outlook(&Goal::Version(job.job_modify_index())) {
            Outlook::Reached(_) if job.is_stopped() => Health::poor("stopped", None),
            Outlook::Reached(_) if job.is_launcher() => Health::good("ready"),
            Outlook::Reached(_) if job.kind().is_batch() => Health::good("succeeded"),
            Outlook::Reached(_) => self.health_of_settled_service(),
            Outlook::Working(progress) if job.kind().is_batch() => {
                Health { why: Some(progress.reason()), ..Health::good("running") }
            }
            Outlook::Working(progress) => Health::poor("progressing", progress.reason()),
            Outlook::Blocked(why) => Health::poor("blocked", format!("waiting for a node: {why}")),
            Outlook::AwaitsPromotion => {
                Health::poor("progressing", "its canaries await `trueup promote`".to_owned())
            }
            Outlook::Failed { cause, .. } => Health::poor("failed", cause),
            Outlook::Superseded => {
                Health::poor("progressing", "a new version has just arrived".to_owned())
            }
        }
    }

    fn health_of_settled_service(&self) -> Health {
        let slots =
            || self.allocations.iter().filter(|it| it.is_wanted() && it.next_allocation.is_empty());
        let up = slots().filter(|alloc| alloc.is_up()).count() as u32;
        let version = self.job.as_ref().map(|job| job.version());
        let is_down = |alloc: &&Allocation| !alloc.is_up() && Some(alloc.job_version) == version;
        let down = slots().find(is_down);
        if up >= self.wanted_running().unwrap_or(1)
            && (down.is_none() || self.wanted_running().is_some())
        {
            return Health::good("healthy");
        }
        match down {
            Some(ended) if ended.has_ended() => Health::poor("degraded", ended.trouble()),
            down => Health::poor("degraded", what_holds_up(down.into_iter())),
        }
    }
}
