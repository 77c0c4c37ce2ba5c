//! The least that a piece of work could take, and the work that is held against it alone.

use std::process::Command;

use crate::figures::millis;
use crate::side::{OFTEN, Side, succeed, until};
use crate::support::{BINARY, Sandbox};
use crate::work::service;

/// How long a watcher lets a burst of changes be quiet.
const DEBOUNCE_MILLIS: f64 = 100.0;

/// Starts that many shells, and waits for them.
pub fn spawn(count: usize) -> f64 {
    millis(|| {
        let start = |_| Command::new("/bin/sh").args(["-c", "true"]).spawn().unwrap();
        let children: Vec<_> = (0..count).map(start).collect();
        children.into_iter().for_each(|mut child| assert!(child.wait().unwrap().success()));
    })
}

/// The task makes a file of its version's name.
fn commit_version(sandbox: &Sandbox, version: &str) {
    let script = format!(": > {}; exec sleep 600", sandbox.path(version).display());
    sandbox.put(service("watched", version, 1).script(&script));
    succeed(sandbox.program("git").args(["add", "-A"]));
    let identity = ["-c", "user.name=trueup", "-c", "user.email=bench@example.invalid"];
    succeed(sandbox.program("git").args(identity).args(["commit", "-m", version]));
}

fn first_version() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.commit("Start");
    commit_version(&sandbox, "one");
    sandbox.ok(&["apply", "--ref", "main"]);
    sandbox
}

/// Half the debounce is added, because the limit is twice `apply` and the debounce once.
pub fn applied(_: &Side) -> f64 {
    let sandbox = first_version();
    commit_version(&sandbox, "two");
    let apply = || succeed(sandbox.program(BINARY).args(["apply", "--ref", "main"]));
    millis(apply) + DEBOUNCE_MILLIS / 2.0
}

pub fn watched(_: &Side) -> f64 {
    let sandbox = first_version();
    let watcher = sandbox.spawn(&["reconcile", "--watch", "--ref", "main"]);
    watcher.until_it_says("in sync");
    commit_version(&sandbox, "two");
    millis(|| until(OFTEN, || sandbox.path("two").exists()))
}
