//! The allocations that the node is to run. They are the last assignment from the servers, except
//! that allocations with `stop_on_client_after` are stopped once the node has been disconnected for
//! that long, and all of them if the agent is drained or removed meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::api::{AllocReport, AssignedAlloc, Assignment, StatePosition};
use crate::host::{Durability, from_versioned_json, write_atomically};
use crate::model::{AllocId, ClientStatus, DesiredStatus};

const FORMAT: u32 = 1;
const TIMED_OUT: &str =
    "its node was cut off from the servers for longer than stop_on_client_after";
const DRAINED: &str = "its node was drained while it was cut off from the servers";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LocalAssignment {
    format: u32,
    #[serde(rename = "assignment")]
    pub from_servers: Assignment,
    /// The allocations that a disconnect has stopped. The servers may still think that they run.
    #[serde(rename = "given_up")]
    pub stopped_locally: BTreeSet<AllocId>,
    /// How far the servers' state had come when they sent the assignment.
    #[serde(default)]
    position: StatePosition,
    /// The servers have since shown an older state. This is remembered, because in time the older
    /// state's index passes `position`.
    #[serde(default)]
    servers_are_outdated: bool,
    /// Until the agent starts again, every allocation is stopped locally.
    #[serde(skip)]
    stops_all: bool,
    /// The allocations that the node has reported as ended.
    #[serde(skip)]
    ended: BTreeSet<AllocId>,
    #[serde(skip)]
    version: u64,
}

fn disconnect_timeout(AssignedAlloc { alloc, job }: &AssignedAlloc) -> Option<Duration> {
    let group = job.group(&alloc.task_group)?;
    let timeout = group.disconnect.as_ref().and_then(|block| block.stop_on_client_after);
    Some(timeout.or(group.stop_after_client_disconnect)?.to_std()).filter(|it| !it.is_zero())
}

fn stop_reason(assigned: &AssignedAlloc) -> &'static str {
    disconnect_timeout(assigned).map_or(DRAINED, |_| TIMED_OUT)
}

impl LocalAssignment {
    /// The node is not given a loaded assignment until [`Self::use_stored`].
    pub fn load(file: &Path) -> io::Result<Self> {
        from_versioned_json(&std::fs::read(file)?, FORMAT).map_err(io::Error::other)
    }

    /// It is not known how long the node has been away, so every timeout has passed.
    pub fn use_stored(&mut self) {
        self.from_servers.is_stored = true;
        self.stop_timed_out(Duration::MAX);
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

    pub fn servers_are_outdated(&self) -> bool {
        self.servers_are_outdated
    }

    /// Takes the servers' assignment, unless it comes from an older copy of their state that does
    /// not know an allocation which runs here. A state that an operator has restored is taken.
    pub fn offer(&mut self, assignment: Assignment, position: Option<StatePosition>) {
        let known = self.position.clone();
        let is_restored = position.as_ref().is_some_and(|it| it.restored_at > known.restored_at);
        let is_older =
            self.servers_are_outdated || position.as_ref().is_some_and(|it| !it.includes(&known));
        let drops_live = || {
            let listed: BTreeSet<_> =
                assignment.allocations.iter().map(|it| &it.alloc.id).collect();
            let mut held = self.from_servers.allocations.iter().map(|it| &it.alloc);
            held.any(|alloc| alloc.is_live() && !listed.contains(&alloc.id))
        };
        self.servers_are_outdated = is_older && !is_restored && drops_live();
        if !self.servers_are_outdated {
            // A server of an earlier release forgets a restore, and tells no position.
            self.position = position.unwrap_or_default();
            self.position.restored_at = self.position.restored_at.max(known.restored_at);
            self.replace(assignment);
        }
    }

    /// Stops every allocation, including those that are assigned later. They all stay listed, so
    /// their files are kept.
    pub fn stop_all(&mut self) {
        self.stops_all = true;
        let allocs = self.from_servers.allocations.iter().map(|it| &it.alloc);
        let running = allocs.filter(|alloc| alloc.is_live() && !self.ended.contains(&alloc.id));
        self.stopped_locally.extend(running.map(|alloc| alloc.id.clone()));
        self.version += 1;
    }

    pub fn stops_all(&self) -> bool {
        self.stops_all
    }

    fn replace(&mut self, mut assignment: Assignment) {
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
        if self.stops_all {
            self.stop_all();
        }
    }

    /// Returns the servers' assignment with the local stops applied.
    pub fn for_node(&self) -> Assignment {
        let mut allocations = self.from_servers.allocations.clone();
        for assigned in &mut allocations {
            if self.stopped_locally.contains(&assigned.alloc.id) {
                let reason = stop_reason(assigned);
                let alloc = Arc::make_mut(&mut assigned.alloc);
                (alloc.desired_status, alloc.desired_description) =
                    (DesiredStatus::Stop, reason.into());
            }
        }
        Assignment {
            index: self.version,
            allocations,
            disks: self.from_servers.disks.clone(),
            volumes: self.from_servers.volumes.clone(),
            awaits_strays: self.from_servers.awaits_strays,
            defers_starts: self.from_servers.defers_starts,
            is_stored: self.from_servers.is_stored && !self.stops_all,
        }
    }

    /// Records which allocations have ended. One that a disconnect stopped is reported as lost,
    /// because a batch job would otherwise count as complete.
    pub fn record_ended(&mut self, reports: &mut [AllocReport]) {
        for report in reports.iter_mut().filter(|report| report.status.has_ended()) {
            self.ended.insert(report.id.clone());
            if self.stopped_locally.contains(&report.id) {
                let assigned =
                    self.from_servers.allocations.iter().find(|it| it.alloc.id == report.id);
                report.status = ClientStatus::Lost;
                report.description = assigned.map_or(DRAINED, stop_reason).into();
            }
        }
    }

    /// Lists the running allocations that must stop after a disconnect, each with its timeout.
    pub fn disconnect_timeouts(&self) -> impl Iterator<Item = (&AllocId, Duration)> {
        self.from_servers.allocations.iter().filter_map(|assigned| {
            let (alloc, timeout) = (&assigned.alloc, disconnect_timeout(assigned)?);
            let is_running = alloc.is_live()
                && !self.ended.contains(&alloc.id)
                && !self.stopped_locally.contains(&alloc.id);
            is_running.then_some((&alloc.id, timeout))
        })
    }

    pub fn stop_timed_out(&mut self, disconnected_for: Duration) {
        let due = self.disconnect_timeouts().filter(|(_, timeout)| *timeout <= disconnected_for);
        for id in due.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            tracing::warn!("allocation {id} stops, because {TIMED_OUT}");
            self.stopped_locally.insert(id);
        }
        self.version += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::TermStart;
    use crate::model::{Allocation, Time};

    /// Offers the allocations with these one-letter ids, and returns those that the node then has.
    fn offer(local: &mut LocalAssignment, ids: &str, restored_at: i64, index: u64) -> String {
        let assign = |id: char| AssignedAlloc {
            alloc: Arc::new(Allocation { id: id.to_string().into(), ..Allocation::default() }),
            job: Arc::default(),
        };
        let assignment = Assignment {
            index,
            allocations: ids.chars().map(assign).collect(),
            ..Assignment::default()
        };
        let position = StatePosition { restored_at: Time(restored_at), index, terms: Vec::new() };
        local.offer(assignment, Some(position));
        local.for_node().allocations.iter().map(|it| it.alloc.id.to_string()).collect()
    }

    #[test]
    fn an_older_state_drops_nothing_until_it_is_replaced_or_an_operator_accepts_it() {
        let mut local = LocalAssignment::default();
        assert_eq!(offer(&mut local, "abc", 0, 10), "abc");
        assert_eq!(offer(&mut local, "ab", 0, 11), "ab");

        assert_eq!(offer(&mut local, "a", 0, 5), "ab");
        assert_eq!(offer(&mut local, "ad", 0, 50), "ab", "the older state has moved on");
        assert_eq!(offer(&mut local, "abe", 0, 12), "abe", "the newer state is back");

        assert_eq!(offer(&mut local, "a", 0, 5), "abe");
        assert_eq!(offer(&mut local, "a", 1, 6), "a");
    }

    #[test]
    fn an_older_copy_that_has_moved_on_is_known_by_its_terms() {
        let at = |index, terms: &[(i64, u64)]| {
            let start = |&(at, after_index)| TermStart { term: 1, at: Time(at), after_index };
            StatePosition { restored_at: Time(1), index, terms: terms.iter().map(start).collect() }
        };
        let seen = at(30, &[(1, 0), (2, 10)]);
        assert!(at(50, &[(1, 0), (2, 10)]).includes(&seen));
        assert!(at(50, &[(2, 10), (3, 30)]).includes(&seen));
        assert!(at(50, &[(3, 35), (4, 40)]).includes(&seen), "its term is forgotten");

        assert!(!at(50, &[(1, 0), (2, 10), (3, 20)]).includes(&seen));
        assert!(!at(50, &[(1, 0), (3, 5)]).includes(&seen));
        assert!(!StatePosition { restored_at: Time(0), ..seen.clone() }.includes(&seen));
    }

    #[test]
    fn stopping_all_keeps_them_listed_and_covers_later_ones() {
        let mut local = LocalAssignment::default();
        offer(&mut local, "a", 0, 1);
        local.stop_all();

        assert_eq!(offer(&mut local, "ab", 0, 2), "ab");
        assert!(local.for_node().allocations.iter().all(|it| !it.alloc.is_wanted()));
    }
}
