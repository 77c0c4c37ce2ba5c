//! Gives three servers far more work than the machine can do at once, and watches what suffers.

use std::fs;
use std::time::Duration;

use procfs::process::Process;
use trueup::testing::figures::{Report, millis, poll_until};
use trueup::testing::{Cluster, Machine, jobs};

use crate::{SMALL_DISK, SMALL_TASK, ask};

const JOBS: usize = 10;
const COUNT: usize = 1_000;
const LISTING_CLIENTS: usize = 32;
const UNREAD_STREAMS: usize = 200;
const GRACE_SECONDS: u64 = 10;

fn folders_of(machine: &Machine) -> usize {
    fs::read_dir(machine.data_dir.join("alloc")).unwrap().count()
}

/// The folders that wait for the sweeper, once every allocation has started.
fn backlog(machine: &Machine) -> usize {
    let folders = folders_of(machine);
    let node = machine.node(&machine.name)["ID"].as_str().unwrap().to_owned();
    let own = machine.get(&format!("/v1/node/{node}/allocations")).as_array().unwrap().len();
    folders.saturating_sub(own)
}

pub fn measure(report: &mut Report) {
    let mut cluster = Cluster::empty();
    cluster.grace_seconds = GRACE_SECONDS;
    let cluster = cluster.started(3, 0);
    let leader = &cluster[cluster.leader(0)];
    let term = || leader.get("/v1/trueup/cluster")["Term"].as_f64().unwrap();
    let (first_term, agent) = (term(), Process::new(leader.agent().pid()).unwrap());
    for nth in 0..JOBS {
        let job = jobs::batch(&format!("burst-{nth}"), "true").group(&format!("count = {COUNT}"));
        leader.put(job.group(SMALL_DISK).task(SMALL_TASK));
    }
    let _streams = Vec::from_iter((0..UNREAD_STREAMS).map(|_| ask(leader, "/v1/event/stream")));
    let apply = leader.spawn(&["apply", "--local"]);
    let is_at_work = || trueup::testing::is_alive(apply.pid());
    let mut threads = 0;
    std::thread::scope(|scope| {
        for _ in 0..LISTING_CLIENTS {
            scope.spawn(|| {
                poll_until(Duration::ZERO, || {
                    leader.try_api("GET", "/v1/allocations", "").is_none() || !is_at_work()
                })
            });
        }
        poll_until(Duration::from_millis(50), || {
            threads = threads.max(agent.stat().unwrap().num_threads);
            !is_at_work()
        });
    });
    apply.finish().exits(0);
    let sweeping = millis(|| poll_until(Duration::from_millis(100), || backlog(leader) == 0));
    let lost = cluster.machines.iter().map(|it| it.agent().output().matches("and is down").count());
    let peak = agent.status().unwrap().vmhwm.unwrap() as f64 / 1024.0;
    report.heading(&["Overload", "", "Measured", "", "At most"]);
    for (name, figure, most) in [
        ("Elections", term() - first_term, 0.0),
        ("Nodes taken for down", lost.sum::<usize>() as f64, 0.0),
        ("The leader's threads", threads as f64, 100.0),
        ("The leader's peak memory (MiB)", peak, 1024.0),
        ("From the last task's end until the sweeper is done (ms)", sweeping, 5000.0),
    ] {
        report.row(name, &format!("| {figure:.0} |"), most, figure <= most);
    }
}
