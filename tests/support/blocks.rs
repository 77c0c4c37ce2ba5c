//! Blocks from which the tests of a node put job files together.

pub const NO_RESTARTS: &str = "restart { attempts = 0 }";
pub const QUICK_RESTARTS: &str =
    "restart {\n attempts = 1000\n delay = \"100ms\"\n interval = \"1h\"\n}";
pub const NO_RESCHEDULE: &str = "reschedule {\n attempts = 0\n unlimited = false\n}";
/// A container starts much sooner without a network.
pub const NO_NETWORK: &str = "network_mode = \"none\"";
pub const HTTP_PORT: &str = "network {\n port \"http\" {}\n}";

/// A `raw_exec` task that runs a shell script.
pub fn shell(name: &str, script: &str, more: &str) -> String {
    task(name, "raw_exec", &script_config(script), more)
}

pub fn script_config(script: &str) -> String {
    format!("command = \"/bin/sh\"\n args = [\"-c\", {script:?}]")
}

/// A container that runs a shell script, and ends at once when it is stopped.
pub fn container(name: &str, image: &str, script: &str, config: &str, more: &str) -> String {
    let config = format!("image = {image:?}\n{}\n{config}", script_config(script));
    task(name, "docker", &config, &format!("kill_signal = \"SIGKILL\"\n{more}"))
}

pub fn task(name: &str, driver: &str, config: &str, more: &str) -> String {
    format!("task {name:?} {{\n driver = {driver:?}\n config {{\n{config}\n}}\n{more}\n}}")
}

/// A `service` block at the port `http`, with one check named `ready`.
pub fn checked_service(provider: &str, check: &str) -> String {
    let timing = "interval = \"1s\"\n timeout = \"1s\"";
    format!(
        "service {{\n name = \"shop\"\n provider = {provider:?}\n port = \"http\"\n check {{\n name = \"ready\"\n{timing}\n{check}\n}}\n}}"
    )
}

/// A `host_volume` block for the agent's settings.
pub fn host_volume(name: &str, path: &std::path::Path) -> String {
    format!("host_volume {name:?} {{ path = {path:?} }}\n")
}

/// A `volume` block for a group.
pub fn claim(name: &str) -> String {
    format!("volume {name:?} {{\n type = \"host\"\n source = {name:?}\n}}")
}

/// A `volume_mount` block for a task.
pub fn mount(name: &str, at: &str, read_only: bool) -> String {
    format!(
        "volume_mount {{\n volume = {name:?}\n destination = {at:?}\n read_only = {read_only}\n}}\n"
    )
}

/// A Consul service at port 5432 of an address that nobody connects to.
pub fn service_at(name: &str, address: &str, more: &str) -> String {
    format!("service {{\n name = {name:?}\n address = {address:?}\n port = \"5432\"\n{more}\n}}\n")
}
