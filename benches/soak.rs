//! A soak of real periodic launches, to show that garbage neither slows starts nor piles up.
//!
//! `cargo bench --bench soak`. `TRUEUP_LAUNCHES` sets their number, 5,000 by default. There is a
//! job for every 50, and each launches every other second, so any number takes about 100 seconds.
//! `TRUEUP_JOBS` sets the number of jobs instead.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use procfs::process::Process;
use trueup::testing::{Sandbox, until};

const MOST_GROWTH: f64 = 1.5;
const COLUMNS: [&str; 5] = ["start (ms)", "agent (MiB)", "data (MiB)", "open files", "mounts"];
/// The caches and the kept allocations have filled by the end of this tenth.
const WARM_TENTH: usize = 2;

fn job(number: usize, starts: &Path) -> String {
    let (second, starts) = (number % 2, starts.display());
    format!(
        r#"job "often-{number}" {{
  type = "batch"
  periodic {{ crons = ["{second}-59/2 * * * * * *"] }}
  group "g" {{
    shutdown_delay = "30s"
    ephemeral_disk {{ size = 110 }}
    task "t" {{
      driver         = "raw_exec"
      shutdown_delay = "30s"
      config {{
        command = "/bin/sh"
        args    = ["-c", "exec date \"+$NOMAD_JOB_ID %s.%N\" >>{starts}"]
      }}
    }}
  }}
}}"#
    )
}

/// For each launch that was due after `since`, the milliseconds until its process ran.
fn latencies(starts: &Path, since: f64) -> Vec<f64> {
    let latency = |line: &str| {
        let (due, ran) = line.strip_suffix('\n')?.rsplit_once("periodic-")?.1.split_once(' ')?;
        let (due, ran) = (due.parse::<f64>().ok()?, ran.parse::<f64>().ok()?);
        (due > since).then_some((ran - due) * 1000.0)
    };
    let text = fs::read_to_string(starts).unwrap_or_default();
    text.split_inclusive('\n').filter_map(latency).collect()
}

fn bytes_below(path: &Path) -> u64 {
    let Ok(metadata) = path.symlink_metadata() else { return 0 };
    let entries =
        metadata.is_dir().then(|| fs::read_dir(path).ok()).flatten().into_iter().flatten();
    metadata.blocks() * 512 + entries.flatten().map(|it| bytes_below(&it.path())).sum::<u64>()
}

/// Measures every one of `COLUMNS` but the first.
fn sample(sandbox: &Sandbox, agent: &Process) -> [f64; 4] {
    let mounts = agent.mountinfo().unwrap().into_iter();
    [
        agent.status().unwrap().vmrss.unwrap() as f64 / 1024.0,
        bytes_below(&sandbox.data_dir) as f64 / f64::from(1 << 20),
        agent.fd_count().unwrap() as f64,
        mounts.filter(|it| it.mount_point.starts_with(&sandbox.data_dir)).count() as f64,
    ]
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

fn main() -> ExitCode {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let launches: usize = number("TRUEUP_LAUNCHES", 5000);
    let (jobs, tenth) = (number("TRUEUP_JOBS", launches.div_ceil(50)), launches.div_ceil(10));
    let sandbox = Sandbox::with_settings("gc_max_allocs = 50", "");
    let starts = sandbox.path("starts");
    (0..jobs).for_each(|it| sandbox.write(&format!("{it}.nomad.hcl"), &job(it, &starts)));
    sandbox.ok(&["apply", "--local"]);
    let (since, agent) = (now().as_secs_f64(), Process::new(sandbox.agent_pid().unwrap()).unwrap());

    println!("{launches} launches of {jobs} periodic jobs; medians of each tenth");
    println!("tenth{}", COLUMNS.map(|title| format!("{title:>13}")).concat());
    let mut rows = Vec::new();
    for index in 0..10 {
        let mut samples = Vec::new();
        let all = until("another tenth has started", || {
            // Launches come at whole seconds, so the sample is taken between two bursts.
            let wait = (1_800 - u64::from(now().subsec_millis())) % 1_000;
            std::thread::sleep(Duration::from_millis(wait));
            samples.push(sample(&sandbox, &agent));
            Some(latencies(&starts, since)).filter(|all| all.len() >= (index + 1) * tenth)
        });
        let mut row = vec![median(all[index * tenth..][..tenth].iter().copied())];
        row.extend((0..4).map(|column| median(samples.iter().map(|it| it[column]))));
        println!(
            "{:>5}{}",
            index + 1,
            row.iter().map(|it| format!("{it:>13.1}")).collect::<String>()
        );
        rows.push(row);
    }

    let mut holds = true;
    for (column, title) in COLUMNS.iter().enumerate() {
        let base = if column == 0 { 0 } else { WARM_TENTH };
        let growth = rows[9][column].max(1.0) / rows[base][column].max(1.0);
        println!("{title}: the last tenth is {growth:.2} times tenth {}", base + 1);
        holds &= growth <= MOST_GROWTH;
    }
    println!("{} {MOST_GROWTH} times", if holds { "all within" } else { "NOT all within" });
    if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
