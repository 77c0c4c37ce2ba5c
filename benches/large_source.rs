//! What one change costs in a source of thousands of jobs, on the embedded agent.
//!
//! Run it with `cargo bench --bench large_source`. Words after `--` pick the tables: `small`,
//! `typical` or `watcher`.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

use std::process::ExitCode;
use std::time::Duration;

use rustix::process::Signal;
use trueup::testing::figures::{
    DEBOUNCE_MILLIS, Figures, Report, cost, cpu_time, is_wanted, millis, poll_until,
};
use trueup::testing::{Background, Sandbox, binary, jobs, output_of};

const POLL_INTERVAL: Duration = Duration::from_millis(1);
const SETTLE_TIME: Duration = Duration::from_millis(500);

/// Makes the text of a job without allocations from its name and version.
type Shape = fn(&str, &str) -> String;
const SMALL: Shape = |name, version| jobs::service(name, version).group("count = 0").text();
const TYPICAL: Shape = |name, version| jobs::typical(name, version, 0);

fn write_job(sandbox: &Sandbox, shape: Shape, nth: usize, version: &str) {
    let name = format!("job-{nth}");
    sandbox.write(&format!("{name}.nomad.hcl"), &shape(&name, version));
}

/// A repository whose jobs have been applied.
fn applied(shape: Shape, count: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    (0..count).for_each(|nth| write_job(&sandbox, shape, nth, "1"));
    sandbox.git(&["init", "-b", "main"]);
    sandbox.git(&["config", "gc.auto", "0"]);
    sandbox.commit("Start");
    output_of(sandbox.program(binary()).arg("apply"));
    sandbox
}

fn until_idle(pids: &[i32]) {
    let used = || pids.iter().map(|pid| cpu_time(*pid)).sum::<Duration>();
    poll_until(Duration::ZERO, || {
        let before = used();
        std::thread::sleep(4 * SETTLE_TIME);
        used().saturating_sub(before) < SETTLE_TIME / 10
    });
}

fn commands(report: &mut Report, name: &str, shape: Shape) {
    let sandbox = applied(shape, 4_000);
    write_job(&sandbox, shape, 0, "2");
    until_idle(&[sandbox.agent_pid().unwrap()]);
    let [validate, again, plan, memory, status] = Figures::in_turns(|| {
        let [validate, plan, status] =
            ["validate", "plan", "status"].map(|it| cost(sandbox.program(binary()).arg(it)));
        [validate[0], validate[0], plan[0], plan[1], status[0]]
    });
    report.heading(&[
        &format!("With 4,000 applied {name}"),
        "`validate`",
        "The command",
        "Ratio",
        "At most",
    ]);
    report.compare("`plan` of one change (ms)", [validate, plan], 1.3);
    report.bound("Its peak memory (MiB)", &memory, 80.0);
    report.compare("`status` (ms)", [again, status], 1.0);
}

struct Watched {
    watcher: Background,
    sandbox: Sandbox,
}

impl Watched {
    fn new(count: usize) -> Self {
        let sandbox = applied(SMALL, count);
        let watcher = sandbox.spawn(&["reconcile", "--watch", "--ref", "main"]);
        watcher.until_it_says("in sync");
        Self { watcher, sandbox }
    }

    fn pids(&self) -> [i32; 2] {
        [self.watcher.pid(), self.sandbox.agent_pid().unwrap()]
    }

    /// The milliseconds from a commit of one change until the cluster has the job's new version, and
    /// until the watcher says that it is in sync.
    fn time_commit(&self) -> [f64; 2] {
        let Self { watcher, sandbox } = self;
        let version = sandbox.version("job-0");
        write_job(sandbox, SMALL, 0, &format!("1.{version}"));
        // The watcher is held, so that git's own work on a large tree is not counted.
        watcher.signal(Signal::STOP);
        sandbox.git(&["commit", "-m", "Change one job", "job-0.nomad.hcl"]);
        let in_sync = format!("in sync at {}", &sandbox.git(&["rev-parse", "HEAD"])[..8]);
        watcher.signal(Signal::CONT);
        let submitted = millis(|| poll_until(POLL_INTERVAL, || sandbox.version("job-0") > version));
        let rest = millis(|| poll_until(POLL_INTERVAL, || watcher.output().contains(&in_sync)));
        [submitted, submitted + rest].map(|it| it - DEBOUNCE_MILLIS)
    }
}

fn watcher(report: &mut Report) {
    let both = [100, 10_000].map(Watched::new);
    let pids = both.each_ref().map(Watched::pids).concat();
    let [submitted, large_submitted, ended, large_ended] = Figures::in_turns(|| {
        let [small, large] = both.each_ref().map(|it| {
            until_idle(&pids);
            it.time_commit()
        });
        [small[0], large[0], small[1], large[1]]
    });
    report.heading(&[
        "A watcher's pass for a commit of one change",
        "100 jobs",
        "10,000 jobs",
        "Ratio",
        "At most",
    ]);
    report.compare("Until the job has its new version (ms)", [submitted, large_submitted], 2.0);
    report.compare("Until it is in sync (ms)", [ended, large_ended], 2.0);
}

fn main() -> ExitCode {
    let mut report = Report::default();
    for (name, shape) in
        [("small jobs", SMALL), ("typical jobs", TYPICAL)].into_iter().filter(|it| is_wanted(it.0))
    {
        commands(&mut report, name, shape);
    }
    if is_wanted("watcher") {
        watcher(&mut report);
    }
    report.exit_code()
}
