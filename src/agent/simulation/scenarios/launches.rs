//! Scenarios for periodic, batch and sysbatch jobs.

use serde_json::{Value, json};

use crate::agent::simulation::jobs::{self, JobBuilder};
use crate::agent::simulation::world::{START, World, key};
use crate::model::{ClientStatus, Nanos};

fn periodic(block: Value) -> JobBuilder {
    JobBuilder::new("cron", "batch").job("Periodic", block)
}

fn launches(world: &World) -> usize {
    world.state.children(&key("cron")).count()
}

#[test]
fn a_periodic_job_is_launched_by_each_of_its_crons() {
    let mut world = World::of_nodes(&["a"]);
    world.submit(
        &periodic(json!({"Specs": ["*/10 * * * *", "5 1 * * *"], "TimeZone": "Europe/Berlin"})),
        21 * 60,
    );
    let parent = key("cron");
    let minutes = world
        .state
        .children(&parent)
        .map(|child| (child.current.submitted - START).0 / 60 / jobs::SECOND);
    assert_eq!(minutes.collect::<Vec<_>>(), [5, 10, 20]);
}

#[test]
fn prohibit_overlap_skips_a_turn() {
    for (prohibit, expected) in [(false, 4), (true, 2)] {
        let mut world = World::of_nodes(&["a"]);
        let job =
            periodic(json!({"Spec": "* * * * *", "ProhibitOverlap": prohibit})).does("linger");
        world.submit(&job, 4 * 60 + 1);
        assert_eq!(launches(&world), expected);
    }
}

#[test]
fn one_launch_makes_up_for_a_week_of_downtime() {
    let mut world = World::of_nodes(&["a"]);
    world.submit(&periodic(json!({"Spec": "* * * * *"})), 30);
    world.now = world.now + Nanos::from_hours(7 * 24);
    world.change_leader();
    world.advance(20);
    assert_eq!(launches(&world), 1);
}

#[test]
fn a_sysbatch_job_runs_once_on_each_node() {
    let mut world = World::of_nodes(&["a", "b"]);
    world.submit(&JobBuilder::new("probe", "sysbatch"), 600);
    let statuses = world.state.allocs().map(|alloc| alloc.client_status);
    assert_eq!(statuses.collect::<Vec<_>>(), [ClientStatus::Complete; 2]);
    assert!(world.entry("probe").finished.is_some());
}

#[test]
fn a_batch_that_is_larger_than_its_node_runs_in_turns() {
    let mut world = World::of_nodes(&["a"]);
    world.submit(&JobBuilder::new("import", "batch").count(20).memory(1000), 60);
    assert_eq!(
        world.state.allocs().filter(|it| it.client_status == ClientStatus::Complete).count(),
        20
    );
    assert!(world.entry("import").finished.is_some());
}
