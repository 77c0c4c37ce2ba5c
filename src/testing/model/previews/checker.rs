//! Judges previews from the commands that were run and from the cluster's true state.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::writes::{LIST_PREFIX, PreviewWrite, preview_of};
use super::{MAX, TTL};
use crate::agent::control::server::InMemoryServer;
use crate::model::{JobKey, Nanos, Time};
use crate::testing::model::checker::{Check, Findings};
use crate::testing::model::names::{Name, Namespace, Owner};
use crate::testing::model::observation::{Ending, RunId, Verdict};
use crate::testing::model::spec::Spec;
use crate::testing::model::step::{Command, PreviewCommand, Verb};

/// The main checker numbers its runs from 1.
const FIRST_RUN: RunId = 1 << 20;
const IN_FLIGHT_LIMIT: Nanos = Nanos::from_mins(10);

#[derive(Default)]
pub struct PreviewChecker {
    running: BTreeMap<RunId, Run>,
    begun: RunId,
    /// When the last apply of each began, if it succeeded and no destroy has been near it.
    applied: BTreeMap<Namespace, Time>,
    /// Until when a write that a run has announced for each may still land, which keeps its record.
    unsettled_until: BTreeMap<Namespace, Time>,
    /// When the last apply of each ended, however it did.
    touched: BTreeMap<Namespace, Time>,
}

struct Run {
    preview: Option<PreviewCommand>,
    /// It is a pass that removes what has expired, and nothing befalls it.
    removes_expired: bool,
    began: Time,
    is_raced: bool,
    /// Another command for the same preview has run beside it.
    has_rival: bool,
    /// The previews whose records it has written.
    has_written: BTreeSet<Namespace>,
}

/// Whether each preview in the stored list is open.
fn listed(server: &InMemoryServer) -> BTreeMap<String, bool> {
    let list =
        server.read(|state| state.variables().find(|it| it.path.starts_with(LIST_PREFIX)).cloned());
    let record =
        list.map(|it| serde_json::from_str::<Value>(&server.open(&it).items["record"]).unwrap());
    let entries = record.iter().flat_map(|it| it["previews"].as_object().unwrap());
    entries.map(|(name, it)| (name.clone(), it["removing"] != true)).collect()
}

/// The version of the preview's job `web`, unless that is stopped.
fn version(server: &InMemoryServer, preview: Namespace) -> Option<u8> {
    let key = JobKey::new(preview.text(), Name::Web.text());
    server.read(|state| {
        Some(Spec::of_job(&state.job(&key).filter(|it| !it.current.stopped)?.current.job).version)
    })
}

/// All that the cluster has of a preview.
fn traces(server: &InMemoryServer, preview: Namespace) -> Vec<String> {
    server.read(|state| {
        let jobs = [Name::Web, Name::Api].map(|it| it.within(preview).job_key());
        let jobs = jobs.iter().filter(|it| state.job(it).is_some()).map(ToString::to_string);
        let variables =
            state.variables().filter(|it| preview_of(&it.namespace, &it.path) == Some(preview));
        jobs.chain(variables.map(|it| it.path.clone())).collect()
    })
}

impl PreviewChecker {
    pub fn is_preview_run(id: RunId) -> bool {
        id >= FIRST_RUN
    }

    pub fn begin_other(&mut self, id: RunId, command: &Command) {
        let is_pass =
            matches!(command.verb, Verb::Apply | Verb::Reconcile) && command.file.is_none();
        self.add(id, None, is_pass && command.owner == Owner::Shop && command.mishap.is_none());
    }

    pub fn begin(&mut self, command: PreviewCommand) -> RunId {
        self.begun += 1;
        self.applied.retain(|it, _| *it != command.namespace || command.version.is_some());
        self.add(FIRST_RUN + self.begun, Some(command), command.mishap.is_none());
        FIRST_RUN + self.begun
    }

    fn add(&mut self, id: RunId, preview: Option<PreviewCommand>, removes_expired: bool) {
        let mut run = Run {
            preview,
            removes_expired,
            began: Time::now(),
            is_raced: false,
            has_rival: false,
            has_written: BTreeSet::new(),
        };
        for other in self.running.values_mut() {
            let is_rival =
                preview.zip(other.preview).is_some_and(|(a, b)| a.namespace == b.namespace);
            (run.is_raced, other.is_raced) = (true, true);
            (run.has_rival, other.has_rival) =
                (run.has_rival || is_rival, other.has_rival || is_rival);
        }
        self.running.insert(id, run);
    }

    /// The write has been applied.
    pub fn write(
        &mut self,
        id: RunId,
        write: PreviewWrite,
        server: &InMemoryServer,
        findings: &mut Findings,
    ) {
        let own = self.running[&id].preview;
        match write {
            PreviewWrite::List => {
                let open = listed(server).into_values().filter(|it| *it).count();
                findings.require(Check::PreviewsStayWithinMax, open <= MAX, || {
                    format!("{open} are open")
                });
            }
            PreviewWrite::Put(preview) => {
                let is_applied =
                    own.is_some_and(|it| it.namespace == preview && it.version.is_some());
                // A run that has stopped a job too late starts it again.
                let takes_back = self.running[&id].is_raced;
                findings.require(Check::PreviewTouchesOnlyItsOwn, is_applied || takes_back, || {
                    format!("{own:?} writes {write:?}")
                });
            }
            PreviewWrite::Remove(preview)
                if own.is_none_or(|it| it.namespace != preview) && !self.running[&id].is_raced =>
            {
                let is_due = self.applied.get(&preview).is_none_or(|at| *at + TTL <= Time::now());
                findings.require(Check::PreviewIsKeptWithinTtl, is_due, || {
                    format!("{write:?} comes early")
                });
            }
            PreviewWrite::Remove(_) => {}
            PreviewWrite::Record(preview) => {
                _ = self.running.get_mut(&id).unwrap().has_written.insert(preview)
            }
        }
    }

    pub fn end(
        &mut self,
        id: RunId,
        ending: &Ending,
        server: &InMemoryServer,
        findings: &mut Findings,
    ) {
        let run = self.running.remove(&id).unwrap();
        let has_succeeded = ending.verdict == Verdict::Succeeded;
        if run.is_raced || !run.removes_expired {
            let own = Namespace::PREVIEWS.into_iter().filter(|it| run.has_written.contains(it));
            self.unsettled_until.extend(own.map(|it| (it, Time::now() + IN_FLIGHT_LIMIT)));
        }
        if let Some(command) = run.preview {
            self.end_preview(&run, command, has_succeeded, server, findings);
        }
        if run.removes_expired && has_succeeded && !run.is_raced {
            for (preview, _) in self.touched.iter().filter(|it| *it.1 + TTL <= run.began) {
                let left = self.left_of(*preview, server);
                findings.require(Check::ExpiredPreviewIsRemoved, left.is_empty(), || {
                    format!("{preview:?} still has {left:?}")
                });
            }
        }
        for preview in Namespace::PREVIEWS.into_iter().filter(|_| self.running.is_empty()) {
            if version(server, preview).is_some() {
                let is_listed = listed(server).contains_key(preview.text());
                findings.require(Check::PreviewIsListed, is_listed, || {
                    format!("{preview:?} would never expire")
                });
            }
            if self.applied.get(&preview).is_some_and(|at| Time::now() < *at + TTL) {
                findings.require(
                    Check::PreviewIsKeptWithinTtl,
                    version(server, preview).is_some(),
                    || format!("{preview:?} is gone"),
                );
            }
        }
    }

    /// The traces that a removal may not leave.
    fn left_of(&self, preview: Namespace, server: &InMemoryServer) -> Vec<String> {
        match self.unsettled_until.get(&preview).is_some_and(|it| Time::now() < *it) {
            true => Vec::from_iter(version(server, preview).map(|it| format!("version {it}"))),
            false => traces(server, preview),
        }
    }

    fn end_preview(
        &mut self,
        run: &Run,
        command: PreviewCommand,
        has_succeeded: bool,
        server: &InMemoryServer,
        findings: &mut Findings,
    ) {
        let (preview, is_calm) = (command.namespace, !run.is_raced && command.mishap.is_none());
        if command.version.is_none() {
            if is_calm {
                let left = self.left_of(preview, server);
                let is_gone = has_succeeded
                    && left.is_empty()
                    && listed(server).get(preview.text()) != Some(&true);
                findings.require(Check::DestroyedPreviewIsGone, is_gone, || {
                    format!("{preview:?} still has {left:?}")
                });
            }
            return;
        }
        if is_calm {
            let others = listed(server)
                .into_iter()
                .filter(|(name, is_open)| *is_open && name != preview.text());
            let has_room = others.count() < MAX;
            let is_applied = version(server, preview).is_some();
            findings.require(Check::PreviewWithRoomIsApplied, is_applied || !has_room, || {
                format!("{command:?} is not applied")
            });
        }
        self.touched.insert(preview, Time::now());
        if has_succeeded && !run.has_rival {
            let found = version(server, preview);
            // A stop that was on its way lands, and is then taken back.
            findings.require(
                Check::AppliedPreviewRuns,
                found == command.version || run.is_raced,
                || format!("{command:?} has left {found:?}"),
            );
            self.applied.insert(preview, run.began);
        }
    }
}
