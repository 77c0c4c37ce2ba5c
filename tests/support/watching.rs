//! Ownership, drift, holds, order and the watcher, through the binary on an embedded agent.
#![allow(clippy::unwrap_used)]

#[path = "../support/gitea.rs"]
mod git_host;
#[path = "../support/jobs.rs"]
mod jobs;
#[path = "../support/mod.rs"]
mod support;

mod crashes;
mod drift;
mod gate;
mod holds;
mod listeners;
mod locks;
mod order;
mod ownership;
mod remote;
mod staleness;
mod watching;

use support::{Background, Sandbox};

impl Sandbox {
    /// Polling is too slow to help, so whatever it notices, it notices by an event.
    fn watch(&self, more: &[&str]) -> Background {
        self.spawn(&[&["reconcile", "--watch", "--interval", "1h"], more].concat())
    }

    #[track_caller]
    fn watch_in_sync(&self, more: &[&str]) -> Background {
        let watcher = self.watch(more);
        watcher.until_it_says("in sync");
        watcher
    }

    /// Changes a job as `nomad job run` would, behind the reconciler's back.
    fn tamper(&self, job: &str, edit: impl FnOnce(&mut serde_json::Value)) {
        let mut spec = self.get(&format!("/v1/job/{job}"));
        edit(&mut spec);
        self.api("PUT", "/v1/jobs", &serde_json::json!({"Job": spec}));
    }

    fn stop_by_hand(&self, job: &str) {
        self.api("DELETE", &format!("/v1/job/{job}"), &serde_json::Value::Null);
        support::until("it has stopped", || self.running(job).is_empty().then_some(()));
    }
}
