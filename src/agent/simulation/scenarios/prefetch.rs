//! A replacement fetches what it needs before the old allocation is stopped.

use serde_json::json;

use crate::agent::control::state::{Command, Drain};
use crate::agent::simulation::jobs::{JobBuilder, MEMORY_MB, SECOND, service};
use crate::agent::simulation::world::World;
use crate::model::{AllocId, DeploymentStatus};

fn web() -> JobBuilder {
    let update = json!({"MinHealthyTime": SECOND, "HealthyDeadline": 10 * SECOND, "ProgressDeadline": 200 * SECOND});
    service("web").with_artifact().count(2).group("Update", update)
}

fn ids(world: &World) -> Vec<AllocId> {
    world.running("web").iter().map(|it| it.id.clone()).collect()
}

#[test]
fn a_slow_pull_costs_no_copy_and_does_not_count_against_the_healthy_deadline() {
    let mut world = World::of_nodes(&["a", "b"]);
    world.submit(&web(), 5);
    let before = ids(&world);
    world.submit(&web().does("pull slowly"), 40);
    assert_eq!(ids(&world), before);
    world.advance(60);
    assert_eq!(
        (world.versions("web"), world.rollout("web").status),
        (vec![1, 1], DeploymentStatus::Successful)
    );
    assert_eq!(world.rollout("web").task_groups["g"].placed_allocs, 2);
}

#[test]
fn a_missing_image_costs_nothing_and_a_stopped_copy_returns_in_the_old_version() {
    let mut world = World::of_nodes(&["a"]);
    world.submit(&web(), 5);
    let before = ids(&world);
    world.submit(&web().does("name no image"), 600);
    assert_eq!(
        (ids(&world), world.rollout("web").status),
        (before.clone(), DeploymentStatus::Failed)
    );
    for alloc in before {
        let eval = world.eval_id();
        world.write(Command::StopAlloc { alloc, eval }).unwrap();
    }
    world.advance(5);
    assert_eq!(world.versions("web"), [0, 0]);
}

#[test]
fn a_fetch_that_failed_is_tried_again_and_the_rollout_carries_on() {
    let mut world = World::of_nodes(&["a"]);
    let job = web().group("RestartPolicy", json!({"Attempts": 0}));
    world.submit(&job, 5);
    let before = ids(&world);
    world.submit(&job.does("find no registry"), 20);
    assert_eq!(ids(&world), before);
    world.advance(100);
    assert_eq!(
        (world.versions("web"), world.rollout("web").status),
        (vec![1, 1], DeploymentStatus::Successful)
    );
}

#[test]
fn a_full_node_and_a_static_port_still_roll() {
    let update = json!({"MaxParallel": 2, "MinHealthyTime": SECOND});
    for (job, count) in [
        (web().memory(MEMORY_MB / 2).group("Update", update), 2),
        (web().count(1).static_port(80), 1),
    ] {
        let mut world = World::of_nodes(&["a"]);
        world.submit(&job, 5);
        world.submit(&job.does("pull slowly"), 40);
        assert_eq!(
            (world.versions("web"), world.why_blocked("web")),
            (vec![0; count], String::new())
        );
        world.advance(10);
        assert_eq!(world.versions("web"), vec![1; count]);
    }
}

#[test]
fn a_drain_moves_a_copy_once_the_new_node_has_fetched() {
    let mut world = World::of_nodes(&["a"]);
    world.submit(&web().count(1).does("pull slowly"), 5);
    world.add_node(crate::agent::simulation::jobs::node("b"));
    let drain = Some(Drain::new(None, world.now, false));
    world.write(Command::SetNodeDrain { node: "a".to_owned().into(), drain }).unwrap();
    world.advance(40);
    assert_eq!(world.hosts("web"), "a");
    world.advance(10);
    assert_eq!(world.hosts("web"), "b");
    assert_eq!(world.entry("web").allocs.len(), 2);
}

#[test]
fn a_system_job_fetches_on_max_parallel_nodes_at_once() {
    let update = json!({"MaxParallel": 2, "MinHealthyTime": SECOND, "Stagger": 30 * SECOND});
    let job = JobBuilder::new("web", "system").with_artifact().group("Update", update);
    let mut world = World::of_nodes(&["a", "b", "c"]);
    world.submit(&job, 5);
    world.submit(&job.does("pull slowly"), 50);
    assert_eq!(world.versions("web").iter().sum::<u64>(), 2);
    world.advance(80);
    assert_eq!(world.versions("web"), [1; 3]);
}

#[test]
fn a_release_that_cannot_be_fetched_does_not_hold_up_a_drain() {
    let mut world = World::of_nodes(&["a"]);
    world.submit(&web().count(1), 5);
    world.add_node(crate::agent::simulation::jobs::node("b"));
    world.submit(&web().count(1).does("name no image"), 20);
    let drain = Some(Drain::new(None, world.now, false));
    world.write(Command::SetNodeDrain { node: "a".to_owned().into(), drain }).unwrap();
    world.advance(5);
    assert_eq!((world.hosts("web"), world.versions("web")), ("b".into(), vec![0]));
}
