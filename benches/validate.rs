//! How `validate` scales with the number of files, and how it compares with `nomad job validate`.
//!
//! `cargo bench --bench validate [-- FILES]`. It needs `nomad` on `PATH` for the comparison, and
//! no agent: Nomad then checks each file by itself.

#![allow(clippy::unwrap_used, clippy::print_stdout)]

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Instant;

use trueup::testing::figures::MOST_GROWTH;
use trueup::testing::{PortRange, binary, jobs};

const ROUNDS: usize = 5;
/// Nomad takes equally long for every file, so only this many are timed.
const NOMAD_SAMPLE: usize = 50;
const LEAST_SPEED_UP: f64 = 50.0;

fn file_of(index: usize) -> String {
    format!("team-{}/app-{index}.nomad.hcl", index / 100)
}

fn write_jobs(folder: &Path, count: usize) {
    for index in 0..count {
        let path = folder.join(file_of(index));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, jobs::typical(&format!("app-{index}"), "1.4", 2)).unwrap();
    }
}

/// Times a command that must print `says`. Returns `None` if the program is not installed.
fn seconds(command: &mut Command, says: &str) -> Option<f64> {
    let start = Instant::now();
    let output = command.output().ok()?;
    let seconds = start.elapsed().as_secs_f64();
    assert!(String::from_utf8_lossy(&output.stdout).contains(says), "{output:?}");
    Some(seconds)
}

fn main() -> ExitCode {
    let count = std::env::args().find_map(|it| it.parse().ok()).unwrap_or(1_000);
    let root = tempfile::tempdir().unwrap();
    let sources = [count, 10 * count].map(|count| (count, root.path().join(count.to_string())));
    sources.iter().for_each(|(count, folder)| write_jobs(folder, *count));
    // The sizes take turns, so that a busy moment does not slow only one of them.
    let rounds = [(); ROUNDS].map(|()| {
        sources.each_ref().map(|(count, folder)| {
            let mut trueup = Command::new(binary());
            seconds(trueup.arg("validate").arg(folder), &format!("{count} jobs are valid")).unwrap()
        })
    });
    let [few, many] = [0, 1].map(|size| {
        let mut times = rounds.map(|round| round[size]);
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    let growth = many / few;
    println!("{count} files: {few:.3} s, the median of {ROUNDS} runs");
    println!(
        "{} files: {many:.3} s, {growth:.1} times as long (at most {MOST_GROWTH})",
        10 * count
    );

    // Nothing listens on this port, so Nomad cannot reach a cluster of the user's.
    let unused_ports = PortRange::reserve();
    let closed = format!("127.0.0.1:{}", unused_ports.first());
    let sample = NOMAD_SAMPLE.min(count);
    let by_nomad = (0..sample).map(|index| {
        let mut nomad = Command::new("nomad");
        nomad.args(["job", "validate", &format!("-address=http://{closed}"), &file_of(index)]);
        seconds(nomad.current_dir(&sources[0].1).env("CHECKPOINT_DISABLE", "1"), "successful")
    });
    let speed_up = by_nomad.sum::<Option<f64>>().map(|total| {
        let each = total / sample as f64;
        let speed_up = each * count as f64 / few;
        println!("nomad job validate: {each:.3} s a file, over {sample} files");
        println!(
            "{speed_up:.0} times as fast as that for {count} files (at least {LEAST_SPEED_UP})"
        );
        speed_up
    });
    if speed_up.is_none() {
        println!("nomad is not installed, so the comparison with it has failed");
    }
    ExitCode::from(u8::from(growth > MOST_GROWTH || speed_up.is_none_or(|it| it < LEAST_SPEED_UP)))
}
