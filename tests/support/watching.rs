//! Running a watcher, and causing the drift that it must heal.

use trueup::testing::{Background, Sandbox, until};

/// What the tests of the watcher and of drift do in a sandbox.
pub trait WatchSandbox {
    /// Starts a watcher that polls once an hour, so whatever it notices during a test came as an
    /// event.
    fn watch(&self, more: &[&str]) -> Background;

    fn watch_in_sync(&self, more: &[&str]) -> Background;

    /// Changes a job as `nomad job run` would, without the reconciler's knowledge.
    fn tamper(&self, job: &str, edit: impl FnOnce(&mut serde_json::Value));

    fn stop_by_hand(&self, job: &str);
}

impl WatchSandbox for Sandbox {
    fn watch(&self, more: &[&str]) -> Background {
        self.spawn(&[&["reconcile", "--watch", "--interval", "1h"], more].concat())
    }

    #[track_caller]
    fn watch_in_sync(&self, more: &[&str]) -> Background {
        let watcher = self.watch(more);
        watcher.until_it_says("in sync");
        watcher
    }

    fn tamper(&self, job: &str, edit: impl FnOnce(&mut serde_json::Value)) {
        let mut spec = self.get(&format!("/v1/job/{job}"));
        edit(&mut spec);
        self.api("PUT", "/v1/jobs", &serde_json::json!({"Job": spec}));
    }

    fn stop_by_hand(&self, job: &str) {
        self.api("DELETE", &format!("/v1/job/{job}"), &serde_json::Value::Null);
        until("it has stopped", || self.running(job).is_empty().then_some(()));
    }
}
