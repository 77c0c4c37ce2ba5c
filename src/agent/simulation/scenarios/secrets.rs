//! A changed variable goes through a group in turns.

use serde_json::json;

use crate::agent::control::state::Command;
use crate::agent::simulation::jobs::{JobBuilder, SECOND, node, service};
use crate::agent::simulation::node::SECRET;
use crate::agent::simulation::world::World;
use crate::model::{DEFAULT_NAMESPACE, Nanos, Variable};
use crate::testing::seeds::asked_for;

fn reader(count: u32, max_parallel: u32) -> JobBuilder {
    reader_that(count, max_parallel, false)
}

fn reader_that(count: u32, max_parallel: u32, reverts: bool) -> JobBuilder {
    let update = json!({"MaxParallel": max_parallel, "AutoRevert": reverts, "MinHealthyTime": 3 * SECOND, "HealthyDeadline": 30 * SECOND});
    service("web")
        .count(count)
        .group("Update", update)
        .group(
            "RestartPolicy",
            json!({"Attempts": 1, "Delay": 2 * SECOND, "Interval": 600 * SECOND}),
        )
        .group("ReschedulePolicy", json!({"Delay": 600 * SECOND, "DelayFunction": "constant"}))
        .task("Templates", json!([{"EmbeddedTmpl": "", "DestPath": "secrets/env"}]))
}

impl World {
    fn put_secret(&mut self, value: &str) {
        let (namespace, path, items) =
            (DEFAULT_NAMESPACE.into(), SECRET.into(), [("value".into(), value.into())].into());
        let variable = Variable { namespace, path, items, ..Variable::default() };
        self.write(Command::PutVariable { variable, expect_index: None }).unwrap();
    }

    /// The index of the value that each process has, of those that serve and are not about to exit.
    fn serving_values(&self) -> Vec<u64> {
        let all = self.sim_nodes.values().flat_map(|it| it.sim_allocs.values());
        let serving =
            all.filter(|it| it.processes.values().any(|it| it.has_started && it.next.is_none()));
        serving.map(|it| it.template.rendered.unwrap().0).collect()
    }

    fn secret(&self) -> &str {
        &self.state.variable(DEFAULT_NAMESPACE, SECRET).unwrap().items["value"]
    }

    #[track_caller]
    fn run_with_at_least(&mut self, serving: u32, millis: i64) {
        let end = self.now + Nanos::from_millis(millis);
        while let Some(next) = self.step().filter(|next| *next <= end) {
            let found = self.serving_values().len();
            assert!(found >= serving as usize, "{found} serve, and {serving} should");
            self.now = self.now.max(next);
        }
        self.now = end;
    }

    #[track_caller]
    fn assert_all_have_the_newest_value(&self, count: u32) {
        let newest = self.state.variable(DEFAULT_NAMESPACE, SECRET).unwrap().modify_index;
        assert_eq!(self.serving_values(), vec![newest; count as usize]);
        assert!(self.running("web").iter().all(|it| !it.inputs.as_ref().unwrap().is_in_flux()));
    }
}

#[test]
fn a_bad_value_stops_after_the_first_set_and_its_cure_waits_out_no_delay() {
    let mut world = World::of_nodes(&["a", "b", "c"]);
    world.put_secret("good");
    world.submit(&reader(5, 2), 10);
    world.put_secret("bad");
    world.run_with_at_least(3, 300_000);
    assert_eq!(world.serving_values().len(), 3);
    world.put_secret("better");
    world.run_with_at_least(3, 30_000);
    world.assert_all_have_the_newest_value(5);
}

#[test]
fn a_rollout_and_a_new_value_share_max_parallel() {
    for head_start in [0, 100, 1000, 3500] {
        let mut world = World::of_nodes(&["a", "b"]);
        world.put_secret("good");
        world.submit(&reader(4, 1), 10);
        world.put_secret("new");
        world.run_with_at_least(3, head_start);
        world.register(reader(4, 1).does("something else").build(), false);
        world.run_with_at_least(3, 60_000);
        world.assert_all_have_the_newest_value(4);
    }
}

#[test]
fn no_order_of_values_restarts_and_lost_reports_takes_down_more_than_max_parallel() {
    for seed in asked_for().unwrap_or(0..60) {
        eprintln!("TRUEUP_SEEDS={seed}..{}", seed + 1);
        let mut world = World::new(seed);
        let (count, max_parallel) = (world.rng.u32(2..6), world.rng.u32(1..3));
        ["a", "b", "c"].into_iter().for_each(|name| world.add_node(node(name)));
        world.put_secret("good");
        let reverts = seed % 2 == 0;
        world.submit(&reader_that(count, max_parallel, reverts), 10);
        world.injects_faults = true;
        for _ in 0..25 {
            let id = world.rng.choice(world.sim_nodes.keys()).unwrap().clone();
            match world.rng.u8(..6) {
                0 | 1 => world.put_secret("good"),
                2 => world.put_secret("bad"),
                3 => world.change_leader(),
                _ => {
                    world.sim_nodes.get_mut(&id).unwrap().restart(false, world.now, &mut world.rng)
                }
            }
            let millis = 1 << world.rng.u8(..17);
            world.run_with_at_least(count - max_parallel, millis);
        }
        world.injects_faults = false;
        if !reverts {
            world.put_secret("good");
        }
        world.run_with_at_least(count - max_parallel, 700_000);
        world.assert_all_have_the_newest_value(count);
    }
}

#[test]
fn a_bad_value_that_comes_with_a_new_version_takes_down_no_more() {
    let mut world = World::of_nodes(&["a", "b"]);
    world.put_secret("good");
    world.submit(&reader(2, 1), 10);
    world.put_secret("bad");
    world.register(reader(2, 1).does("something else").build(), false);
    world.run_with_at_least(1, 900_000);
}

#[test]
fn auto_revert_puts_back_the_last_value_that_was_proven_and_keeps_no_older_one() {
    for count in [1, 3] {
        let mut world = World::of_nodes(&["a"]);
        world.put_secret("first");
        world.submit(&reader_that(count, 1, true), 10);
        world.put_secret("second");
        world.advance(30);
        assert!(
            !String::from_utf8(world.state.to_snapshot().unwrap()).unwrap().contains("\"first\"")
        );
        for value in ["unproven", "bad"] {
            world.put_secret(value);
            world.run_with_at_least(count - 1, 500);
        }
        world.run_with_at_least(count - 1, 30_000);
        assert_eq!(world.secret(), "second");
        world.assert_all_have_the_newest_value(count);
    }
}

#[test]
fn a_value_is_put_back_with_the_version_that_failed_on_it() {
    let mut world = World::of_nodes(&["a"]);
    world.put_secret("good");
    world.submit(&reader_that(2, 1, true), 10);
    world.register(reader_that(2, 1, true).does("something else").build(), false);
    world.put_secret("bad");
    world.run_with_at_least(1, 120_000);
    assert_eq!(world.secret(), "good");
    world.assert_all_have_the_newest_value(2);
}

#[test]
fn a_second_bad_value_is_reverted_however_soon_it_follows_the_first() {
    for pause in (0..12_000).step_by(500) {
        let mut world = World::of_nodes(&["a"]);
        world.put_secret("good");
        world.submit(&reader_that(1, 1, true), 10);
        for milliseconds in [pause, 60_000] {
            world.put_secret("bad");
            world.run_with_at_least(0, milliseconds);
        }
        assert_eq!(world.secret(), "good", "{pause}");
    }
}

#[test]
fn a_value_that_was_rotated_out_during_a_rollout_does_not_return() {
    let mut world = World::of_nodes(&["a"]);
    let update = json!({"Canary": 1, "AutoRevert": true, "MinHealthyTime": SECOND});
    let job = reader(1, 1).group("Update", update);
    world.put_secret("first");
    world.submit(&job, 10);
    world.submit(&job.does("something else"), 10);
    for value in ["second", "bad"] {
        world.put_secret(value);
        world.advance(30);
    }
    assert_eq!(world.secret(), "second");
}
