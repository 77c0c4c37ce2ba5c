//! What idle nodes cost the leader of three servers.

use std::time::Duration;

use trueup::testing::Cluster;
use trueup::testing::figures::{Figures, Report, cpu_time};
use trueup::testing::idle_workers::IdleWorkers;

/// It is the default, at which a node sends a heartbeat every 2 seconds.
const GRACE_SECONDS: u64 = 10;
const SPAN: Duration = Duration::from_secs(10);

/// The leader's microseconds of CPU for each node and second, and how many of the trials saw a write.
fn cost_of_each(cluster: &Cluster, leader: usize, nodes: usize) -> [Figures; 2] {
    let machine = &cluster[leader];
    let (pid, commits) = (machine.agent().pid(), machine.data_dir.join("state.commits"));
    std::thread::sleep(SPAN / 2);
    let figures = Figures::in_turns(|| {
        let (before, mark) = (cpu_time(pid), std::fs::read(&commits).unwrap());
        std::thread::sleep(SPAN);
        let share = cpu_time(pid).saturating_sub(before).div_duration_f64(SPAN);
        [share * 1e6 / nodes as f64, f64::from(std::fs::read(&commits).unwrap() != mark)]
    });
    let listed = machine.get("/v1/nodes");
    let ready = listed.as_array().unwrap().iter().filter(|it| it["Status"] == "ready");
    assert_eq!(ready.count(), nodes + cluster.machines.len());
    assert_eq!(cluster.leader(leader), leader);
    figures
}

pub fn measure(report: &mut Report) {
    let mut cluster = Cluster::empty();
    cluster.grace_seconds = GRACE_SECONDS;
    let cluster = cluster.started(3, 0);
    let leader = cluster.leader(0);
    let workers = IdleWorkers::new(&cluster[leader], format!("{}.200:4646", cluster.subnet));
    workers.add(500);
    let [few, few_writes] = cost_of_each(&cluster, leader, 500);
    workers.add(4_500);
    let [many, many_writes] = cost_of_each(&cluster, leader, 5_000);
    report.heading(&[
        "The leader of three",
        "500 idle nodes",
        "5,000 idle nodes",
        "Ratio",
        "At most",
    ]);
    report.compare("CPU for each node (µs in a second)", [few, many], 1.2);
    let [few, many] = [few_writes, many_writes].map(|it| it.percentile(99));
    report.row("Writes to Raft's store", &format!("{few} | {many} |"), 0.0, few + many == 0.0);
}
