//! A soak of real periodic launches, to show that garbage neither slows starts nor piles up.
//!
//! `cargo bench --bench soak` makes 50,000 launches of 200 jobs that each launch every other second,
//! which takes 500 seconds. `TRUEUP_LAUNCHES` and `TRUEUP_JOBS` set other numbers.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use procfs::process::Process;
use trueup::testing::Sandbox;
use trueup::testing::figures::{Figures, Report, poll_until};

const MOST_GROWTH: f64 = 1.1;
const COLUMNS: [&str; 6] = [
    "Start, median (ms)",
    "Start, 99th percentile (ms)",
    "Agent (RSS, MiB)",
    "Data folder (MiB)",
    "Open files",
    "Mounts",
];
/// The 99th percentile is the end of the one slowest burst, so it is only shown.
const HAS_TARGET: [bool; 6] = [true, false, true, true, true, true];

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

/// Measures every one of `COLUMNS` but the first two.
fn sample(sandbox: &Sandbox, agent: &Process) -> [f64; 4] {
    let mounts = agent.mountinfo().unwrap().into_iter();
    [
        agent.status().unwrap().vmrss.unwrap() as f64 / 1024.0,
        bytes_below(&sandbox.data_dir) as f64 / f64::from(1 << 20),
        agent.fd_count().unwrap() as f64,
        mounts.filter(|it| it.mount_point.starts_with(&sandbox.data_dir)).count() as f64,
    ]
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

fn main() -> ExitCode {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let launches: usize = number("TRUEUP_LAUNCHES", 50_000);
    let (jobs, tenth) = (number("TRUEUP_JOBS", 200), launches.div_ceil(10));
    let sandbox = Sandbox::with_settings("gc_max_allocs = 50", "");
    let starts = sandbox.path("starts");
    (0..jobs).for_each(|it| sandbox.write(&format!("{it}.nomad.hcl"), &job(it, &starts)));
    sandbox.ok(&["apply", "--local"]);
    let (since, agent) = (now().as_secs_f64(), Process::new(sandbox.agent_pid().unwrap()).unwrap());

    let mut report = Report::default();
    report.heading(&[&["Tenth"], &COLUMNS[..]].concat());
    let mut rows = Vec::new();
    for index in 0..10 {
        let (mut samples, mut all) = (Vec::new(), Vec::new());
        poll_until(Duration::ZERO, || {
            // Launches come at whole seconds, so the sample is taken between two bursts.
            let wait = (1_800 - u64::from(now().subsec_millis())) % 1_000;
            std::thread::sleep(Duration::from_millis(wait));
            samples.push(sample(&sandbox, &agent));
            all = latencies(&starts, since);
            all.len() >= (index + 1) * tenth
        });
        let starts = Figures::new(all[index * tenth..][..tenth].to_vec());
        let mut row = vec![starts.median(), starts.percentile(99)];
        row.extend(
            (0..4)
                .map(|column| Figures::new(samples.iter().map(|it| it[column]).collect()).median()),
        );
        println!(
            "| {} |{}",
            index + 1,
            String::from_iter(row.iter().map(|it| format!(" {it:.1} |")))
        );
        rows.push(row);
    }

    report.heading(&["Median of", "The second tenth", "The last", "Ratio", "At most"]);
    for (column, title) in COLUMNS.iter().enumerate().filter(|it| HAS_TARGET[it.0]) {
        let (second, last) = (rows[1][column], rows[9][column]);
        let cells = format!("{second:.1} | {last:.1} | {:.2}", last.max(1.0) / second.max(1.0));
        report.row(title, &cells, MOST_GROWTH, last <= second * MOST_GROWTH);
    }
    report.exit_code()
}
