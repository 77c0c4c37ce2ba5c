//! Scenarios for rolling updates, canaries and reverts.

use serde_json::{Value, json};

use crate::agent::control::state::Command;
use crate::agent::simulation::jobs::{JobBuilder, MEMORY_MB, SECOND, service};
use crate::agent::simulation::world::{World, key};
use crate::model::{ClientStatus, DeploymentStatus, Nanos};

/// A service with three allocations that is healthy at version 0.
fn settled(update: Value) -> (World, JobBuilder) {
    let (mut world, web) =
        (World::of_nodes(&["a"]), service("web").count(3).group("Update", update));
    world.submit(&web, 15);
    assert_eq!(world.rollout("web").status, DeploymentStatus::Successful);
    (world, web)
}

fn ids(world: &World) -> Vec<String> {
    world.running("web").iter().map(|alloc| alloc.id.to_string()).collect()
}

#[test]
fn a_rollout_takes_max_parallel_at_a_time_after_min_healthy_time() {
    let (mut world, web) = settled(json!({"MaxParallel": 2}));
    world.submit(&web.does("more"), 9);
    assert_eq!(world.versions("web"), [1, 1, 0]);
    world.advance(3);
    assert_eq!(world.versions("web"), [1, 1, 1]);
    assert!(world.rollout("web").is_active());
    world.advance(10);
    assert_eq!(world.rollout("web").status, DeploymentStatus::Successful);
}

#[test]
fn a_change_in_place_restarts_nothing() {
    let (mut world, web) = settled(json!({}));
    let before = ids(&world);
    world.submit(&web.count(4).task("KillTimeout", 9 * SECOND), 15);
    assert_eq!(world.versions("web"), [1; 4]);
    assert_eq!(ids(&world)[..3], before);
    assert_eq!(world.rollout("web").status, DeploymentStatus::Successful);
}

#[test]
fn a_job_that_fills_its_node_and_has_a_static_port_rolls_there() {
    let (mut world, web) =
        (World::of_nodes(&["a"]), service("web").memory(MEMORY_MB).static_port(80));
    world.submit(&web, 15);
    world.submit(&web.does("more"), 15);
    assert_eq!(world.versions("web"), [1]);
}

#[test]
fn nothing_is_stopped_for_a_replacement_that_cannot_be_placed() {
    let (mut world, web) = settled(json!({}));
    let before = ids(&world);
    world.submit(&web.memory(2 * MEMORY_MB), 599);
    assert!(world.rollout("web").is_active());
    world.advance(2);
    assert_eq!(world.rollout("web").status_description, "Failed due to progress deadline");
    assert_eq!(ids(&world), before);
}

#[test]
fn each_healthy_allocation_resets_the_progress_deadline() {
    let update = json!({"HealthyDeadline": 12 * SECOND, "ProgressDeadline": 15 * SECOND});
    let (mut world, web) = settled(update);
    world.submit(&web.does("more"), 35);
    assert_eq!(world.rollout("web").status, DeploymentStatus::Successful);
}

#[test]
fn canaries_wait_for_a_promotion_however_long() {
    let (mut world, web) = settled(json!({"Canary": 1}));
    world.submit(&web.does("more"), 5);
    assert!(!world.promote(&key("web")), "the canary is not healthy yet");
    world.run_for(Nanos::from_hours(24));
    assert_eq!(world.versions("web"), [0, 1, 0, 0]);
    assert!(world.promote(&key("web")));
    world.advance(30);
    assert_eq!(world.versions("web"), [1; 3]);
}

#[test]
fn blue_and_green_swap_at_once() {
    let (mut world, web) = settled(json!({"Canary": 3, "AutoPromote": true}));
    world.submit(&web.does("more"), 9);
    assert_eq!(world.running("web").len(), 6);
    world.advance(3);
    assert_eq!(world.versions("web"), [1; 3]);
    assert_eq!(world.rollout("web").status, DeploymentStatus::Successful);
}

#[test]
fn a_rollout_that_cannot_succeed_fails_at_once_and_reverts() {
    let (mut world, web) = settled(json!({"AutoRevert": true}));
    world.submit(&web.does("name no image"), 15);
    let [_, failed, revert] = &world.entry("web").deployments[..] else { panic!("no revert") };
    assert!(
        failed.status_description.ends_with("the pull failed) - rolling back to job version 0")
    );
    assert!(failed.is_reverting() && !revert.is_reverting());
    assert_eq!(revert.status, DeploymentStatus::Successful);
    assert_eq!(world.versions("web"), [2; 3]);
}

#[test]
fn a_failed_rollout_leaves_the_rest_on_the_old_version() {
    let (mut world, web) = settled(json!({}));
    world.submit(&web.does("crash"), 700);
    assert_eq!(world.rollout("web").status, DeploymentStatus::Failed);
    assert_eq!(world.rollout("web").reverted, Some(false));
    assert_eq!(world.versions("web"), [0, 0]);
}

#[test]
fn a_newer_version_cancels_the_rollout_in_progress() {
    let (mut world, web) = settled(json!({}));
    world.submit(&web.clone().does("crash"), 5);
    world.submit(&web.does("better"), 40);
    assert_eq!(world.entry("web").deployments[1].status, DeploymentStatus::Cancelled);
    assert_eq!(world.versions("web"), [2; 3]);
}

#[test]
fn a_system_job_rolls_node_by_node_with_its_stagger() {
    let (mut world, agent) =
        (World::of_nodes(&["a", "b", "c"]), JobBuilder::new("agent", "system"));
    let updated = |world: &World| world.versions("agent").iter().sum::<u64>();
    world.submit(&agent, 15);
    world.submit(&agent.does("more"), 29);
    assert_eq!(updated(&world), 1);
    world.advance(30);
    assert_eq!(updated(&world), 2);
    world.advance(15);
    assert_eq!(world.rollout("agent").status, DeploymentStatus::Successful);
}

#[test]
fn a_report_that_was_overtaken_changes_nothing() {
    let mut world = World::of_nodes(&["a"]);
    world.register(service("web").build(), false);
    let early = loop {
        world.now = world.step().unwrap();
        if let Some(sim_alloc) =
            world.sim_nodes.values().flat_map(|it| it.sim_allocs.values()).next()
        {
            break sim_alloc.lifecycle.report();
        }
    };
    assert_eq!(early.status, ClientStatus::Pending);
    world.advance(15);
    world.write(Command::Report(vec![early])).unwrap();
    assert_eq!(world.hosts("web"), "a");
}

#[test]
fn a_return_to_the_version_that_still_runs_replaces_only_what_was_touched() {
    let canaries = json!({"Canary": 2, "AutoPromote": true, "AutoRevert": true});
    for (bad_update, touched) in
        [(json!({"Canary": 2, "AutoRevert": true}), 0), (json!({"AutoRevert": true}), 1)]
    {
        let (mut world, web) = settled(canaries.clone());
        let before = ids(&world);
        let never_again = json!({"Attempts": 0, "Unlimited": false});
        world.submit(
            &web.does("crash").group("Update", bad_update).group("ReschedulePolicy", never_again),
            120,
        );
        assert_eq!(
            (world.versions("web"), world.rollout("web").status),
            (vec![2; 3], DeploymentStatus::Successful)
        );
        assert_eq!(ids(&world).iter().filter(|it| !before.contains(it)).count(), touched);
    }
}

#[test]
fn a_replacement_that_was_forced_does_not_end_the_delays() {
    let policy =
        json!({"Delay": 600 * SECOND, "DelayFunction": "exponential", "MaxDelay": 3600 * SECOND});
    let web = service("web")
        .does("crash")
        .group("RestartPolicy", json!({"Attempts": 0}))
        .group("ReschedulePolicy", policy);
    let mut world = World::of_nodes(&["a"]);
    world.submit(&web, 10);
    let eval = world.eval_id();
    world.write(Command::ForceReschedule { job: key("web"), eval }).unwrap();
    world.advance(500);
    assert_eq!(world.entry("web").allocs.len(), 2);
}
