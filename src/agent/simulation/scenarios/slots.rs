//! Scenarios for what a slot keeps: one process at a time, and where its sticky data is.

use serde_json::json;

use crate::agent::control::state::{Command, Drain, PROTOCOL_LEVEL, Retention, State};
use crate::agent::simulation::jobs::{self, JobBuilder, SECOND, service};
use crate::agent::simulation::world::{World, key};
use crate::model::{DeploymentStatus, DiskId, Nanos, NodeId};

fn node(name: &str) -> NodeId {
    name.to_owned().into()
}

fn sticky(name: &str) -> JobBuilder {
    service(name).group("EphemeralDisk", json!({"Sticky": true}))
}

fn disks_in_use(world: &World) -> Vec<DiskId> {
    world.running("db").iter().map(|alloc| alloc.sticky_disk.clone()).collect()
}

/// How many disks the node is told to keep, and how many to delete.
fn disks_on(world: &World, name: &str) -> (usize, usize) {
    let disks = world.state.assignment_after(&node(name), 0).unwrap().disks;
    (disks.kept.len(), disks.deleted.len())
}

fn collect(world: &mut World) {
    world.write(Retention::everything(&world.state)).unwrap();
    world.change_leader();
    world.advance(1);
}

fn drain(world: &mut World, name: &str, is_on: bool) {
    let drain = is_on.then(|| Drain::new(None, world.now, false));
    world.write(Command::SetNodeDrain { node: node(name), drain }).unwrap();
}

fn most_processes_within(world: &mut World, seconds: i64) -> usize {
    let count = |_| {
        world.run_for(Nanos::from_millis(50));
        let allocs = world.sim_nodes.values().flat_map(|it| it.sim_allocs.values());
        allocs.filter(|it| !it.processes.is_empty()).count()
    };
    (0..seconds * 20).map(count).max().unwrap()
}

#[test]
fn a_slot_never_has_two_processes_when_it_moves_or_is_stopped_by_hand() {
    let mut world = World::of_nodes(&["a"]);
    let slow = service("db").group("ShutdownDelay", 8 * SECOND);
    world.submit(&slow, 15);
    let (alloc, eval) = (world.running("db")[0].id.clone(), world.eval_id());
    world.write(Command::StopAlloc { alloc, eval }).unwrap();
    assert_eq!(most_processes_within(&mut world, 12), 1);

    world.add_node(jobs::node("b"));
    drain(&mut world, "a", true);
    assert_eq!(most_processes_within(&mut world, 4), 1);
    world.change_leader();
    assert_eq!(most_processes_within(&mut world, 8), 1);
    assert_eq!(world.hosts("db"), "b");

    drain(&mut world, "a", false);
    world.register(slow.constraint("${node.unique.name}", "=", "a").build(), false);
    assert_eq!(most_processes_within(&mut world, 12), 1);
    assert_eq!(world.hosts("db"), "a");
}

#[test]
fn a_slot_finds_its_disk_after_a_stop_a_smaller_count_and_collection() {
    let mut world = World::of_nodes(&["a", "b", "c"]);
    world.submit(&sticky("db").count(2), 15);
    let (disks, hosts) = (disks_in_use(&world), world.hosts("db"));
    assert!(disks.len() == 2 && disks[0] != disks[1]);

    world.submit(&sticky("db").count(1), 15);
    world.deregister(key("db"), false);
    world.run_for(Nanos::from_hours(24));
    collect(&mut world);
    world.submit(&sticky("db").count(2).does("more"), 15);
    assert_eq!((disks_in_use(&world), world.hosts("db")), (disks, hosts));
}

#[test]
fn a_slot_prefers_the_disk_that_it_ran_on_last() {
    let mut world = World::of_nodes(&["a"]);
    world.submit(&sticky("db"), 15);
    let first = disks_in_use(&world);
    world.add_node(jobs::node("b"));
    drain(&mut world, "a", true);
    world.submit(&sticky("db").does("name no image"), 15);
    drain(&mut world, "a", false);
    world.submit(&sticky("db"), 15);
    assert_eq!(disks_in_use(&world), first, "nothing has run on the other disk");

    drain(&mut world, "a", true);
    world.advance(15);
    drain(&mut world, "a", false);
    world.submit(&sticky("db").does("more"), 15);
    assert_eq!(world.hosts("db"), "b");
    assert_eq!(disks_on(&world, "a"), (1, 0));
}

#[test]
fn a_slot_stays_with_the_data_of_an_allocation_that_has_come_back() {
    let mut world = World::of_nodes(&["a"]);
    let job = sticky("db").group("Disconnect", json!({"LostAfter": 3600 * SECOND}));
    world.submit(&job, 15);
    world.add_node(jobs::node("b"));
    world.disconnect(&node("a"));
    world.advance(60);
    assert_eq!(world.hosts("db"), "b");

    world.reconnect(&node("a"));
    world.advance(15);
    world.submit(&job.does("more"), 15);
    assert_eq!(world.hosts("db"), "a");
}

#[test]
fn a_revert_returns_to_the_data_from_before_the_rollout() {
    let mut world = World::of_nodes(&["a"]);
    let job = sticky("db").group("Update", json!({"AutoRevert": true}));
    world.submit(&job, 15);
    let disks = disks_in_use(&world);
    world.add_node(jobs::node("b"));

    world.submit(&job.does("crash").constraint("${node.unique.name}", "=", "b"), 900);
    assert_eq!((disks_on(&world, "b"), disks_in_use(&world)), ((1, 0), disks));
}

#[test]
fn a_canary_makes_room_for_the_allocation_that_takes_over_the_data() {
    let mut world = World::of_nodes(&["a"]);
    let job = sticky("db").group("Update", json!({"Canary": 1, "AutoPromote": true}));
    world.submit(&job.clone().memory(600), 15);
    let disks = disks_in_use(&world);

    world.submit(&job.memory(1200), 60);
    assert_eq!(world.rollout("db").status, DeploymentStatus::Successful);
    assert_eq!(disks_in_use(&world), disks);
}

#[test]
fn a_canary_stands_in_while_its_slot_keeps_the_disk() {
    let mut world = World::of_nodes(&["a"]);
    let job = sticky("db").group("Update", json!({"Canary": 1, "MinHealthyTime": 3 * SECOND}));
    world.submit(&job, 15);
    let disks = disks_in_use(&world);
    world.submit(&job.does("more"), 15);
    assert!(world.promote(&key("db")));
    for _ in 0..300 {
        world.run_for(Nanos::from_millis(50));
        assert!(world.running("db").iter().any(|it| it.is_wanted()), "nothing serves");
    }
    assert_eq!((disks_in_use(&world), world.versions("db")), (disks, vec![1]));
    let rollout = world.rollout("db");
    assert_eq!(rollout.status, DeploymentStatus::Successful);
    assert_eq!(rollout.task_groups["g"].healthy_allocs, 1);
}

#[test]
fn disks_go_with_a_purge_or_on_request_and_the_node_is_told_until_it_has_heard() {
    for purges in [true, false] {
        let mut world = World::of_nodes(&["a"]);
        world.submit(&sticky("db"), 15);
        let first = disks_in_use(&world);
        let delete = || Command::DeleteDisks { job: key("db") };
        assert!(world.write(delete()).is_err(), "the job runs");
        world.deregister(key("db"), purges);
        if !purges {
            world.write(delete()).unwrap();
        }
        world.run_for(Nanos::from_hours(24));
        assert!(world.state.entry(&key("db")).is_none());
        assert_eq!(disks_on(&world, "a"), (0, 1));
        world.submit(&sticky("db"), 15);
        assert_eq!(disks_on(&world, "a"), (1, 0));
        assert_ne!(disks_in_use(&world), first);
    }
}

#[test]
fn what_ran_before_an_upgrade_gets_a_disk_and_is_not_restarted() {
    let mut world = World::new(0);
    world.state = State::default();
    world.add_node(jobs::node("a"));
    world.submit(&sticky("db"), 15);
    assert_eq!(disks_on(&world, "a"), (0, 0));
    let before = world.running("db").remove(0);
    world.write(Command::RaiseProtocolLevel { level: PROTOCOL_LEVEL }).unwrap();
    collect(&mut world);
    let after = world.running("db").remove(0);
    assert_eq!((&after.id, &after.task_states), (&before.id, &before.task_states));
    assert_eq!((disks_on(&world, "a"), after.sticky_disk.is_empty()), ((1, 0), false));
}

#[test]
fn a_jump_of_the_clock_moves_no_deadline() {
    for hours in [24, -24] {
        let mut world = World::of_nodes(&["a"]);
        let update = json!({"ProgressDeadline": 600 * SECOND});
        world.submit(&service("db").memory(1 << 20).group("Update", update), 500);
        let by = Nanos::from_hours(hours);
        world.now = world.now + by;
        world.write(Command::ShiftDeadlines { by }).unwrap();
        world.advance(99);
        assert_eq!(world.rollout("db").status, DeploymentStatus::Running);
        world.advance(2);
        assert_eq!(world.rollout("db").status, DeploymentStatus::Failed);
    }
}
