//! Tracks an allocation's turn to take a change to its templates. A rollout judges health once. This
//! judges it all the time, because the others of the group go ahead only while this one is healthy.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::time::MonotonicTime;
use crate::model::{Allocation, InputStatus, Job, Readiness, ResolvedUpdate, TaskGroup};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct InputTracker {
    /// It is stored, or a restart of the agent would make every allocation take a change at once.
    pub readiness: Readiness,
    pub is_changing: bool,
    pub is_overdue: bool,
    /// The number of the latest turn that it has asked for.
    pub turn: u64,
    pub variables: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unread: BTreeSet<String>,
    pub sequence: u64,
    /// What is reported.
    #[serde(skip)]
    pub status: Option<InputStatus>,
    /// It is `None` for a batch job and for a group without templates, which report nothing.
    #[serde(skip)]
    pub rules: Option<ResolvedUpdate>,
    /// The last turn that the servers have given, or `None` if there is no need to ask them.
    #[serde(skip)]
    pub granted: Option<u64>,
    #[serde(skip)]
    pub is_asking: bool,
    /// The waits of the tasks' templates that may go ahead.
    #[serde(skip)]
    pub cleared: BTreeSet<u64>,
    /// It takes the place of an allocation that has ended, outside any rollout.
    #[serde(skip)]
    pub is_rescheduled: bool,
    #[serde(skip)]
    pub up_since: Option<MonotonicTime>,
    #[serde(skip)]
    pub unhealthy_since: Option<MonotonicTime>,
}

impl InputTracker {
    pub fn is_unused(&self) -> bool {
        self.sequence == 0
    }

    pub fn assign(&mut self, alloc: &Allocation, job: &Job, group: &TaskGroup) {
        let has_templates = group.tasks.iter().any(|task| !task.templates.is_empty());
        self.rules = (has_templates && !job.kind().is_batch())
            .then(|| group.update.clone().unwrap_or_default().resolve());
        let has_others = group
            .update()
            .is_some_and(|it| job.kind().is_system() || group.count() > it.max_parallel);
        self.granted = alloc.granted_turn.filter(|_| has_others && self.rules.is_some());
        if !self.is_asking {
            // A power cut may have cost the latest number, and an old grant must not match a new turn.
            self.turn = self.turn.max(alloc.granted_turn.unwrap_or(0));
        }
        if let Some(known) = alloc.inputs.as_ref().filter(|it| it.sequence > self.sequence) {
            (self.sequence, self.status) = (known.sequence, None);
        }
        self.is_rescheduled =
            !alloc.previous_allocation.is_empty() && alloc.deployment_id.is_empty();
    }

    /// One that is down loses nothing by restarting, and the change may be its cure.
    pub fn has_turn(&self) -> bool {
        self.readiness == Readiness::Down || self.granted.is_none_or(|it| it == self.turn)
    }

    /// Health is judged anew from now.
    pub fn begin_change(&mut self) {
        (self.is_changing, self.is_overdue) = (true, false);
        (self.up_since, self.unhealthy_since) = (None, None);
        if self.readiness == Readiness::Healthy {
            self.readiness = Readiness::Up;
        }
    }

    /// `is_up` is `None` while nothing is known, as after a restart of the agent.
    pub fn observe(&mut self, is_up: Option<bool>, now: MonotonicTime) {
        let Some(rules) = &self.rules else { return };
        self.up_since =
            self.up_since.or(Some(now)).filter(|_| is_up == Some(true) && self.cleared.is_empty());
        self.readiness = match (is_up, self.readiness) {
            (Some(false), _) => Readiness::Down,
            (None, known) | (_, known @ Readiness::Healthy) => known,
            _ if self.up_since.is_some_and(|since| since + rules.min_healthy_time <= now) => {
                Readiness::Healthy
            }
            _ => Readiness::Up,
        };
        if self.readiness == Readiness::Healthy {
            (self.is_changing, self.is_overdue, self.unhealthy_since) = (false, false, None);
        } else {
            self.is_overdue |=
                *self.unhealthy_since.get_or_insert(now) + rules.healthy_deadline <= now;
        }
    }

    pub fn wake_at(&self) -> Option<MonotonicTime> {
        let rules = self.rules.as_ref().filter(|_| self.readiness != Readiness::Healthy)?;
        let healthy_at = self.up_since.map(|since| since + rules.min_healthy_time);
        let overdue_at = self
            .unhealthy_since
            .filter(|_| !self.is_overdue)
            .map(|since| since + rules.healthy_deadline);
        healthy_at.into_iter().chain(overdue_at).min()
    }

    pub fn update_status(&mut self, keeps_old_file: bool) {
        let mut status = self.rules.as_ref().map(|_| InputStatus {
            sequence: self.sequence,
            variables: self.variables.clone(),
            unread: self.unread.clone(),
            readiness: self.readiness,
            turn: self.is_asking.then_some(self.turn),
            is_changing: self.is_changing,
            is_overdue: self.is_overdue,
            keeps_old_file,
            is_outdated: false,
        });
        if status != self.status {
            self.sequence += 1;
            status.iter_mut().for_each(|it| it.sequence = self.sequence);
            self.status = status;
        }
    }
}
