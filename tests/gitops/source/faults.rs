//! Remotes and caches that misbehave.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use trueup::testing::{Sandbox, is_alive, until};

use crate::support::git_server::{Behaviour, GitServer};
use crate::support::repository::GitSandbox;

#[test]
fn the_deadline_ends_a_fetch_that_is_stuck_and_the_next_one_works() {
    let (sandbox, host) = (Sandbox::with_jobs(&["a"]), GitServer::new());
    let url = host.serve("jobs", &sandbox.repo);
    for behaviour in [Behaviour::Silent, Behaviour::Trickling] {
        host.state().behaviour = behaviour;
        let result = sandbox.run(&["validate", &url, "--fetch-timeout", "1s"]);
        result.exits(7).says("did not finish within 1s");
    }
    until("every connection is closed", || {
        let state = host.state();
        (state.hang_ups == state.requests).then_some(())
    });
    host.state().behaviour = Behaviour::Normal;
    sandbox.ok(&["validate", &url]);
}

#[test]
fn a_stuck_credential_helper_ends_with_the_deadline_or_with_the_command() {
    let (sandbox, host) = (Sandbox::with_jobs(&["a"]), GitServer::new());
    let (url, pid_file) = (host.serve("jobs", &sandbox.repo), sandbox.path("helper.pid"));
    host.state().behaviour = Behaviour::RequiresLogin("ci:pass");
    let helper = format!("!f() {{ echo $$ > {}; exec sleep 100; }}; f", pid_file.display());
    sandbox.git(&["config", "--global", "credential.helper", &helper]);
    for (timeout, is_killed) in [("3s", false), ("1h", true)] {
        let command = sandbox.spawn(&["validate", &url, "--fetch-timeout", timeout]);
        let pid =
            until("the helper runs", || fs::read_to_string(&pid_file).ok()?.trim().parse().ok());
        if is_killed {
            command.signal(Signal::KILL);
        }
        command.finish().exits(if is_killed { 137 } else { 7 });
        until("the helper is gone", || (!is_alive(pid)).then_some(()));
        fs::remove_file(&pid_file).unwrap();
    }
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn a_damaged_cache_is_rebuilt() {
    let (sandbox, host) = (Sandbox::with_jobs(&["a", "b"]), GitServer::new());
    let url = host.serve("jobs", &sandbox.repo);
    sandbox.ok(&["validate", &url]);
    type Damage = fn(&Path, Vec<u8>);
    let damages: [(&str, Damage); 8] = [
        ("refs/heads/main", |path, _| fs::write(path, "").unwrap()),
        ("refs/heads/main", |path, _| fs::write(path, "1".repeat(40)).unwrap()),
        ("refs/fetched/head", |path, _| fs::write(path.with_extension("lock"), "").unwrap()),
        ("HEAD", |path, _| fs::remove_file(path).unwrap()),
        ("config", |path, _| fs::write(path, "[[[").unwrap()),
        (".idx", |path, bytes| fs::write(path, &bytes[..100]).unwrap()),
        (".pack", |path, bytes| fs::write(path, &bytes[..bytes.len() / 2]).unwrap()),
        // This damages the last object, a file, so the fault shows only when the jobs are read.
        (".pack", |path, mut bytes| {
            let at = bytes.len() - 30;
            bytes[at] ^= 0xff;
            fs::write(path, bytes).unwrap();
        }),
    ];
    for (ending, damage) in damages {
        let mut files = files_under(&sandbox.path(".cache/trueup/git")).into_iter();
        let file = files.find(|path| path.to_str().unwrap().ends_with(ending)).unwrap();
        fs::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        damage(&file, fs::read(&file).unwrap());
        sandbox.ok(&["validate", &url]).says("2 jobs are valid");
    }
}

#[test]
fn an_outage_or_a_deleted_branch_stops_nothing_and_a_force_push_needs_allow_older() {
    let (sandbox, host) = (Sandbox::with_jobs(&["a", "b"]), GitServer::new());
    let url = host.serve("jobs", &sandbox.repo);
    let reconcile = || sandbox.run(&["reconcile", "--local", &url, "--ref", "main"]);
    reconcile().exits(0);

    host.state().behaviour = Behaviour::Unavailable;
    reconcile().exits(7).says("503");
    host.state().behaviour = Behaviour::Normal;
    sandbox.git(&["branch", "-m", "old"]);
    reconcile().exits(3).says("no branch");
    sandbox.git(&["switch", "--orphan", "main"]);
    sandbox.commit("Start again with nothing");
    reconcile().exits(8).says("--allow-older");
    let forced = || sandbox.run(&["reconcile", "--local", &url, "--ref", "main", "--allow-older"]);
    forced().exits(8).says("--force-prune");
    assert!(sandbox.is_running("a") && sandbox.is_running("b"));

    // Neither the cache nor a shallow clone has the commit that was applied.
    sandbox.add_jobs(&["a", "c"]);
    sandbox.git(&["branch", "-D", "old"]);
    fs::remove_dir_all(sandbox.path(".cache")).unwrap();
    let from = format!("file://{}", sandbox.repo.display());
    sandbox.git(&["clone", "-q", "--depth", "1", &from, "../shallow"]);
    sandbox.git(&["-C", "../shallow", "remote", "set-url", "origin", &url]);
    assert_eq!(sandbox.changes(&["../shallow"]), ["create c", "remove b"]);
    reconcile().exits(8).says("--allow-older");
    forced().exits(0);
    assert!(sandbox.is_running("a") && sandbox.is_running("c"));
    assert_eq!(sandbox.get("/v1/job/b")["Stop"], true);
}
