//! Upgrades three servers and a worker of an earlier release one at a time, under writes, and
//! checks that no acknowledged write is lost and no task restarts.
//!
//! `TRUEUP_OLD_BINARY` is the path of a `trueup` that knows a lower protocol level than this one.

#![allow(clippy::unwrap_used, clippy::print_stdout)]

use std::collections::BTreeSet;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value, json};
use trueup::testing::{
    Background, Cluster, ONE_ON_EACH, WAIT_TIMEOUT, binary, exchange, until, until_true,
};

const SERVERS: usize = 3;
const WORKER: usize = SERVERS;
const WRITES_BETWEEN_STEPS: usize = 100;
const WRITER_PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Load {
    acknowledged: AtomicUsize,
    has_ended: AtomicBool,
}

impl Load {
    /// Writes a new variable each time, and returns the paths of those that were acknowledged.
    fn write_through(&self, socket: PathBuf, writer: usize) -> Vec<String> {
        let put = |path: &String| {
            std::thread::sleep(WRITER_PAUSE);
            let stream = UnixStream::connect(&socket).ok()?;
            stream.set_read_timeout(Some(WAIT_TIMEOUT)).ok()?;
            let body = json!({"Items": {"value": path}}).to_string();
            exchange(stream, "PUT", &format!("/v1/var/{path}"), &body).filter(|it| it.0 == 200)?;
            Some(self.acknowledged.fetch_add(1, Relaxed))
        };
        let paths = (0..).map(|nth| format!("load/{writer}-{nth}"));
        paths.take_while(|_| !self.has_ended.load(Relaxed)).filter(|it| put(it).is_some()).collect()
    }

    fn until_more_are_acknowledged(&self) {
        let wanted = self.acknowledged.load(Relaxed) + WRITES_BETWEEN_STEPS;
        until_true("writes go on", || self.acknowledged.load(Relaxed) >= wanted);
    }
}

/// Ends the load even if a step panics.
struct EndOnDrop<'a>(&'a Load);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.has_ended.store(true, Relaxed);
    }
}

fn restart_with(cluster: &mut Cluster, nth: usize, program: &str) {
    cluster[nth].stop();
    cluster[nth].agent_binary = program.to_owned();
    cluster[nth].start(&[]);
    cluster.until_all_alive(nth.min(SERVERS - 1), SERVERS, 1);
}

fn level(cluster: &Cluster, asked: usize) -> Value {
    cluster[asked].get("/v1/trueup/cluster")["ProtocolLevel"].clone()
}

/// Applies a job with the earlier release's client, from a source of its own.
fn apply_with(cluster: &Cluster, program: &str, on: usize, name: &str) {
    let source = cluster[0].path(name);
    std::fs::create_dir_all(&source).unwrap();
    let job = cluster.job(name, SERVERS + 1, 1, ONE_ON_EACH);
    std::fs::write(source.join("job.nomad.hcl"), job).unwrap();
    let mut command = cluster[on].program(program);
    Background::start(command.args(["apply", "--local"]).arg(source)).finish().exits(0);
}

fn upgrade_in_turn(cluster: &mut Cluster, old: &str, load: &Load) {
    // A member may go back for as long as the level has not been raised.
    let steps = [(0, binary()), (0, old), (0, binary()), (1, binary()), (2, binary())];
    for (step, (nth, program)) in steps.into_iter().enumerate() {
        load.until_more_are_acknowledged();
        restart_with(cluster, nth, program);
        apply_with(cluster, old, nth, &format!("step{step}"));
        let (leader, release) = (cluster.leader(nth), if program == old { "old" } else { "new" });
        println!("m{nth} runs the {release} release, and m{leader} leads");
    }
    load.until_more_are_acknowledged();
    let status = cluster[0].ok(&["cluster", "status"]).says("until these are upgraded: m3");
    println!("\n{}", status.stdout);
    assert_eq!(level(cluster, 0), 1);

    restart_with(cluster, WORKER, binary());
    until("the level is raised", || (0..SERVERS).all(|nth| level(cluster, nth) != 1).then_some(()));
    load.until_more_are_acknowledged();
    println!("{}", cluster[0].ok(&["cluster", "status"]).never_says("stays at").stdout);
}

fn check_that_the_old_release_is_refused(cluster: &mut Cluster, old: &str) {
    cluster[1].stop();
    let refused = Background::start(cluster[1].program(old).arg("agent")).finish();
    assert_ne!(refused.says("use a newer trueup").code, 0);
    cluster[1].start(&[]);

    cluster[WORKER].stop();
    cluster[WORKER].agent_binary = old.to_owned();
    cluster[WORKER].start(&[]);
    cluster[WORKER].agent().until_it_says("knows only level 1");
    restart_with(cluster, WORKER, binary());

    let invitation = cluster.invite(0, false);
    let newcomer = cluster.add();
    let flags = ["agent", "--listen", &newcomer.address, "--join", &invitation];
    Background::start(newcomer.program(old).args(flags))
        .finish()
        .exits(7)
        .says("knows only level 1");
}

fn main() {
    let old =
        std::env::var("TRUEUP_OLD_BINARY").expect("TRUEUP_OLD_BINARY names the earlier release");
    let mut cluster = Cluster::empty();
    (0..=SERVERS).for_each(|_| cluster.add().agent_binary.clone_from(&old));
    let mut cluster = cluster.started(SERVERS, 1);
    apply_with(&cluster, &old, 0, "web");
    let (tasks, load) = (cluster.processes("web"), Load::default());

    let acknowledged: Vec<_> = std::thread::scope(|scope| {
        let (end, load) = (EndOnDrop(&load), &load);
        let sockets = (0..SERVERS).map(|nth| (cluster[nth].data_dir.join("agent.sock"), nth));
        let writers: Vec<_> = sockets
            .map(|(socket, nth)| scope.spawn(move || load.write_through(socket, nth)))
            .collect();
        upgrade_in_turn(&mut cluster, &old, load);
        drop(end);
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    check_that_the_old_release_is_refused(&mut cluster, &old);

    for server in &cluster.machines[..SERVERS] {
        let listed = server.get("/v1/vars?prefix=load/&items=true");
        let written =
            listed.as_array().unwrap().iter().filter(|it| it["Items"]["value"] == it["Path"]);
        let kept: BTreeSet<_> = written.map(|it| it["Path"].as_str().unwrap()).collect();
        acknowledged.iter().for_each(|path| assert!(kept.contains(&**path), "{path} is lost"));
        assert_eq!(server.get("/v1/allocations"), cluster[0].get("/v1/allocations"));
    }
    assert_eq!((tasks.len(), cluster.processes("web")), (SERVERS + 1, tasks));
    for allocation in cluster[0].get("/v1/allocations").as_array().unwrap() {
        assert_eq!(allocation["ClientStatus"], "running");
        assert_eq!(allocation["TaskStates"]["sleep"]["Restarts"], 0);
    }
    cluster[0].ok(&[
        "plan",
        "--local",
        "--detailed-exitcode",
        cluster[0].path("web").to_str().unwrap(),
    ]);
    println!(
        "All {} acknowledged writes are on every server, and no task restarted.",
        acknowledged.len()
    );
}
