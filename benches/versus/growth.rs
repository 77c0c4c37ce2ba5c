//! Measures how time and memory grow with ten times the work.

use std::process::{Command, Stdio};

use trueup::testing::figures::{Figures, Limit, MOST_GROWTH, Report, is_wanted, millis};
use trueup::testing::{Sandbox, binary, output_of};

use crate::side::Side;
use crate::work::{SETTLE_TIME, service};

/// Starts tasks on a new agent. Returns the time until all run, and the memory in use then.
fn run_tasks(count: u32) -> [f64; 2] {
    let side = Side::trueup();
    let took = millis(|| side.submit("many", service("many", "1", count)));
    std::thread::sleep(SETTLE_TIME);
    [took, side.memory_mib()]
}

fn write_jobs(sandbox: &Sandbox, count: usize, version: &str) {
    (0..count).for_each(|nth| sandbox.put(service(&format!("job-{nth}"), version, 0)));
}

fn applied(count: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    write_jobs(&sandbox, count, "1");
    output_of(sandbox.program(binary()).arg("apply"));
    sandbox
}

/// Runs a command, and returns its milliseconds and its peak memory in MiB.
#[expect(clippy::zombie_processes, reason = "wait4 reaps it")]
fn cost(command: &mut Command) -> [f64; 2] {
    // SAFETY: zeroes are a valid `rusage`.
    let (mut status, mut usage) = (-1, unsafe { std::mem::zeroed::<libc::rusage>() });
    let took = millis(|| {
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        // SAFETY: both pointers are to live values of the right types.
        unsafe { libc::wait4(child.id() as i32, &raw mut status, 0, &raw mut usage) };
    });
    assert_eq!(status, 0, "{command:?}");
    [took, usage.ru_maxrss as f64 / 1024.0]
}

fn time_and_memory(report: &mut Report, name: &str, mut trial: impl FnMut() -> [[f64; 2]; 2]) {
    let [few_time, few_memory, many_time, many_memory] =
        Figures::in_turns(|| trial().as_flattened().try_into().unwrap());
    report.compare(&format!("{name} (ms)"), [few_time, many_time], Limit::Target(MOST_GROWTH));
    report.compare(&format!("{name} (MiB)"), [few_memory, many_memory], Limit::Target(MOST_GROWTH));
}

pub fn measure(report: &mut Report) {
    report.heading(&["Work", "Once", "Ten times", "Ratio", "At most"]);
    let name = "Start 100 and 1,000 tasks";
    if is_wanted(name) {
        time_and_memory(report, name, || [100, 1_000].map(run_tasks));
    }
    let [unchanged, changed] =
        ["Unchanged pass over 1,000 and 10,000 jobs", "Plan 1,000 and 10,000 changed jobs"];
    if is_wanted(unchanged) || is_wanted(changed) {
        let sizes = [1_000, 10_000].map(|count| (count, applied(count)));
        let run = |command| sizes.each_ref().map(|(_, it)| cost(it.program(binary()).arg(command)));
        time_and_memory(report, unchanged, || run("reconcile"));
        sizes.iter().for_each(|(count, sandbox)| write_jobs(sandbox, *count, "2"));
        time_and_memory(report, changed, || run("plan"));
    }
}
