//! Podman serves Docker's API, but Nomad's `podman` driver spells some settings differently. This
//! translates them to the `docker` driver's.

use serde_json::{Map, Value, json};

use crate::agent::node::driver::config::ConfigReader;
use crate::agent::node::driver::failure::StartResult;
use crate::model::bytes_in;

/// Without root, Podman fails on CPU shares unless systemd has delegated that controller to the user.
pub fn can_share_cpu() -> bool {
    let uid = rustix::process::geteuid().as_raw();
    let delegated =
        format!("/sys/fs/cgroup/user.slice/user-{uid}.slice/user@{uid}.service/cgroup.controllers");
    uid == 0
        || std::fs::read_to_string(delegated)
            .ok()
            .is_none_or(|it| it.split_whitespace().any(|it| it == "cpu"))
}

pub fn to_docker_settings(settings: &mut Map<String, Value>) -> StartResult<()> {
    for (podman, docker) in [("working_dir", "work_dir"), ("userns", "userns_mode")] {
        if let Some(value) = settings.remove(podman) {
            settings.insert(docker.into(), value);
        }
    }
    if let Some(entrypoint @ Value::String(_)) = settings.get_mut("entrypoint") {
        *entrypoint = json!([entrypoint]);
    }
    let own = ["tmpfs", "devices", "shm_size", "memory_swap"]
        .iter()
        .filter_map(|key| settings.remove_entry(*key));
    let mut own = ConfigReader::new(own.collect());
    let tmpfs = own.list("tmpfs")?.into_iter().map(|path| json!({"type": "tmpfs", "target": path}));
    settings.insert("mounts".into(), tmpfs.collect());
    let device = |text: String| {
        let keys = ["host_path", "container_path", "cgroup_permissions"];
        keys.into_iter().zip(text.splitn(3, ':')).collect::<Value>()
    };
    settings.insert("devices".into(), own.list("devices")?.into_iter().map(device).collect());
    for key in ["shm_size", "memory_swap"] {
        if let Some(size) = own.text(key)? {
            let unlimited = (key == "memory_swap" && size == "-1").then_some(json!(-1));
            let bytes = unlimited.or(bytes_in(&size).map(Value::from));
            settings.insert(
                key.into(),
                bytes.ok_or_else(|| own.invalid(key, "a size such as \"64m\""))?,
            );
        }
    }
    Ok(())
}
