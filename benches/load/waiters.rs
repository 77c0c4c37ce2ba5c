//! What one write costs while thousands of blocking queries and templates wait for other things.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};
use trueup::testing::figures::{Figures, Report, millis};
use trueup::testing::{Sandbox, binary, jobs, output_of};

use crate::{SMALL_DISK, SMALL_TASK, ask};

const WAITERS: usize = 2_000;
/// The machine's speed changes within a second, so the two agents take short turns.
const TURNS: usize = 20;
const WRITES_IN_A_TURN: usize = 50;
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

/// The median milliseconds of a write, for each agent.
fn time_writes(agents: &[Sandbox; 2], path: &str, body: impl Fn(usize) -> Value) -> [f64; 2] {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..TURNS {
        for (agent, times) in agents.iter().zip(&mut times) {
            for _ in 0..WRITES_IN_A_TURN {
                times.push(millis(|| agent.api("PUT", path, &body(times.len()))));
            }
        }
    }
    times.map(|it| Figures::new(it).median())
}

pub fn measure(report: &mut Report) {
    let agents = [0, WAITERS].map(agent_with);
    let queries = blocking_queries(&agents[1]);
    let [variable, variable_beside, job, job_beside] = Figures::in_turns(|| {
        let variable = |nth: usize| json!({"Items": {"value": nth.to_string()}});
        let variables = time_writes(&agents, "/v1/var/written", variable);
        let job = agents[0].get("/v1/job/written");
        let jobs = time_writes(&agents, "/v1/jobs", |_| json!({"Job": job, "Force": true}));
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
