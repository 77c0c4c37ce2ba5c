//! Scenarios for garbage collection and the bounds on a job's history.

use serde_json::json;

use crate::agent::control::state::{Command, Retention, State};
use crate::agent::simulation::jobs::{JobBuilder, SECOND, service};
use crate::agent::simulation::world::{World, key};
use crate::api::EventKind;
use crate::model::{ClientStatus, Nanos};

fn ended(world: &World) -> usize {
    world.state.allocs().filter(|alloc| alloc.has_ended()).count()
}

#[test]
fn a_hundred_frequent_periodic_jobs_never_wait_for_collection() {
    let mut world = World::of_nodes(&["a"]);
    for number in 0..100 {
        let job = JobBuilder::new(&format!("cron-{number}"), "batch")
            .job("Periodic", json!({"Spec": format!("{} * * * * * *", number % 60)}))
            .group("ShutdownDelay", 30 * SECOND)
            .task("ShutdownDelay", 30 * SECOND);
        world.register(job.build(), false);
    }
    for _ in 0..90 {
        world.advance(1);
        let pending = world.state.allocs().filter(|it| it.client_status == ClientStatus::Pending);
        assert!(
            pending.map(|alloc| world.now - alloc.create_time).all(|age| age < Nanos::from_secs(1))
        );
        assert!(ended(&world) <= world.retention.ended_allocs_per_node);
    }
    assert_eq!(ended(&world), 50);
    assert!(world.state.jobs().count() < 180, "children outlive their allocations");
}

#[test]
fn reschedule_limits_hold_after_the_failed_allocations_are_collected() {
    let mut world = World::of_nodes(&["a"]);
    world.retention.ended_allocs_per_node = 0;
    let policy = json!({
        "Attempts": 2, "Interval": 3600 * SECOND, "Delay": 5 * SECOND,
        "DelayFunction": "constant", "Unlimited": false,
    });
    let job = service("web").does("crash").group("RestartPolicy", json!({"Attempts": 0}));
    world.submit(&job.group("ReschedulePolicy", policy), 3000);
    assert_eq!(world.state.allocs().count(), 0);
    assert_eq!(world.rollout("web").task_groups["g"].placed_allocs, 3);
}

#[test]
fn ended_allocations_of_a_running_batch_job_go_by_age_and_on_demand() {
    let mut world = World::of_nodes(&["a"]);
    world.retention.max_age = Nanos::from_secs(60);
    world.submit(&JobBuilder::new("import", "batch").count(3).memory(2000).does("linger"), 149);
    assert_eq!(ended(&world), 1);
    world.advance(2);
    assert_eq!(ended(&world), 0);

    world.advance(30);
    assert_eq!(ended(&world), 1);
    world.write(Retention::everything(&world.state)).unwrap();
    world.advance(1);
    assert_eq!(
        world.sim_nodes.values().map(|sim_node| sim_node.sim_allocs.len()).sum::<usize>(),
        1
    );

    // An allocation that has succeeded does not run again after it is collected.
    world.advance(90);
    assert!(world.entry("import").finished.is_some());
}

#[test]
fn versions_rollouts_and_evaluations_are_bounded() {
    let mut world = World::of_nodes(&["a"]);
    world.retention.ended_allocs_per_node = 0;
    (0..30).for_each(|number| world.submit(&service("web").does(&number.to_string()), 12));
    let entry = world.entry("web");
    assert_eq!(
        (entry.versions().count(), entry.deployments.len(), entry.evaluations.len()),
        (6, 6, 8)
    );
}

#[test]
fn only_a_purge_or_a_collection_counts_as_the_deletion_of_a_job() {
    let mut world = World::of_nodes(&["a"]);
    world.submit(&service("web"), 30);
    world.submit(&service("db"), 30);
    assert!(world.running("web").iter().all(|alloc| alloc.delay_description().is_none()));
    let stop = |job, purge| Command::Deregister { job: key(job), purge, eval: Default::default() };
    world.state.apply(stop("web", false), world.now).unwrap();
    assert_eq!(world.state.latest_job_deletion(), 0);

    let purged = world.state.apply(stop("db", true), world.now).unwrap().index;
    world.advance(30);
    assert_eq!(world.state.latest_job_deletion(), purged);

    let collect = Command::Collect { allocs: Vec::new(), jobs: vec![key("web")] };
    let collected = world.state.apply(collect, world.now).unwrap().index;
    world.submit(&service("later"), 30);
    assert_eq!(world.state.restore_and_check().unwrap().latest_job_deletion(), collected);

    let mut older = serde_json::to_value(&world.state).unwrap();
    older.as_object_mut().unwrap().remove("job_deletion_index").unwrap();
    let restored = State::from_snapshot(older.to_string().as_bytes()).unwrap();
    assert_eq!(restored.latest_job_deletion(), world.state.jobs_index());
}

#[test]
fn a_failure_is_kept_through_a_flood_of_successes_and_of_another_jobs_failures() {
    let mut world = World::of_nodes(&["a"]);
    let once = |name| {
        let no_more = json!({"Attempts": 0, "Unlimited": false});
        JobBuilder::new(name, "batch")
            .group("RestartPolicy", json!({"Attempts": 0}))
            .group("ReschedulePolicy", no_more)
    };
    let often = json!({"Spec": "* * * * * * *"});
    world.submit(&once("import").does("crash"), 10);
    world.submit(&once("noisy").does("crash").job("Periodic", often.clone()), 0);
    world.submit(&once("busy").job("Periodic", often), 150);
    let kept = |job: &str| {
        world.state.allocs().filter(|it| it.has_ended() && it.top_job_id() == job).count()
    };
    assert_eq!((ended(&world), kept("import")), (50, 1));
    assert!(kept("busy") > 0 && kept("noisy") > 35, "the newest successes stay too");

    world.write(Retention::everything(&world.state)).unwrap();
    let restored = world.state.restore_and_check().unwrap();
    let logged = |kind, job| {
        restored.logged_events(Some(kind)).filter(|it| it.job() == Some(key(job))).count()
    };
    assert_eq!(
        [logged(EventKind::Failure, "import"), logged(EventKind::Failure, "noisy")],
        [1, 100]
    );
    assert_eq!([logged(EventKind::Launch, "noisy"), logged(EventKind::Launch, "busy")], [100, 0]);
}
