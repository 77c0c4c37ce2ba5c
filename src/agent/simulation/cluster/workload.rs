//! The jobs of a history. `tasks` gives `DOES` its meaning.

use serde_json::json;

use crate::agent::simulation::jobs::{JobBuilder, SECOND};

/// A service with a sticky disk, which is edited but never removed.
pub const DB: &str = "db";
/// A service that is edited, scaled and removed.
pub const WEB: &str = "web";
/// The two names of a service that writes to a volume for one writer.
pub const STORES: [&str; 2] = ["store-a", "store-b"];
/// A system job that nobody touches.
pub const STEADY: &str = "steady";
pub const PERIODIC: &str = "periodic";
pub const PERIOD_SECONDS: u64 = 10;

fn job(name: &str, kind: &str, version: u64, does: &str) -> JobBuilder {
    let mode = if kind == "system" { "delay" } else { "fail" };
    let restart = json!({"Attempts": 1, "Delay": SECOND, "Interval": 5 * SECOND, "Mode": mode});
    JobBuilder::new(name, kind)
        .task("Config", json!({"command": "simulated"}))
        .task("Env", json!({"VERSION": version.to_string(), "DOES": does}))
        .task("KillTimeout", 3 * SECOND)
        .group("RestartPolicy", restart)
}

fn service(name: &str, version: u64, does: &str, count: u32) -> JobBuilder {
    let update = json!({
        "MaxParallel": 2,
        "MinHealthyTime": SECOND,
        "HealthyDeadline": 10 * SECOND,
        "ProgressDeadline": 20 * SECOND,
        "AutoRevert": name == DB,
    });
    let reschedule = json!({"Delay": 5 * SECOND, "DelayFunction": "constant", "Unlimited": true});
    let migrate = json!({"MinHealthyTime": SECOND, "HealthyDeadline": 10 * SECOND});
    let job = job(name, "service", version, does).count(count).group("Migrate", migrate);
    job.group("Update", update).group("ReschedulePolicy", reschedule)
}

/// It has an image, so each replacement prefetches.
fn container(job: JobBuilder) -> JobBuilder {
    job.task("Driver", "docker").task("Config", json!({"image": "simulated"}))
}

pub fn db(version: u64, does: &str) -> JobBuilder {
    container(service(DB, version, does, 1)).group("EphemeralDisk", json!({"Sticky": true}))
}

pub fn web(version: u64, count: u32) -> JobBuilder {
    container(service(WEB, version, "serve", count))
}

pub fn volume() -> serde_json::Value {
    json!({"Volume": {"Name": "data", "PluginID": "mkdir"}})
}

pub fn store(name: &str, version: u64) -> JobBuilder {
    container(service(name, version, "serve", 1))
        .group("Volumes", json!({"v": {"Name": "v", "Type": "host", "Source": "data"}}))
        .task("VolumeMounts", json!([{"Volume": "v", "Destination": "/data"}]))
}

pub fn steady() -> JobBuilder {
    job(STEADY, "system", 0, "serve")
}

pub fn batch(version: u64) -> JobBuilder {
    job(&format!("batch-{version}"), "batch", version, "finish")
}

pub fn periodic() -> JobBuilder {
    let periodic = json!({"Spec": format!("*/{PERIOD_SECONDS} * * * * * *")});
    job(PERIODIC, "batch", 0, "finish").job("Periodic", periodic)
}

/// An edit of `web` with one number that makes no sense. The agent may refuse it or run it.
pub fn absurd(version: u64) -> JobBuilder {
    let number = fastrand::choice([-1, i64::MIN, 4_000_000_000, i64::MAX]).unwrap();
    let web = web(version, 1);
    match fastrand::u8(..7) {
        0 => web.group("Count", number),
        1 => web.group("Update", json!({"Canary": number})),
        2 => web.group("Update", json!({"MaxParallel": number, "ProgressDeadline": number})),
        3 => web.group("RestartPolicy", json!({"Attempts": number, "Delay": number})),
        4 => web.group("EphemeralDisk", json!({"SizeMB": number})),
        5 => web.task("Resources", json!({"CPU": number, "MemoryMB": number})),
        _ => web.task("LogConfig", json!({"MaxFiles": number, "MaxFileSizeMB": number})),
    }
}
