//! Where an engine is, if the agent's settings do not say.

use std::path::{Path, PathBuf};

use super::settings::EngineKind;
use crate::host::{Durability, read_text, write_atomically};

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|it| !it.is_empty())
}

/// The one that the engine's own CLI would use. But `docker context use` must not take an agent away from
/// the containers that it has, so while it has allocations it stays with their engine.
pub fn find(kind: EngineKind, data_dir: &Path) -> String {
    if kind == EngineKind::Podman {
        let usual = || match rustix::process::geteuid().is_root() {
            true => "unix:///run/podman/podman.sock".to_owned(),
            false => format!("unix://{}/podman/podman.sock", runtime_folder().display()),
        };
        return variable("CONTAINER_HOST")
            .filter(|it| !it.starts_with("ssh:"))
            .unwrap_or_else(usual);
    }
    const USUAL: &str = "unix:///var/run/docker.sock";
    let is_named = variable("DOCKER_HOST").or(variable("DOCKER_CONTEXT")).is_some();
    let has_allocations = data_dir.join("alloc").read_dir().is_ok_and(|mut it| it.next().is_some());
    let in_use = read_text(record(data_dir)).unwrap_or(USUAL.into());
    if !is_named
        && has_allocations
        && in_use.strip_prefix("unix://").is_some_and(|it| Path::new(it).exists())
    {
        return in_use;
    }
    // A context for another machine is for the user's own commands. A task's folders are not there.
    let chosen = bollard::context::resolve_host(USUAL).ok();
    chosen.filter(|it| is_named || it.starts_with("unix://")).unwrap_or(USUAL.into())
}

/// Notes the engine that gets a container.
pub fn remember(kind: EngineKind, data_dir: &Path, endpoint: &str) -> std::io::Result<()> {
    if kind == EngineKind::Podman || read_text(record(data_dir)).is_ok_and(|it| it == endpoint) {
        return Ok(());
    }
    write_atomically(&record(data_dir), endpoint.as_bytes(), Durability::PowerCut)
}

fn record(data_dir: &Path) -> PathBuf {
    data_dir.join("node/docker-endpoint")
}

pub fn runtime_folder() -> PathBuf {
    let usual = || format!("/run/user/{}", rustix::process::geteuid().as_raw());
    variable("XDG_RUNTIME_DIR").unwrap_or_else(usual).into()
}
