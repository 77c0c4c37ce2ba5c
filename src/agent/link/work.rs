//! What the node is told to run: the servers' word while they can be reached, else their last
//! word, less the allocations that ask to be stopped when the node is cut off.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::Link;
use crate::agent::mesh::write_private;
use crate::api::{AllocReport, Assigned, Assignment, NodeCall, NodeReply};
use crate::model::{AllocId, ClientStatus, DesiredStatus};

const FORMAT: u32 = 1;
/// The servers' word is better than the stored one, so a start waits this long for it.
const WAIT_FOR_SERVERS: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const CUT_OFF: &str = "its node was cut off from the servers for longer than stop_on_client_after";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Work {
    format: u32,
    assignment: Assignment,
    /// Stopped here while the servers may still think that they run.
    given_up: BTreeSet<AllocId>,
    #[serde(skip)]
    ended: BTreeSet<AllocId>,
    /// Counts changes, and is zero until there is an assignment. The servers' index would not do,
    /// because the restore of a snapshot lowers it.
    #[serde(skip)]
    version: u64,
}

impl Work {
    fn assign(&mut self, mut assignment: Assignment) {
        // The node tells what has changed by identity.
        let mut old: BTreeMap<_, _> =
            self.assignment.allocations.iter().map(|it| (&it.alloc.id, it)).collect();
        for new in &mut assignment.allocations {
            if let Some(old) = old
                .remove(&new.alloc.id)
                .filter(|old| Arc::ptr_eq(&old.alloc, &new.alloc) || old.alloc == new.alloc)
            {
                new.clone_from(old);
            }
        }
        self.given_up.retain(|id| !old.contains_key(id));
        self.ended.retain(|id| !old.contains_key(id));
        self.assignment = assignment;
        self.version += 1;
    }

    /// Those that are to stop when the node is cut off, and after how long.
    fn impatient(&self) -> impl Iterator<Item = (&AllocId, Duration)> {
        self.assignment.allocations.iter().filter_map(|Assigned { alloc, job }| {
            let group = job.group(&alloc.task_group)?;
            let limit = group.disconnect.as_ref().and_then(|block| block.stop_on_client_after);
            let limit = limit.or(group.stop_after_client_disconnect)?.to_std();
            let runs = alloc.is_live()
                && !self.ended.contains(&alloc.id)
                && !self.given_up.contains(&alloc.id);
            (runs && !limit.is_zero()).then_some((&alloc.id, limit))
        })
    }

    fn give_up(&mut self, cut_off_for: Duration) {
        let due = self.impatient().filter(|(_, limit)| *limit <= cut_off_for);
        for id in due.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            tracing::warn!("allocation {id} stops, because {CUT_OFF}");
            self.given_up.insert(id);
        }
        self.version += 1;
    }
}

impl Link {
    pub(super) async fn next_assignment(&self, after: u64) -> Assignment {
        let _ = self.work.subscribe().wait_for(|work| work.version > after).await;
        let work = self.work.borrow();
        let mut allocations = work.assignment.allocations.clone();
        for assigned in allocations.iter_mut().filter(|it| work.given_up.contains(&it.alloc.id)) {
            let alloc = Arc::make_mut(&mut assigned.alloc);
            (alloc.desired_status, alloc.desired_description) =
                (DesiredStatus::Stop, CUT_OFF.into());
        }
        Assignment { index: work.version, allocations }
    }

    /// One that was given up has not completed, or a batch job would count as done.
    pub(super) fn note_ends(&self, reports: &mut [AllocReport]) {
        self.work.send_if_modified(|work| {
            for report in reports.iter_mut().filter(|report| report.status.has_ended()) {
                work.ended.insert(report.id.clone());
                if work.given_up.contains(&report.id) {
                    (report.status, report.description) = (ClientStatus::Lost, CUT_OFF.into());
                }
            }
            false
        });
    }

    /// Never returns.
    pub async fn supply_work(&self) {
        tokio::join!(
            self.keep_on_disk(),
            self.fall_back_on_disk(),
            self.follow_servers(),
            self.give_up_when_cut_off(),
        );
    }

    pub fn withdraw_work(&self) {
        self.work.send_modify(|work| work.assign(Assignment::default()));
        let _ = std::fs::remove_file(&self.file);
    }

    async fn follow_servers(&self) {
        let mut after = 0;
        loop {
            match self.call(NodeCall::Assignment { after }).await {
                Ok(NodeReply::Assignment(assignment)) => {
                    after = assignment.index;
                    self.work.send_modify(|work| work.assign(assignment));
                }
                _ => {
                    after = 0;
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn fall_back_on_disk(&self) {
        let stored = self.mesh.get().and_then(|_| std::fs::read(&self.file).ok());
        let stored = stored.and_then(|bytes| serde_json::from_slice::<Work>(&bytes).ok());
        let Some(stored) = stored.filter(|stored| stored.format <= FORMAT) else { return };
        self.work.send_modify(|work| work.given_up.extend(stored.given_up));
        sleep(WAIT_FOR_SERVERS).await;
        if self.work.borrow().version == 0 {
            tracing::warn!("no server answers, so the last assignment starts from disk");
            self.work.send_modify(|work| {
                work.assign(stored.assignment);
                // Nothing says for how long the node has been away.
                work.give_up(Duration::MAX);
            });
        }
    }

    async fn give_up_when_cut_off(&self) {
        let (mut work, mut overdue_at) = (self.work.subscribe(), self.overdue_at.subscribe());
        loop {
            let least = work.borrow_and_update().impatient().map(|(_, limit)| limit).min();
            let since = *overdue_at.borrow_and_update();
            let due = async {
                tokio::time::sleep_until(since? + least?).await;
                since
            };
            tokio::select! {
                _ = work.changed() => {}
                _ = overdue_at.changed() => {}
                Some(since) = due => self.work.send_modify(|work| work.give_up(Instant::now() - since)),
            }
        }
    }

    /// One machine has its assignment in its own store.
    async fn keep_on_disk(&self) {
        let mut work = self.work.subscribe();
        while work.changed().await.is_ok() {
            if self.mesh.get().is_none() || work.borrow().version == 0 {
                continue;
            }
            let (kept, file) =
                (Work { format: FORMAT, ..work.borrow_and_update().clone() }, self.file.clone());
            let save = move || {
                let saved = write_private(&file, &serde_json::to_vec(&kept)?);
                // An older one would start what has been stopped since.
                saved.inspect_err(|_| drop(std::fs::remove_file(&file)))
            };
            if let Ok(Err(error)) = tokio::task::spawn_blocking(save).await {
                tracing::warn!("cannot write {}: {error}", self.file.display());
            }
        }
    }
}
