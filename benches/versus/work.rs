//! The work that each row measures. Each function leaves its side as it found it.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use trueup::testing::figures::{millis, poll_until};
use trueup::testing::jobs::JobFile;
use trueup::testing::{Nomad, Sandbox, binary, jobs, output_of, signal};

use crate::side::{SHORT_POLL_INTERVAL, Side};

pub const SETTLE_TIME: Duration = Duration::from_secs(3);
const IDLE_SPAN: Duration = Duration::from_secs(10);

pub fn new_name() -> String {
    format!("job-{}", fastrand::u32(..))
}

pub fn service(name: &str, version: &str, count: u32) -> JobFile {
    jobs::service(name, version)
        .update("health_check = \"task_states\"")
        .group(&format!("count = {count}"))
}

/// Measures `work` while a service with `count` allocations runs.
fn while_running(side: &Side, count: u32, work: impl FnOnce(&str) -> f64) -> f64 {
    let name = new_name();
    side.submit(&name, service(&name, "1", count));
    let figure = work(&name);
    side.remove(&name);
    figure
}

pub fn cold_start(side: &Side) -> f64 {
    let mut started = None;
    if side.nomad.is_some() {
        let write = json!({"Items": {"first": "write"}});
        return millis(|| {
            drop(started.insert(Nomad::server_only()).api("PUT", "/v1/var/first", &write))
        });
    }
    let sandbox = Sandbox::new();
    sandbox.put(service("first", "1", 1));
    millis(|| output_of(sandbox.program(binary()).arg("apply")))
}

pub fn apply(side: &Side, count: u32) -> f64 {
    let name = new_name();
    let took = millis(|| side.submit(&name, service(&name, "1", count)));
    assert_eq!(side.count(&name, &["Running"]), u64::from(count));
    side.remove(&name);
    took
}

pub fn roll(side: &Side) -> f64 {
    while_running(side, 10, |name| millis(|| side.submit(name, service(name, "2", 10))))
}

pub fn batch(side: &Side) -> f64 {
    let name = new_name();
    let took = millis(|| {
        side.submit(&name, jobs::batch(&name, "true").group("count = 500"));
        poll_until(Duration::from_millis(50), || {
            side.nomad.is_none() || side.count(&name, &["Complete"]) == 500
        });
    });
    side.remove(&name);
    took
}

/// Nomad parses and plans each file over HTTP, one request after another.
pub fn plan(side: &Side) -> f64 {
    let (sandbox, folder) = (&side.sandbox, new_name());
    let names: Vec<_> = (0..200).map(|number| format!("{folder}-{number}")).collect();
    let write = |version| {
        let texts: Vec<_> = names.iter().map(|name| service(name, version, 0).text()).collect();
        names
            .iter()
            .zip(&texts)
            .for_each(|(name, text)| sandbox.write(&format!("{folder}/{name}.nomad"), text));
        texts
    };
    write("1");
    sandbox.ok(&["apply", &folder]);
    let texts = write("2");
    // Timing starts only after both sides have finished with the 200 registrations or removals.
    std::thread::sleep(SETTLE_TIME);
    let took = if side.nomad.is_some() {
        let parse = |text| {
            side.api("PUT", "/v1/jobs/parse", &json!({"JobHCL": text, "Canonicalize": true}))
        };
        let plan = |(name, text)| {
            let request = json!({"Job": parse(text), "Diff": true});
            side.api("PUT", &format!("/v1/job/{name}/plan"), &request);
        };
        millis(|| names.iter().zip(&texts).for_each(plan))
    } else {
        millis(|| output_of(sandbox.program(binary()).args(["plan", &folder])))
    };
    sandbox.ok(&["destroy", "--yes", &folder]);
    side.api("PUT", "/v1/system/gc", &Value::Null);
    took
}

pub fn restart(side: &Side) -> f64 {
    let name = new_name();
    let file = side.sandbox.path(&name);
    let pid = || fs::read_to_string(&file).ok()?.trim().parse::<i32>().ok();
    let job =
        service(&name, "1", 1).script(&format!("echo $$ > {}; exec sleep 600", file.display()));
    side.submit(&name, job.task("restart {\nattempts = 5\ndelay = \"0s\"\n}"));
    poll_until(SHORT_POLL_INTERVAL, || pid().is_some());
    let first = pid().unwrap();
    let took = millis(|| {
        signal(first, rustix::process::Signal::KILL);
        poll_until(SHORT_POLL_INTERVAL, || pid().is_some_and(|now| now != first));
    });
    side.remove(&name);
    took
}

pub fn memory_per_task(side: &Side) -> f64 {
    std::thread::sleep(SETTLE_TIME);
    let before = side.memory_mib();
    while_running(side, 50, |_| {
        std::thread::sleep(SETTLE_TIME);
        (side.memory_mib() - before) / 50.0
    })
}

pub fn idle_cpu(side: &Side) -> f64 {
    while_running(side, 50, |_| {
        std::thread::sleep(SETTLE_TIME);
        let before = side.cpu_time();
        std::thread::sleep(IDLE_SPAN);
        100.0 * side.cpu_time().saturating_sub(before).div_duration_f64(IDLE_SPAN)
    })
}
