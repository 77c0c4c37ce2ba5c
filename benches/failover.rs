//! Measures how long three servers take to accept a write after their leader is killed or hangs,
//! and compares that with three Nomad servers. It also checks that a busy machine alone causes no
//! election.
//!
//! It needs `nomad` on PATH. `TRUEUP_BENCH_TRIALS` sets the number of trials, and scales the rest.

#![allow(clippy::unwrap_used, clippy::print_stdout)]

use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use trueup::testing::{
    Background, Cluster, PrivateNetwork, WAIT_TIMEOUT, exchange, nomad_command, until,
};

const SERVERS: usize = 3;
/// A new write starts this often, so that a write which hangs or backs off does not add to the
/// time.
const ATTEMPT_EVERY: Duration = Duration::from_millis(50);
const ATTEMPT_LIMIT: Duration = Duration::from_secs(2);
const BUSY_SECONDS_PER_TRIAL: u64 = 5;
const MOST_OF_NOMADS_TIME: f64 = 0.5;

#[derive(Clone)]
enum Endpoint {
    Socket(PathBuf),
    Port(u16),
}

impl Endpoint {
    fn call(&self, method: &str, path: &str, body: &str) -> Option<Value> {
        let (status, text) = match self {
            Self::Socket(file) => {
                let stream = UnixStream::connect(file).ok()?;
                stream.set_read_timeout(Some(ATTEMPT_LIMIT)).ok()?;
                exchange(stream, method, path, body)
            }
            Self::Port(port) => {
                let stream = TcpStream::connect(("127.0.0.1", *port)).ok()?;
                stream.set_read_timeout(Some(ATTEMPT_LIMIT)).ok()?;
                exchange(stream, method, path, body)
            }
        }?;
        serde_json::from_str(&text).ok().filter(|_| status == 200)
    }

    fn write(&self) -> Option<Value> {
        self.call("PUT", "/v1/var/probe", r#"{"Items": {"a": "b"}}"#)
    }

    fn time_to_next_write(&self, since: Instant) -> Duration {
        let (accepted, first) = mpsc::channel();
        loop {
            let (endpoint, accepted) = (self.clone(), accepted.clone());
            std::thread::spawn(move || endpoint.write().map(|_| accepted.send(since.elapsed())));
            match first.recv_timeout(ATTEMPT_EVERY) {
                Ok(took) => return took,
                Err(_) => assert!(since.elapsed() < WAIT_TIMEOUT, "no write is accepted"),
            }
        }
    }
}

trait Servers {
    fn endpoint(&self, nth: usize) -> Endpoint;
    fn process(&self, nth: usize) -> &Background;
    fn start_again(&mut self, nth: usize);

    /// Waits until every server votes, takes writes and names the same leader, and returns that
    /// leader.
    fn leader(&self) -> usize {
        let named_by = |nth| {
            self.endpoint(nth).write()?;
            let peers = self.endpoint(nth).call("GET", "/v1/operator/raft/configuration", "")?;
            let peers = peers["Servers"].as_array()?;
            let name = peers.iter().find(|peer| peer["Leader"] == true)?["Node"].as_str()?;
            let voters = peers.iter().filter(|peer| peer["Voter"] == true).count();
            name.get(1..2)?.parse().ok().filter(|_| voters == SERVERS)
        };
        until("the servers agree on a leader", || {
            named_by(0).filter(|&leader| (1..SERVERS).all(|nth| named_by(nth) == Some(leader)))
        })
    }

    /// Signals the leader in each trial, and returns the sorted seconds until the next accepted
    /// write.
    fn failovers(&mut self, signal: Signal, trials: usize) -> Vec<f64> {
        let trial = |_| {
            self.leader();
            // The signal should come at a random point between two heartbeats, and well after the
            // last election.
            std::thread::sleep(Duration::from_millis(fastrand::u64(1000..1500)));
            let leader = self.leader();
            let signalled = Instant::now();
            self.process(leader).signal(signal);
            let took = self.endpoint((leader + 1) % SERVERS).time_to_next_write(signalled);
            match signal {
                Signal::KILL => self.start_again(leader),
                _ => self.process(leader).signal(Signal::CONT),
            }
            took.as_secs_f64()
        };
        let mut times: Vec<_> = (0..trials).map(trial).collect();
        times.sort_by(f64::total_cmp);
        times
    }
}

impl Servers for Cluster {
    fn endpoint(&self, nth: usize) -> Endpoint {
        Endpoint::Socket(self[nth].data_dir.join("agent.sock"))
    }

    fn process(&self, nth: usize) -> &Background {
        self[nth].agent()
    }

    fn start_again(&mut self, nth: usize) {
        self[nth].kill();
        self[nth].start(&[]);
    }
}

struct NomadServers(Vec<Background>, TempDir);

impl NomadServers {
    fn port(nth: usize, offset: u16) -> u16 {
        14_646 + 10 * nth as u16 + offset
    }

    /// Starts a server with Nomad's default timing. It stays on loopback and contacts nothing
    /// outside.
    fn launch(folder: &TempDir, nth: usize) -> Background {
        let [http, rpc, serf] = [0, 1, 2].map(|offset| Self::port(nth, offset));
        let peers: Vec<_> =
            (0..SERVERS).map(|it| format!("127.0.0.1:{}", Self::port(it, 2))).collect();
        let (folder, name) = (folder.path(), format!("n{nth}"));
        let settings = serde_json::json!({
            "name": name, "data_dir": folder.join(&name), "log_level": "error",
            "bind_addr": "127.0.0.1", "disable_update_check": true,
            "ports": {"http": http, "rpc": rpc, "serf": serf},
            "advertise": {"http": "127.0.0.1", "rpc": "127.0.0.1", "serf": "127.0.0.1"},
            "consul": {
                "address": format!("unix://{}/no-consul.sock", folder.display()),
                "auto_advertise": false, "server_auto_join": false, "client_auto_join": false,
            },
            "client": {
                "enabled": false, "network_interface": "lo",
                "options": {
                    "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault",
                    "driver.denylist": "docker",
                },
            },
            "server": {
                "enabled": true, "bootstrap_expect": SERVERS,
                "server_join": {"retry_join": peers, "retry_interval": "1s"},
            },
        });
        let file = folder.join(format!("{name}.json"));
        std::fs::write(&file, settings.to_string()).unwrap();
        Background::start(nomad_command(folder).args(["agent", "-config"]).arg(file))
    }

    fn start() -> Self {
        let folder = TempDir::new().unwrap();
        Self((0..SERVERS).map(|nth| Self::launch(&folder, nth)).collect(), folder)
    }
}

impl Servers for NomadServers {
    fn endpoint(&self, nth: usize) -> Endpoint {
        Endpoint::Port(Self::port(nth, 0))
    }

    fn process(&self, nth: usize) -> &Background {
        &self.0[nth]
    }

    fn start_again(&mut self, nth: usize) {
        drop(self.0.remove(nth));
        self.0.insert(nth, Self::launch(&self.1, nth));
    }
}

/// Counts the terms that begin and the writes that succeed while every core has two threads
/// spinning.
fn elections_while_busy(cluster: &Cluster, time: Duration) -> (u64, u64) {
    let term = || cluster[0].get("/v1/trueup/cluster")["Term"].as_u64().unwrap();
    Servers::leader(cluster);
    let (before, is_busy, began, mut writes) = (term(), AtomicBool::new(true), Instant::now(), 0);
    std::thread::scope(|scope| {
        for _ in 0..2 * std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| std::iter::repeat(()).take_while(|()| is_busy.load(Relaxed)).count());
        }
        while began.elapsed() < time {
            writes += u64::from(cluster.endpoint(fastrand::usize(..SERVERS)).write().is_some());
        }
        is_busy.store(false, Relaxed);
    });
    (term() - before, writes)
}

fn main() {
    let trials = std::env::var("TRUEUP_BENCH_TRIALS").map_or(7, |it| it.parse().unwrap());
    let _network = PrivateNetwork::enter();
    let (mut ours, mut nomads) = (Cluster::of(SERVERS, 0), NomadServers::start());
    let median = |times: &[f64]| times[times.len() / 2];
    let shown = |times: &[f64]| {
        format!("{:.3} s ({:.3} to {:.3})", median(times), times[0], times[times.len() - 1])
    };
    println!("Median time to the next accepted write, of {trials} trials:");
    let [killed, _] =
        [("is killed", Signal::KILL), ("hangs", Signal::STOP)].map(|(what, signal)| {
            let (own, theirs) = (ours.failovers(signal, trials), nomads.failovers(signal, trials));
            let ratio = median(&own) / median(&theirs);
            println!(
                "  the leader {what}: trueup {}, Nomad {}, ratio {ratio:.2}",
                shown(&own),
                shown(&theirs)
            );
            ratio
        });
    drop(nomads);
    let busy = Duration::from_secs(BUSY_SECONDS_PER_TRIAL * trials as u64);
    let (elections, writes) = elections_while_busy(&ours, busy);
    println!("With every core busy for {busy:?}: {elections} elections, {writes} writes");
    assert!(killed <= MOST_OF_NOMADS_TIME && elections == 0);
}
