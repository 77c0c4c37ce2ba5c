//! Scenarios for nodes that disconnect, drain, become ineligible or are removed.

use serde_json::{Value, json};

use crate::agent::control::state::{Command, Drain};
use crate::agent::simulation::jobs::{self, JobBuilder, SECOND, service};
use crate::agent::simulation::world::World;
use crate::model::{Nanos, NodeId};

fn a() -> NodeId {
    "a".to_owned().into()
}

/// A cluster in which these jobs run on node `a`, and node `b` is empty.
fn on_a(builders: &[JobBuilder]) -> World {
    let mut world = World::of_nodes(&["a"]);
    builders.iter().for_each(|builder| world.register(builder.build(), false));
    world.advance(15);
    world.add_node(jobs::node("b"));
    world.advance(1);
    world
}

fn disconnected_with(disconnect: Value) -> World {
    let mut world = on_a(&[service("web").group("Disconnect", disconnect)]);
    world.disconnect(&a());
    world.advance(15);
    world
}

fn after_return(mut world: World) -> String {
    world.reconnect(&a());
    world.advance(15);
    let sim_allocs = world.sim_nodes.values().flat_map(|sim_node| sim_node.sim_allocs.values());
    assert_eq!(sim_allocs.filter(|sim_alloc| !sim_alloc.processes.is_empty()).count(), 1);
    world.hosts("web")
}

fn drain(world: &mut World, deadline: Option<i64>) {
    let drain = Some(Drain::new(deadline.map(Nanos::from_secs), world.now, false));
    world.write(Command::SetNodeDrain { node: a(), drain }).unwrap();
}

#[test]
fn a_lost_nodes_work_moves_and_its_stale_copy_stops_when_it_returns() {
    let world = disconnected_with(Value::Null);
    assert_eq!(world.hosts("web"), "b");
    assert_eq!(after_return(world), "b");
}

#[test]
fn within_lost_after_the_group_chooses_which_copy_stays() {
    for (reconcile, kept) in
        [("keep_original", "a"), ("longest_running", "a"), ("keep_replacement", "b")]
    {
        let world = disconnected_with(json!({"LostAfter": 60 * SECOND, "Reconcile": reconcile}));
        assert_eq!(world.hosts("web"), "b");
        assert_eq!(after_return(world), kept, "{reconcile}");
    }
    let mut late =
        disconnected_with(json!({"LostAfter": 60 * SECOND, "Reconcile": "keep_original"}));
    late.advance(60);
    assert_eq!(after_return(late), "b");
}

#[test]
fn without_replace_there_is_never_a_second_copy() {
    let mut world = disconnected_with(json!({"LostAfter": 60 * SECOND, "Replace": false}));
    world.run_for(Nanos::from_hours(24));
    assert_eq!(world.hosts("web"), "");
    assert_eq!(after_return(world), "a");
}

#[test]
fn the_replacement_waits_until_the_node_has_stopped_its_copy() {
    let mut world = disconnected_with(json!({"StopOnClientAfter": 60 * SECOND}));
    // The node is down after 10 s, and its task then has 5 s to obey its signal.
    world.advance(59);
    assert_eq!(world.hosts("web"), "");
    world.advance(2);
    assert_eq!(world.hosts("web"), "b");
}

#[test]
fn a_removed_nodes_work_moves_whatever_its_group_tolerates() {
    let mut world = disconnected_with(json!({"Replace": false}));
    world.write(Command::RemoveNode { node: a() }).unwrap();
    world.advance(1);
    assert_eq!(world.hosts("web"), "b");
}

#[test]
fn a_drain_moves_services_one_healthy_copy_at_a_time_and_system_jobs_last() {
    let mut world = on_a(&[service("web").count(3), JobBuilder::new("agent", "system")]);
    drain(&mut world, None);
    for (web, agent) in [("a a b", "a b"), ("a b b", "a b"), ("b b b", "b")] {
        world.advance(9);
        assert_eq!((&*world.hosts("web"), &*world.hosts("agent")), (web, agent));
    }
}

#[test]
fn a_drain_stops_what_cannot_move_only_at_its_deadline() {
    let pinned = service("web").constraint("${node.unique.name}", "=", "a");
    let mut world = on_a(&[pinned, JobBuilder::new("import", "batch").does("linger")]);
    drain(&mut world, Some(30));
    world.advance(29);
    assert_eq!([world.hosts("web"), world.hosts("import")], ["a", "a"]);
    world.advance(2);
    assert_eq!([world.hosts("web"), world.hosts("import")], ["", "b"]);
}

#[test]
fn an_ineligible_node_keeps_its_work_and_gets_no_more() {
    let agent = JobBuilder::new("agent", "system");
    let mut world = on_a(&[service("web"), agent.clone()]);
    world.write(Command::SetNodeEligibility { node: a(), eligible: false }).unwrap();
    world.submit(&service("web").count(3), 15);
    world.submit(&agent.does("more"), 60);
    assert_eq!(world.hosts("web"), "a b b");
    let version_on = |world: &World, node: &str| {
        world.running("agent").iter().find(|it| it.node_name == node).map(|it| it.job_version)
    };
    assert_eq!([version_on(&world, "a"), version_on(&world, "b")], [Some(0), Some(1)]);
    assert!(world.entry("agent").current.stable);

    // A script check is a command too, so it is not added in place there.
    let check = json!({"Name": "c", "Type": "script", "Command": "id"});
    let checked =
        service("web").count(3).task("Services", json!([{"Name": "s", "Checks": [check]}]));
    world.submit(&checked.group("Update", json!({"HealthCheck": "task_states"})), 60);
    assert_eq!(world.hosts("web"), "b b b");

    world.write(Command::SetNodeEligibility { node: a(), eligible: true }).unwrap();
    world.advance(15);
    assert_eq!(world.versions("agent"), [1, 1]);
}
