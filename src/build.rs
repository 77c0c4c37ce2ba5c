//! The build script: it gives `--version` the commit, and says if the agent is left out.

use std::path::Path;
use std::process::Command;

fn git(args: &[&str]) -> Option<String> {
    let ran = Command::new("git").args(args).output().ok().filter(|ran| ran.status.success())?;
    Some(String::from_utf8(ran.stdout).ok()?.trim().to_owned())
}

/// `cargo package` leaves it in a file.
fn commit_of_package() -> Option<String> {
    let facts = std::fs::read_to_string(".cargo_vcs_info.json").ok()?;
    Some(facts.split_once("\"sha1\"")?.1.split('"').nth(1)?.to_owned())
}

/// Only for a release build, or every commit would have the whole crate compiled again.
fn commit_of_checkout() -> Option<String> {
    if std::env::var("PROFILE").ok()? != "release" || !Path::new(".git").exists() {
        return None;
    }
    for changes_with_head in ["HEAD", "logs/HEAD"] {
        let path = git(&["rev-parse", "--git-path", changes_with_head])?;
        if Path::new(&path).exists() {
            println!("cargo::rerun-if-changed={path}");
        }
    }
    git(&["rev-parse", "HEAD"])
}

fn main() {
    println!("cargo::rerun-if-env-changed=TRUEUP_COMMIT");
    let given = std::env::var("TRUEUP_COMMIT").ok().filter(|commit| !commit.is_empty());
    let commit = given.or_else(commit_of_package).or_else(commit_of_checkout);
    let commit = commit.map(|commit| format!(" ({commit:.12})")).unwrap_or_default();
    let has_agent = std::env::var_os("CARGO_FEATURE_AGENT").is_some();
    let build = if has_agent { "" } else { " without the agent" };
    println!("cargo::rustc-env=TRUEUP_VERSION={}{commit}{build}", env!("CARGO_PKG_VERSION"));
}
