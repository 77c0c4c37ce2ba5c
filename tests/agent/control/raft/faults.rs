//! Three servers and two workers under continuous applies and writes, with one fault in each round.
//!
//! `TRUEUP_FAULT_ROUNDS` and `TRUEUP_FAULT_SEED` choose a longer or another schedule.

mod root {
    use std::fs;
    use std::path::{Path, PathBuf};
    use std::process::Command;
    use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
    use std::time::{Duration, Instant};

    use fastrand::Rng;
    use rustix::process::Signal;
    use serde_json::json;
    use trueup::testing::{
        Background, Cluster, GRACE_SECONDS, ONE_ON_EACH, binary, is_alive, preferring, until,
    };

    use crate::agent::control::raft::linearizability::History;
    use crate::support::cpu::forbid_heavy_load;
    use crate::support::partitions::{Partitions, cluster_on_a_bridge};

    const SERVERS: usize = 3;
    const WORKERS: usize = 2;
    const COPIES: usize = 4;
    const CLIENTS: u64 = 3;
    const KEYS: u64 = 2;
    /// Clients are paced, so that the agents get most of the machine.
    const CLIENT_PAUSE: Duration = Duration::from_millis(40);

    #[derive(Clone, Copy, Debug)]
    enum Fault {
        KillLeader,
        PauseLeader,
        CutOffLeader,
        DropLeadersIncoming,
        DropLeadersOutgoing,
        CloseLeadersPort,
        KillNodeInRollout,
        RestartEverything,
        FillDisk,
        EmptyState,
        OutdateState,
    }

    use Fault::*;

    const FAULTS: [Fault; 11] = [
        KillLeader,
        PauseLeader,
        CutOffLeader,
        DropLeadersIncoming,
        DropLeadersOutgoing,
        CloseLeadersPort,
        KillNodeInRollout,
        RestartEverything,
        FillDisk,
        EmptyState,
        OutdateState,
    ];

    /// A small disk for a data folder, which only this thread and what it starts can see.
    struct Disk(PathBuf);

    impl Disk {
        fn under(folder: &Path) -> Self {
            let settings = fs::read(folder.join("agent.hcl")).unwrap();
            let mount = ["-t", "tmpfs", "-o", "size=64m,mode=700", "tmpfs"];
            Background::start(Command::new("mount").args(mount).arg(folder)).finish().exits(0);
            fs::write(folder.join("agent.hcl"), settings).unwrap();
            Self(folder.to_owned())
        }
    }

    impl Drop for Disk {
        fn drop(&mut self) {
            let _ = rustix::mount::unmount(&self.0, rustix::mount::UnmountFlags::DETACH);
        }
    }

    /// Dropping this stops the machines' tasks before it unmounts their disks.
    struct ClusterOnSmallDisks {
        cluster: Cluster,
        disks: Vec<Disk>,
    }

    impl Drop for ClusterOnSmallDisks {
        fn drop(&mut self) {
            self.cluster.machines.iter_mut().for_each(|machine| machine.kill());
            for machine in &mut self.cluster.machines {
                let _ = fs::remove_file(machine.data_dir.join("filler"));
                machine.wipe();
            }
            self.disks.clear();
        }
    }

    fn keep_mounts_private() {
        use rustix::mount::{MountPropagationFlags as Propagation, mount_change};
        // SAFETY: no table of descriptors is unshared.
        unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS) }.unwrap();
        mount_change("/", Propagation::PRIVATE | Propagation::REC).unwrap();
    }

    /// Ends the load even if the round panics.
    struct StopLoadOnDrop<'a>(&'a AtomicBool);

    impl Drop for StopLoadOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(false, Relaxed);
        }
    }

    fn until_a_write_is_accepted(cluster: &Cluster, by: usize, key: &str, value: &str) {
        let (path, body) =
            (format!("/v1/var/{key}"), json!({"Items": {"value": value}}).to_string());
        until("a majority takes writes", || {
            cluster[by].try_api("PUT", &path, &body).filter(|it| it.0 == 200)
        });
    }

    /// Causes the fault, and undoes it once the rest of the cluster has taken a write and a random
    /// time has passed.
    fn inject(cluster: &mut Cluster, fault: Fault, rng: &mut Rng) {
        let leader = cluster.leader(0);
        let longest = if rng.u8(..3) == 0 { 2500 * GRACE_SECONDS } else { 1000 };
        let duration = Duration::from_millis(rng.u64(..longest));
        let keep_fault = |cluster: &Cluster, victim: usize| {
            until_a_write_is_accepted(cluster, (victim + 1) % SERVERS, "probe", "during the fault");
            std::thread::sleep(duration);
        };
        match fault {
            KillLeader => {
                cluster[leader].kill();
                keep_fault(cluster, leader);
                cluster[leader].start(&[]);
            }
            PauseLeader => {
                cluster[leader].agent().signal(Signal::STOP);
                keep_fault(cluster, leader);
                cluster[leader].agent().signal(Signal::CONT);
            }
            CutOffLeader | DropLeadersIncoming | DropLeadersOutgoing | CloseLeadersPort => {
                match fault {
                    DropLeadersIncoming => cluster.drop_incoming(leader),
                    DropLeadersOutgoing => cluster.drop_outgoing(leader),
                    CloseLeadersPort => cluster.close_port(leader),
                    _ => cluster.cut_off(leader),
                }
                // A leader that can still call out keeps the lead, and only it can take writes.
                keep_fault(
                    cluster,
                    if matches!(fault, CloseLeadersPort) { leader + SERVERS - 1 } else { leader },
                );
                cluster.heal();
            }
            KillNodeInRollout => {
                let victim = until("a rollout is under way", || {
                    let mut allocations = cluster[leader].allocations("web");
                    let newest =
                        allocations.pop().filter(|it| it["DeploymentStatus"]["Healthy"] != true)?;
                    cluster.machines.iter().position(|it| newest["NodeName"] == *it.name)
                });
                cluster.power_off(victim, &["web"]);
                keep_fault(cluster, victim);
                cluster[victim].start(&[]);
            }
            RestartEverything => {
                cluster.machines.iter_mut().for_each(|machine| machine.kill());
                cluster.machines.iter_mut().for_each(|machine| machine.launch(&[]));
                cluster
                    .machines
                    .iter()
                    .for_each(|machine| machine.agent().until_it_says("is ready"));
            }
            // A third server misses a write, and must not win with the damaged server's vote.
            EmptyState | OutdateState => {
                let damaged = rng.usize(..SERVERS);
                let (good, behind) = ((damaged + 1) % SERVERS, (damaged + 2) % SERVERS);
                let (file, mut bytes) = (cluster[damaged].data_dir.join("state.redb"), Vec::new());
                if matches!(fault, OutdateState) {
                    cluster[damaged].kill();
                    bytes = fs::read(&file).unwrap();
                    cluster[damaged].start(&[]);
                }
                cluster[behind].kill();
                let value = rng.u64(..).to_string();
                until_a_write_is_accepted(cluster, good, "missed", &value);
                [good, damaged].iter().for_each(|&nth| cluster[nth].kill());
                fs::write(file, bytes).unwrap();
                [damaged, behind].iter().for_each(|&nth| cluster[nth].launch(&[]));
                cluster[behind].agent().until_it_says("is ready");
                std::thread::sleep(duration);
                cluster[good].start(&[]);
                until_a_write_is_accepted(cluster, behind, "probe", "after the damage");
                let read = until("the missed write is read", || {
                    cluster[behind].try_api("GET", "/v1/var/missed", "").filter(|it| it.0 != 503)
                });
                assert!(read.1.contains(&value), "{read:?}");
            }
            FillDisk => {
                let victim = if rng.bool() { leader } else { rng.usize(..SERVERS) };
                let filler = cluster[victim].data_dir.join("filler");
                let failures = |cluster: &Cluster| {
                    cluster[victim].agent().output().matches("the store is reopened").count()
                };
                let (before, other) = (failures(cluster), (victim + 1) % SERVERS);
                // The store reuses its free pages, so it needs more of the disk only when the state
                // grows.
                let mut padding = Vec::new();
                until("the store meets the full disk", || {
                    let mut file =
                        fs::File::options().create(true).append(true).open(&filler).unwrap();
                    std::io::copy(&mut std::io::repeat(0), &mut file).unwrap_err();
                    let key = padding.push_mut(format!("ballast/{}", padding.len()));
                    until_a_write_is_accepted(cluster, other, key, &"x".repeat(60_000));
                    (failures(cluster) > before).then_some(())
                });
                keep_fault(cluster, victim);
                fs::remove_file(filler).unwrap();
                for key in padding {
                    until("the ballast is gone", || {
                        cluster[other]
                            .try_api("DELETE", &format!("/v1/var/{key}"), "")
                            .filter(|it| it.0 < 300)
                    });
                }
            }
        }
    }

    fn run_round(
        cluster: &mut Cluster,
        history: &History,
        round: u64,
        fault: Fault,
        rng: &mut Rng,
    ) {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let sockets: Vec<_> =
            (0..SERVERS).map(|nth| cluster[nth].data_dir.join("agent.sock")).collect();
        let keys: Vec<_> = (0..KEYS).map(|key| format!("round{round}/{key}")).collect();
        let (is_loading, template) =
            (AtomicBool::new(true), cluster.job("web", COPIES, u64::MAX, ""));
        let source =
            cluster.declare("web", &cluster.job("web", COPIES, SERIAL.fetch_add(1, Relaxed), ""));
        let write = |mut rng: Rng| {
            while is_loading.load(Relaxed) {
                let key = &keys[rng.usize(..keys.len())];
                if let Some(seen) = history.read(&sockets[rng.usize(..SERVERS)], key) {
                    history.swap(
                        &sockets[rng.usize(..SERVERS)],
                        key,
                        seen,
                        SERIAL.fetch_add(1, Relaxed),
                    );
                }
                std::thread::sleep(CLIENT_PAUSE);
            }
        };
        // The command names the socket, because `--local` would start an agent that the fault has
        // killed.
        let apply = |socket: &Path| {
            let version = SERIAL.fetch_add(1, Relaxed).to_string();
            fs::write(
                format!("{source}/web.nomad.hcl"),
                template.replace(&u64::MAX.to_string(), &version),
            )
            .unwrap();
            let address = format!("unix://{}", socket.display());
            Background::start(Command::new(binary()).env_clear().args([
                "apply",
                &source,
                "--address",
                &address,
                "--timeout",
                "60s",
            ]))
        };
        std::thread::scope(|scope| {
            let _stop_load = StopLoadOnDrop(&is_loading);
            for rng in (0..CLIENTS).map(|_| rng.fork()) {
                scope.spawn(|| write(rng));
            }
            let (mut own_rng, apply, is_loading, sockets) =
                (rng.fork(), &apply, &is_loading, &sockets);
            scope.spawn(move || {
                while is_loading.load(Relaxed) {
                    let running = apply(&sockets[own_rng.usize(..SERVERS)]);
                    let has_ended = || !is_alive(running.pid());
                    until("the apply ends", || {
                        (has_ended() || !is_loading.load(Relaxed)).then_some(())
                    });
                    if has_ended() {
                        let result = running.finish();
                        assert!(
                            ![1, 3].contains(&result.code),
                            "exit {}: {}",
                            result.code,
                            result.output()
                        );
                    }
                    std::thread::sleep(5 * CLIENT_PAUSE);
                }
            });
            std::thread::sleep(Duration::from_millis(rng.u64(100..700)));
            inject(cluster, fault, rng);
            cluster.until_all_alive(0, SERVERS, WORKERS);
        });
        let asked = rng.usize(..SERVERS);
        (0..SERVERS)
            .for_each(|nth| until_a_write_is_accepted(cluster, nth, "probe", "after the fault"));
        apply(&sockets[asked]).finish().exits(0);
        cluster.until_exactly(asked, "web", COPIES);
        let version = cluster[asked].get("/v1/job/web")["Version"].clone();
        assert!(cluster[asked].running("web").iter().all(|it| it["JobVersion"] == version));
        read_everywhere(cluster, history, &keys);
    }

    fn read_everywhere(cluster: &Cluster, history: &History, keys: &[String]) {
        for (machine, key) in
            cluster.machines[..SERVERS].iter().flat_map(|it| keys.iter().map(move |key| (it, key)))
        {
            until("the key is read", || history.read(&machine.data_dir.join("agent.sock"), key));
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn seeded_faults_lose_no_write_and_end_with_the_declared_allocations() {
        let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
        let rounds: u64 = setting("TRUEUP_FAULT_ROUNDS", FAULTS.len() as u64);
        let mut rng = Rng::with_seed(setting("TRUEUP_FAULT_SEED", 1));
        let _load = forbid_heavy_load();
        keep_mounts_private();
        let (cluster, _bridge) = cluster_on_a_bridge(SERVERS + WORKERS);
        let disks = (0..SERVERS).map(|nth| Disk::under(&cluster[nth].data_dir)).collect();
        let mut setup = ClusterOnSmallDisks { disks, cluster: cluster.started(SERVERS, WORKERS) };
        let (history, mut faults) = (History::new(), Vec::new());
        setup.cluster.apply(0, "web", COPIES, "");
        for round in 0..rounds {
            if faults.is_empty() {
                faults = FAULTS.to_vec();
                rng.shuffle(&mut faults);
            }
            let (fault, began) = (faults.remove(0), Instant::now());
            eprintln!("round {round}: {fault:?}");
            run_round(&mut setup.cluster, &history, round, fault, &mut rng.fork());
            eprintln!(
                "  {:?} in {:.1?}",
                history.check(&format!("round{round}/")),
                began.elapsed()
            );
        }
        read_everywhere(&setup.cluster, &history, &history.keys());
        let counts = history.check("");
        eprintln!("{rounds} rounds: {counts:?}");
        assert!(counts.acknowledged as u64 > rounds);
    }

    #[test]
    #[ignore = "needs root"]
    fn a_cut_off_node_is_replaced_and_its_stale_copies_stop() {
        let (cluster, _bridge) = cluster_on_a_bridge(2);
        let cluster = cluster.started(1, 1);
        let stops = "disconnect {\n stop_on_client_after = \"1s\"\n }";
        let stays = "disconnect {\n lost_after = \"1h\"\n replace = false\n }";
        for (job, block) in [("web", ONE_ON_EACH), ("fenced", stops), ("kept", stays)] {
            cluster.declare(job, &cluster.job(job, 1, 1, &(preferring("m1") + block)));
        }
        cluster.apply(0, "web", 1, &preferring("m1"));
        ["web", "fenced", "kept"]
            .iter()
            .for_each(|job| assert_eq!(cluster.until_exactly(0, job, 1), ["m1"]));
        let kept = cluster.processes("kept");

        cluster.cut_off(1);
        until("the fenced job has moved", || {
            assert!(cluster.processes("fenced").len() < 2, "two copies run at once");
            cluster[0].running("fenced").iter().any(|it| it["NodeName"] == "m0").then_some(())
        });
        assert_eq!(cluster[0].node("m1")["Status"], "down");
        until("web runs on both sides", || (cluster.processes("web").len() == 2).then_some(()));

        cluster.heal();
        assert_eq!(cluster.until_exactly(0, "web", 1), ["m0"]);
        assert_eq!(cluster.until_exactly(0, "fenced", 1), ["m0"]);
        assert_eq!(cluster.until_exactly(0, "kept", 1), ["m1"]);
        assert_eq!(cluster.processes("kept"), kept);
    }

    #[test]
    #[ignore = "needs root"]
    fn a_follower_that_was_cut_off_does_not_unseat_the_leader() {
        let (cluster, _bridge) = cluster_on_a_bridge(SERVERS);
        let cluster = cluster.started(SERVERS, 0);
        let leader = cluster.leader(0);
        let (follower, term) =
            ((leader + 1) % SERVERS, || cluster[leader].get("/v1/trueup/cluster")["Term"].clone());
        let before = term();
        cluster[leader].set_variable("fact", "old");

        cluster.cut_off(follower);
        cluster[leader].set_variable("fact", "new");
        cluster[follower].run(&["var", "get", "fact"]).exits(7).says("no quorum");
        cluster.heal();

        cluster.until_all_alive(follower, SERVERS, 0);
        assert_eq!((cluster[follower].variable("fact"), term()), (json!("new"), before));
    }

    #[test]
    #[ignore = "needs root"]
    fn a_leader_that_can_only_send_is_replaced() {
        let (cluster, _bridge) = cluster_on_a_bridge(SERVERS);
        let cluster = cluster.started(SERVERS, 0);
        let leader = cluster.leader(0);
        cluster.drop_incoming(leader);
        until_a_write_is_accepted(&cluster, (leader + 1) % SERVERS, "fact", "new");
        cluster.heal();
        cluster.until_all_alive(leader, SERVERS, 0);
        assert_eq!(cluster[leader].variable("fact"), json!("new"));
    }

    fn hang_disk_of(agent: &Background) -> Background {
        let syncs = "fsync,fdatasync";
        let strace = Background::start(Command::new("strace").args([
            "--follow-forks".to_owned(),
            format!("--attach={}", agent.pid()),
            format!("--trace={syncs}"),
            format!("--inject={syncs}:delay_enter=600s"),
        ]));
        strace.until_it_says("attached");
        strace
    }

    #[test]
    #[ignore = "needs root"]
    fn a_leader_whose_disk_hangs_is_replaced() {
        let cluster = Cluster::empty().started(SERVERS, 0);
        let leader = cluster.leader(0);
        let agent = cluster[leader].agent();
        let hung_disk = hang_disk_of(agent);
        until_a_write_is_accepted(&cluster, (leader + 1) % SERVERS, "fact", "new");
        agent.until_it_says("its disk is not completing writes");
        drop(hung_disk);
        cluster.until_all_alive(leader, SERVERS, 0);
        assert_eq!(cluster[leader].variable("fact"), json!("new"));
    }

    #[test]
    #[ignore = "needs root"]
    fn an_agent_whose_disk_hangs_gives_up_its_last_writes_when_it_is_stopped() {
        let cluster = Cluster::empty().started(SERVERS, 0);
        let leader = cluster.leader(0);
        let _hung_disk = hang_disk_of(cluster[leader].agent());
        until_a_write_is_accepted(&cluster, (leader + 1) % SERVERS, "fact", "new");
        cluster[leader].agent().signal(Signal::TERM);
        cluster[leader].agent().until_it_says("its last writes have not ended within 20s");
    }
}
