//! Scenarios for periodic, batch and sysbatch jobs.

use serde_json::{Value, json};

use crate::agent::control::state::Command;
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
    world.add_node(jobs::node("c"));
    world.change_leader();
    world.advance(60);
    assert_eq!(world.state.allocs().count(), 2, "what has finished stays finished");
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

#[test]
fn only_the_newest_launch_waits_for_a_node_and_it_goes_with_its_job() {
    for prohibit in [false, true] {
        let mut world = World::of_nodes(&["a"]);
        let job = periodic(json!({"Spec": "* * * * *", "ProhibitOverlap": prohibit}));
        world.submit(&job.memory(1 << 20), 10 * 60 + 30);
        let waiting = |world: &World| {
            let parent = key("cron");
            let waiting = world.state.children(&parent).filter(|it| it.finished.is_none());
            Vec::from_iter(waiting.map(|it| (it.current.submitted - START).0 / 60 / jobs::SECOND))
        };
        assert_eq!(waiting(&world), [10]);
        world.deregister(key("cron"), prohibit);
        world.advance(1);
        assert_eq!(waiting(&world), [0; 0]);
    }
}

#[test]
fn a_schedule_goes_on_after_the_clock_is_set_back() {
    for seconds_ahead in [0, 150] {
        let mut world = World::of_nodes(&["a"]);
        world.now = START + Nanos::from_hours(24);
        world.submit(&periodic(json!({"Spec": "* * * * *"})), seconds_ahead);
        let before = launches(&world);
        world.now = START + Nanos::from_secs(1);
        world.advance(3 * 60);
        assert_eq!(launches(&world), before + 3);
    }
}

#[test]
fn a_turn_that_comes_again_is_not_launched_again_although_its_launch_is_gone() {
    let mut world = World::of_nodes(&["a"]);
    world.submit(&periodic(json!({"Spec": "* * * * *"})), 3 * 60 + 30);
    let parent = key("cron");
    for child in Vec::from_iter(world.state.children(&parent).map(|it| it.current.job.key())) {
        world.deregister(child, true);
    }
    world.advance(1);
    world.now = START + Nanos::from_secs(1);
    world.advance(4 * 60);
    let launched = world.state.children(&parent).filter(|it| !it.purged);
    let minutes = launched.map(|it| (it.current.submitted - START).0 / 60 / jobs::SECOND);
    assert_eq!(Vec::from_iter(minutes), [4]);
}

#[test]
fn an_idempotency_token_makes_one_child_and_a_stopped_job_none() {
    let mut world = World::of_nodes(&["a"]);
    world.submit(&JobBuilder::new("cron", "batch").job("ParameterizedJob", json!({})), 1);
    let dispatch = |world: &mut World, suffix: &str, token: &str| {
        let parent = &world.entry("cron").current.job;
        let mut child = parent.dispatched_child(START, suffix, Default::default(), None);
        child.dispatch_idempotency_token = Some(token.to_owned());
        world.write(Command::Launch { child: child.into(), eval: Default::default() }).is_ok()
    };
    assert!(dispatch(&mut world, "1", "first"));
    assert!(!dispatch(&mut world, "2", "first"));
    assert!(dispatch(&mut world, "3", "second"));
    world.deregister(key("cron"), false);
    assert!(!dispatch(&mut world, "4", "third"));
}
