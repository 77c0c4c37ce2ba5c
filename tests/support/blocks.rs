//! Pieces of job files.

pub const NO_RESTARTS: &str = "restart { attempts = 0 }";
pub const QUICK_RESTARTS: &str =
    "restart {\n attempts = 1000\n delay = \"100ms\"\n interval = \"1h\"\n}";
pub const NO_RESCHEDULE: &str = "reschedule {\n attempts = 0\n unlimited = false\n}";
/// A container starts much sooner without one.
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
