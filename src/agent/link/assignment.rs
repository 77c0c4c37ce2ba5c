//! The allocations that the node is to run. They are the last assignment from the servers, except
//! that allocations with `stop_on_client_after` are stopped once the node has been disconnected for
//! that long.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::api::{AllocReport, AssignedAlloc, Assignment};
use crate::host::{Durability, from_versioned_json, write_atomically};
use crate::model::{AllocId, ClientStatus, DesiredStatus};

const FORMAT: u32 = 1;
const STOP_REASON: &str =
    "its node was cut off from the servers for longer than stop_on_client_after";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LocalAssignment {
    format: u32,
    #[serde(rename = "assignment")]
    pub from_servers: Assignment,
    /// The allocations that a disconnect has stopped. The servers may still think that they run.
    #[serde(rename = "given_up")]
    pub stopped_locally: BTreeSet<AllocId>,
    /// The allocations that the node has reported as ended.
    #[serde(skip)]
    ended: BTreeSet<AllocId>,
    #[serde(skip)]
    version: u64,
}

impl LocalAssignment {
    /// Returns `None` if the file is missing, damaged or in a newer format.
    pub fn load(file: &Path) -> Option<Self> {
        from_versioned_json(&std::fs::read(file).ok()?, FORMAT).ok()
    }

    /// If the write fails, the old file is deleted, because it could start allocations that have
    /// been stopped since.
    pub fn save(self, file: &Path) -> io::Result<()> {
        let json = serde_json::to_vec(&Self { format: FORMAT, ..self })?;
        write_atomically(file, &json, Durability::PowerCut)
            .inspect_err(|_| drop(std::fs::remove_file(file)))
    }

    /// Counts changes, and is zero until there is an assignment. The servers' index cannot serve
    /// for this, because restoring a snapshot lowers it.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn replace(&mut self, mut assignment: Assignment) {
        // The node detects changes by comparing pointers, so unchanged allocations keep theirs.
        let mut old: BTreeMap<_, _> =
            self.from_servers.allocations.iter().map(|it| (&it.alloc.id, it)).collect();
        for new in &mut assignment.allocations {
            if let Some(old) = old
                .remove(&new.alloc.id)
                .filter(|old| Arc::ptr_eq(&old.alloc, &new.alloc) || old.alloc == new.alloc)
            {
                new.clone_from(old);
            }
        }
        self.stopped_locally.retain(|id| !old.contains_key(id));
        self.ended.retain(|id| !old.contains_key(id));
        self.from_servers = assignment;
        self.version += 1;
    }

    /// Returns the servers' assignment with the local stops applied.
    pub fn for_node(&self) -> Assignment {
        let mut allocations = self.from_servers.allocations.clone();
        for assigned in &mut allocations {
            if self.stopped_locally.contains(&assigned.alloc.id) {
                let alloc = Arc::make_mut(&mut assigned.alloc);
                alloc.desired_status = DesiredStatus::Stop;
                alloc.desired_description = STOP_REASON.into();
            }
        }
        Assignment { index: self.version, allocations, disks: self.from_servers.disks.clone() }
    }

    /// Records which allocations have ended. One that a disconnect stopped is reported as lost,
    /// because a batch job would otherwise count as complete.
    pub fn record_ended(&mut self, reports: &mut [AllocReport]) {
        for report in reports.iter_mut().filter(|report| report.status.has_ended()) {
            self.ended.insert(report.id.clone());
            if self.stopped_locally.contains(&report.id) {
                (report.status, report.description) = (ClientStatus::Lost, STOP_REASON.into());
            }
        }
    }

    /// Lists the running allocations that must stop after a disconnect, each with its timeout.
    pub fn disconnect_timeouts(&self) -> impl Iterator<Item = (&AllocId, Duration)> {
        self.from_servers.allocations.iter().filter_map(|AssignedAlloc { alloc, job }| {
            let group = job.group(&alloc.task_group)?;
            let timeout = group.disconnect.as_ref().and_then(|block| block.stop_on_client_after);
            let timeout = timeout.or(group.stop_after_client_disconnect)?.to_std();
            let is_running = alloc.is_live()
                && !self.ended.contains(&alloc.id)
                && !self.stopped_locally.contains(&alloc.id);
            (is_running && !timeout.is_zero()).then_some((&alloc.id, timeout))
        })
    }

    pub fn stop_timed_out(&mut self, disconnected_for: Duration) {
        let due = self.disconnect_timeouts().filter(|(_, timeout)| *timeout <= disconnected_for);
        for id in due.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            tracing::warn!("allocation {id} stops, because {STOP_REASON}");
            self.stopped_locally.insert(id);
        }
        self.version += 1;
    }
}
