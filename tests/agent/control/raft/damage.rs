//! Files that are missing, empty, older or unreadable. None of them costs a task or a write.

use std::fs;
use std::path::{Path, PathBuf};

use trueup::testing::{Cluster, Machine, ONE_ON_EACH, preferring, until, until_true};

/// Damages the file in each way in turn, and puts it back.
fn refuses_to_start_without(machine: &Machine, name: &str) {
    let file = machine.data_dir.join(name);
    let whole = fs::read(&file).unwrap();
    for damaged in [None, Some(&b""[..]), Some(&whole[..whole.len() / 2]), Some(&[7; 5000])] {
        damaged.map_or_else(|| fs::remove_file(&file), |bytes| fs::write(&file, bytes)).unwrap();
        machine.run(&["agent"]).exits(3).says(file.to_str().unwrap()).says("To recover");
        assert!(fs::read(&file).ok().as_deref() == damaged, "{name} was changed");
    }
    fs::write(file, whole).unwrap();
}

fn state_file(machine: &Machine) -> PathBuf {
    machine.data_dir.join("state.redb")
}

/// Copies the files of a stopped server, as a backup of the whole machine would.
fn copy_server(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for name in ["state.redb", "state.commits", "member.json"] {
        fs::copy(from.join(name), to.join(name)).unwrap();
    }
}

#[test]
fn a_lone_machine_refuses_to_start_without_its_state_and_keeps_its_task() {
    let mut cluster = Cluster::empty();
    cluster.add().start(&[]);
    cluster[0].stop();
    let (file, older) = (state_file(&cluster[0]), fs::read(state_file(&cluster[0])).unwrap());
    cluster[0].start(&[]);
    cluster.apply(0, "web", 1, "");
    let tasks = cluster.processes("web");
    cluster[0].stop();

    for name in ["state.redb", "cluster.key", "node/id.json"] {
        refuses_to_start_without(&cluster[0], name);
    }
    let source = cluster.declare("web", &cluster.job("web", 1, 1, ""));
    fs::write(&file, "").unwrap();
    for command in ["plan", "apply"] {
        cluster[0]
            .run(&[command, "--local", &source])
            .exits(3)
            .says("state.redb is missing or empty");
    }
    cluster[0].run(&["cluster", "recover", "--yes"]).exits(3).says("would start empty");
    fs::write(&file, older).unwrap();
    cluster[0].run(&["agent"]).exits(3).says("state.redb is older");
    cluster[0].run(&["cluster", "recover"]).exits(8).says("--accept-loss");
    assert_eq!(cluster.processes("web"), tasks);

    cluster[0].ok(&["cluster", "recover", "--yes", "--accept-loss"]);
    cluster[0].start(&[]);
    cluster[0].set_variable("a", "1");
}

#[test]
fn an_old_store_is_recognised_although_its_mark_is_as_old() {
    let mut cluster = Cluster::empty();
    cluster.add().start(&[]);
    cluster[0].stop();
    let files = ["state.redb", "state.commits"].map(|name| cluster[0].data_dir.join(name));
    let older = files.clone().map(|file| (fs::read(&file).unwrap(), file));
    let go_back = || older.iter().for_each(|(bytes, file)| fs::write(file, bytes).unwrap());
    cluster[0].start(&[]);
    cluster.apply(0, "web", 1, "");
    cluster[0].stop();

    go_back();
    cluster[0].run(&["agent"]).exits(3).says("state.redb is older than the other files");
    cluster[0].run(&["cluster", "recover", "--yes"]).exits(3).says("--accept-loss");
    assert_eq!(cluster.processes("web").len(), 1);
    cluster[0].ok(&["cluster", "recover", "--yes", "--accept-loss"]);
    cluster[0].listen(&[]);

    // A founder would otherwise lead alone, beside the servers that have joined since.
    cluster.add();
    cluster.join(1, 0, true);
    cluster.until_all_alive(0, 2, 0);
    let membership = cluster[0].data_dir.join("member.json");
    until_true("the founder knows the other server", || {
        fs::read_to_string(&membership).unwrap().contains(&cluster[1].address)
    });
    cluster[0].kill();
    go_back();
    cluster[0].run(&["agent"]).exits(3).says("state.redb is older than the other files");
}

#[test]
fn a_well_formed_key_of_another_cluster_is_refused() {
    let mut cluster = Cluster::empty();
    cluster.add().start(&[]);
    cluster[0].stop();
    let key = format!("trueup-key-1:{}\n", "7".repeat(64));
    fs::write(cluster[0].data_dir.join("cluster.key"), key).unwrap();
    cluster[0].run(&["agent"]).exits(3).says("cluster.key").says("belongs to another key");
}

#[test]
fn a_join_does_not_take_an_empty_store_for_nothing() {
    let mut cluster = Cluster::of(1, 0);
    cluster.add().start(&[]);
    cluster[1].stop();
    fs::write(state_file(&cluster[1]), "").unwrap();
    let (invitation, address) = (cluster.invite(0, false), &cluster[1].address);
    let join = cluster[1].run(&["agent", "--listen", address, "--join", &invitation]);
    join.exits(3).says("state.redb is missing or empty");
}

#[test]
fn a_lost_cluster_key_costs_the_variables_only_when_that_is_accepted() {
    let mut cluster = Cluster::of(1, 0);
    cluster.apply(0, "web", 1, "");
    cluster[0].set_variable("a", "1");
    let tasks = cluster.processes("web");
    cluster[0].stop();
    fs::write(cluster[0].data_dir.join("cluster.key"), format!("trueup-key-1:{}", "07".repeat(32)))
        .unwrap();

    cluster[0].run(&["agent"]).exits(3).says("stored with another key");
    cluster[0].run(&["cluster", "recover", "--yes"]).exits(3).says("variables would be deleted");
    cluster[0].ok(&["cluster", "recover", "--yes", "--accept-loss"]).says("1 job, 0 variables");

    cluster[0].start(&[]);
    cluster[0].set_variable("a", "2");
    cluster.until_exactly(0, "web", 1);
    assert_eq!(cluster.processes("web"), tasks);
}

#[test]
fn members_refuse_to_start_without_their_files_and_join_again_with_their_tasks() {
    let mut cluster = Cluster::of(3, 1);
    cluster.apply(0, "web", 4, ONE_ON_EACH);
    let tasks = cluster.processes("web");
    for (nth, is_server) in [(3, false), (2, true)] {
        cluster[nth].stop();
        for name in ["member.json", "member.key", "node/id.json"] {
            refuses_to_start_without(&cluster[nth], name);
        }
        fs::remove_file(cluster[nth].data_dir.join("member.json")).unwrap();
        if is_server {
            fs::remove_file(state_file(&cluster[nth])).unwrap();
        }
        cluster.join(nth, 0, is_server);
        cluster.until_all_alive(0, 3, 1);
    }

    cluster[2].agent().until_it_says("votes again");
    cluster.until_exactly(2, "web", 4);
    assert_eq!(cluster.processes("web"), tasks);
}

#[test]
fn a_server_without_its_log_has_no_vote_until_it_has_caught_up() {
    let mut cluster = Cluster::of(3, 0);
    cluster.apply(0, "web", 3, ONE_ON_EACH);
    let tasks = cluster.processes("web");
    let (emptied, good, behind) = (0, 1, 2);
    cluster[behind].kill();
    cluster[good].set_variable("a", "acknowledged");
    [good, emptied].iter().for_each(|&nth| cluster[nth].kill());
    fs::write(state_file(&cluster[emptied]), "").unwrap();

    [emptied, behind].iter().for_each(|&nth| cluster[nth].start(&[]));
    let status = cluster[behind].run(&["cluster", "status"]).exits(7);
    status.says("not ready").says("state.redb is missing or empty");

    cluster[good].start(&[]);
    cluster.until_all_alive(behind, 3, 0);
    cluster[good].kill();
    until("the other two take writes", || {
        cluster[behind]
            .try_api("PUT", "/v1/var/b", r#"{"Items": {"k": "v"}}"#)
            .filter(|it| it.0 == 200)
    });
    assert_eq!(cluster[emptied].variable("a"), "acknowledged");
    assert_eq!(cluster.processes("web"), tasks);
}

#[test]
fn a_server_that_is_restored_whole_gets_its_entries_again() {
    let mut cluster = Cluster::of(3, 0);
    let backup = cluster[2].path("backup");
    cluster[2].stop();
    copy_server(&cluster[2].data_dir, &backup);
    cluster[2].start(&[]);
    cluster[0].set_variable("a", "1");
    assert_eq!(cluster[2].variable("a"), "1");

    cluster[2].stop();
    copy_server(&backup, &cluster[2].data_dir);
    cluster[2].start(&[]);

    until("it has the write again", || {
        cluster[2].try_api("GET", "/v1/var/a", "").filter(|it| it.0 == 200)
    });
}

#[test]
fn workers_keep_their_tasks_when_the_only_server_goes_back_in_time() {
    let mut cluster = Cluster::of(1, 1);
    let backup = cluster[0].path("backup");
    cluster[0].ok(&["node", "disable", "m0"]);
    cluster[0].stop();
    copy_server(&cluster[0].data_dir, &backup);
    cluster[0].start(&[]);
    cluster.add();
    cluster.join(2, 0, false);
    cluster.until_all_alive(0, 1, 2);
    cluster.apply(0, "web", 2, ONE_ON_EACH);
    let tasks = cluster.processes("web");

    cluster[0].stop();
    copy_server(&backup, &cluster[0].data_dir);
    cluster[0].start(&[]);

    cluster[1].agent().until_it_says("the servers have an older state");
    cluster[2].agent().until_it_says("does not know this machine");
    cluster[0].ok(&["cluster", "status"]).says("m1 is not ready");
    assert_eq!(cluster.processes("web"), tasks);

    cluster[0].stop();
    cluster[0].ok(&["cluster", "recover", "--yes"]);
    cluster[0].start(&[]);
    until_true("the known worker follows", || cluster.processes("web").len() == 1);
    cluster[2].ok(&["agent", "stop", "--drain"]);
    assert!(cluster.processes("web").is_empty());
}

#[test]
fn recovery_is_refused_beside_a_quorum_or_a_longer_log() {
    let mut cluster = Cluster::of(3, 0);
    let saved = cluster[0].path("saved.json");
    cluster[0].ok(&["cluster", "snapshot", "save", saved.to_str().unwrap()]);
    cluster[2].stop();
    let restore = ["cluster", "snapshot", "restore", saved.to_str().unwrap(), "--yes"];
    cluster[2].run(&restore).exits(3).says("there would be two clusters");
    cluster[0].set_variable("a", "1");

    cluster[2].run(&["cluster", "recover", "--yes"]).exits(3).says("has a longer log");
}

#[test]
fn the_last_of_three_servers_drains_without_a_quorum_and_its_work_returns() {
    let mut cluster = Cluster::of(3, 0);
    cluster.apply(0, "web", 1, &preferring("m2"));
    let drain = |nth: usize| cluster[nth].ok(&["agent", "stop", "--drain"]);
    drain(0);
    drain(1);
    drain(2).says("waiting for a quorum");
    assert!(cluster.processes("web").is_empty());

    cluster.machines.iter_mut().for_each(|machine| machine.launch(&[]));
    cluster.until_exactly(0, "web", 1);
}
