//! Compares `trueup plan` of 200 changed jobs on a real Nomad with one `nomad job plan` for each.
//!
//! It needs `nomad` on PATH. `TRUEUP_BENCH_JOBS` sets another number of jobs.

#![allow(clippy::unwrap_used, clippy::print_stdout)]

use std::process::{Command, Output};
use std::time::{Duration, Instant};

use trueup::testing::{Nomad, binary, nomad_command, until};

const ROUNDS: usize = 3;
const WANTED_RATIO: f64 = 20.0;

fn job(nth: usize, tag: &str) -> String {
    format!(
        r#"job "service-{nth}" {{
  group "web" {{
    count = 2

    network {{
      port "http" {{
        to = 8080
      }}
    }}

    service {{
      name     = "service-{nth}"
      provider = "nomad"
      port     = "http"

      check {{
        type     = "http"
        path     = "/health"
        interval = "10s"
        timeout  = "2s"
      }}
    }}

    task "web" {{
      driver = "docker"

      config {{
        image = "registry.invalid/service-{nth}:{tag}"
        ports = ["http"]
      }}

      env {{
        LOG_LEVEL = "info"
      }}
    }}
  }}
}}
"#
    )
}

fn timed(command: &mut Command) -> (Duration, Output) {
    let started = Instant::now();
    let output = command.output().unwrap();
    (started.elapsed(), output)
}

fn main() {
    let jobs = std::env::var("TRUEUP_BENCH_JOBS").map_or(200, |count| count.parse().unwrap());
    // This Nomad has no client, so no task runs during the measurement.
    let nomad = Nomad::server_only();
    let sandbox = nomad.sandbox();
    let write =
        |tag| (0..jobs).for_each(|nth| sandbox.write(&format!("{nth}.nomad.hcl"), &job(nth, tag)));
    write("1");
    sandbox.ok(&["apply", "--detach"]);
    until("Nomad has looked at every job", || {
        nomad.get("/v1/evaluations?status=pending").as_array().unwrap().is_empty().then_some(())
    });
    write("2");

    let ours = || {
        let (took, output) = timed(sandbox.program(binary()).arg("plan"));
        assert_eq!(
            String::from_utf8_lossy(&output.stdout).matches(":1\" -> ").count(),
            jobs,
            "{output:?}"
        );
        took
    };
    let theirs = |nth| {
        let mut command = nomad_command(&sandbox.repo);
        let (took, output) =
            timed(command.envs(nomad.env()).args(["job", "plan", &format!("{nth}.nomad.hcl")]));
        assert!(String::from_utf8_lossy(&output.stdout).contains(":1\" => "), "{output:?}");
        took
    };
    let rounds: [(Duration, Duration); ROUNDS] =
        std::array::from_fn(|_| (ours(), (0..jobs).map(theirs).sum()));
    let median = |mut times: [Duration; ROUNDS]| {
        times.sort();
        times[ROUNDS / 2]
    };
    let (ours, theirs) = (median(rounds.map(|it| it.0)), median(rounds.map(|it| it.1)));
    let ratio = theirs.div_duration_f64(ours);
    println!("{jobs} changed jobs, the median of {ROUNDS} rounds");
    println!("trueup plan            {ours:>10.2?}");
    println!("nomad job plan, each   {theirs:>10.2?}");
    println!("ratio                  {ratio:>10.1} (wanted: at least {WANTED_RATIO})");
    assert!(cfg!(debug_assertions) || ratio >= WANTED_RATIO);
}
