//! Measures how time and memory grow with ten times the work.

use trueup::testing::figures::{Figures, MOST_GROWTH, Report, cost, is_wanted, millis};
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

fn time_and_memory(report: &mut Report, name: &str, mut trial: impl FnMut() -> [[f64; 2]; 2]) {
    let [few_time, few_memory, many_time, many_memory] =
        Figures::in_turns(|| trial().as_flattened().try_into().unwrap());
    report.compare(&format!("{name} (ms)"), [few_time, many_time], MOST_GROWTH);
    report.compare(&format!("{name} (MiB)"), [few_memory, many_memory], MOST_GROWTH);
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
