//! What one write costs while thousands of blocking queries and templates wait for other things.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};
use trueup::testing::figures::{Figures, Report, millis};
use trueup::testing::{Sandbox, binary, jobs, output_of};

use crate::{SMALL_DISK, SMALL_TASK, ask};

const WAITERS: usize = 2_000;
const WRITES: usize = 1_000;
const TEMPLATE: &str = r#"template {
  destination = "local/file"
  change_mode = "noop"
  data        = <<-EOT
    {{ with nomadVar "nomad/jobs" }}{{ .value }}{{ end }}
    {{ range nomadService "db" }}{{ .Port }}{{ end }}
  EOT
}"#;

fn agent_with(templates: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.start_agent();
    sandbox.api("PUT", "/v1/var/nomad/jobs", &json!({"Items": {"value": "1"}}));
    sandbox.put(jobs::service("quiet", "1").group("count = 0"));
    sandbox.put(jobs::service("written", "1").group("count = 0"));
    let readers = jobs::service("readers", "1").group(&format!("count = {templates}"));
    sandbox.put(readers.group(SMALL_DISK).task(SMALL_TASK).task(TEMPLATE));
    output_of(sandbox.program(binary()).arg("apply"));
    sandbox
}

fn blocking_queries(sandbox: &Sandbox) -> Vec<UnixStream> {
    let routes = ["job/quiet", "job/quiet/allocations", "var/nomad/jobs", "service/db", "nodes"];
    let index =
        sandbox.api("PUT", "/v1/var/written", &json!({"Items": {"value": "0"}}))["ModifyIndex"]
            .clone();
    let paths =
        routes.iter().cycle().take(WAITERS).map(|it| format!("/v1/{it}?index={index}&wait=10m"));
    paths.map(|path| ask(sandbox, &path)).collect()
}

/// The median milliseconds of a write.
fn time_writes(sandbox: &Sandbox, path: &str, body: impl Fn(usize) -> Value) -> f64 {
    Figures::new((0..WRITES).map(|nth| millis(|| sandbox.api("PUT", path, &body(nth)))).collect())
        .median()
}

pub fn measure(report: &mut Report) {
    let agents = [0, WAITERS].map(agent_with);
    let queries = blocking_queries(&agents[1]);
    let [variable, variable_beside, job, job_beside] = Figures::in_turns(|| {
        let variables = agents.each_ref().map(|it| {
            time_writes(it, "/v1/var/written", |nth| json!({"Items": {"value": nth.to_string()}}))
        });
        let jobs = agents.each_ref().map(|it| {
            let job = it.get("/v1/job/written");
            time_writes(it, "/v1/jobs", |_| json!({"Job": job, "Force": true}))
        });
        [variables[0], variables[1], jobs[0], jobs[1]]
    });
    for mut query in queries {
        query.set_nonblocking(true).unwrap();
        assert_eq!(query.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
    report.heading(&[
        "One write (ms)",
        "Alone",
        "With 2,000 blocking queries and 2,000 templates",
        "Ratio",
        "At most",
    ]);
    report.compare("A variable", [variable, variable_beside], 1.2);
    report.compare("A job", [job, job_beside], 1.2);
}
