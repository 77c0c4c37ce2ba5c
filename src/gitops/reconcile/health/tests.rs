//! The judgement of health over time, on made-up allocations.

use serde_json::json;

use super::{Health, HealthFacts, Trouble};
use crate::gitops::reconcile::JobView;
use crate::model::{
    Allocation, ClientStatus, DesiredStatus, Nanos, TaskEvent, TaskEventKind, TaskPhase, TaskState,
    Time,
};

fn at(second: i64) -> Time {
    Time::default() + Nanos::from_secs(1000 + second)
}

/// An allocation whose task starts at the first of these seconds, crashes at the next, and so on.
fn alloc(id: &str, seconds: &[i64]) -> Allocation {
    let mut task = TaskState::default();
    for run in seconds.chunks(2) {
        // A restart takes some time, however short its delay is.
        task.events.push(TaskEvent::new(TaskEventKind::Started, at(run[0]) + Nanos(1), ""));
        (task.state, task.started_at) = (TaskPhase::Running, Some(at(run[0])));
        if let Some(&end) = run.get(1) {
            let exit = TaskEvent::new(TaskEventKind::Terminated, at(end), "Exited with code 3");
            task.events.extend([
                TaskEvent { exit_code: 3, ..exit },
                TaskEvent::new(TaskEventKind::Restarting, at(end), ""),
            ]);
            task.state = TaskPhase::Pending;
        }
    }
    Allocation {
        id: id.to_owned().into(),
        name: "web.g[0]".into(),
        task_group: "g".into(),
        node_name: "one".into(),
        client_status: if task.state == TaskPhase::Running {
            ClientStatus::Running
        } else {
            ClientStatus::Pending
        },
        task_states: [("t".to_owned(), task)].into(),
        ..Allocation::default()
    }
}

fn service(allocations: Vec<Allocation>) -> HealthFacts {
    let job = json!({"ID": "web", "Stable": true, "TaskGroups": [{"Name": "g", "Tasks": [{"Name": "t"}]}]});
    let view =
        JobView { job: serde_json::from_value(job).unwrap(), allocations, ..JobView::default() };
    HealthFacts { view, ..HealthFacts::default() }
}

#[test]
fn a_loop_of_any_pace_is_never_healthy_and_its_end_is_seen() {
    for (run, delay) in [(1, 0), (2, 2), (9, 15), (30, 15), (240, 1), (590, 60)] {
        let times =
            Vec::from_iter((0..4).flat_map(|nth| [nth * (run + delay), nth * (run + delay) + run]));
        for second in times[3]..=times[7] {
            let so_far = Vec::from_iter(times.iter().copied().filter(|it| *it <= second));
            let judgement = service(vec![alloc("a", &so_far)]).judge(at(second));
            assert_eq!(judgement.health, Health::Degraded, "runs of {run} s, at {second} s");
            assert!(judgement.why.unwrap().starts_with("crash loop: "));
        }
        let mended = service(vec![alloc("a", &[&times[..], &[times[7] + 1]].concat())]);
        let settles_at = mended.judge(at(times[7] + 1)).settles_at.unwrap();
        assert!(settles_at <= at(times[7] + 602));
        assert_eq!(mended.judge(settles_at).health, Health::Healthy);
    }
}

#[test]
fn crashes_that_are_far_apart_are_no_loop() {
    let facts = service(vec![alloc("a", &[0, 4000, 4001, 8000, 8001])]);
    assert_eq!(facts.judge(at(8002)).why.unwrap(), "restarted after task t: Exited with code 3");
    assert_eq!(facts.judge(at(8012)).health, Health::Healthy);
}

#[test]
fn a_restart_by_hand_does_not_bring_an_old_loop_back() {
    let mut alloc = alloc("a", &[0, 2, 3, 5, 6]);
    let asked = [TaskEventKind::RestartSignaled, TaskEventKind::Killed, TaskEventKind::Started];
    for task in alloc.task_states.values_mut() {
        task.events.extend(asked.clone().map(|kind| TaskEvent::new(kind, at(30), "")));
        task.started_at = Some(at(30));
    }
    assert_eq!(service(vec![alloc]).judge(at(31)).health, Health::Healthy);
}

#[test]
fn a_loop_is_followed_through_replacements() {
    let mut line = vec![alloc("a", &[0, 20]), alloc("b", &[25, 45]), alloc("c", &[50])];
    for nth in 0..2 {
        (line[nth].next_allocation, line[nth + 1].previous_allocation) =
            (line[nth + 1].id.clone(), line[nth].id.clone());
        line[nth].client_status = ClientStatus::Failed;
    }
    let judgement = service(line).judge(at(69));
    let trouble = Trouble::Task {
        summary: "crash loop: task t exited with code 3".into(),
        log: Some("b".to_owned().into()),
    };
    assert_eq!((judgement.health, judgement.trouble), (Health::Degraded, Some(trouble)));
}

#[test]
fn a_move_neither_brings_an_old_loop_back_nor_ends_a_recent_one() {
    let old = Allocation {
        client_status: ClientStatus::Lost,
        desired_status: DesiredStatus::Stop,
        ..alloc("a", &[0, 200, 201, 400, 401])
    };
    let judge = |moved, started| {
        let new = Allocation {
            previous_allocation: old.id.clone(),
            create_index: 1,
            create_time: at(moved),
            ..alloc("b", &[started])
        };
        let old = Allocation { next_allocation: new.id.clone(), ..old.clone() };
        service(vec![old, new]).judge(at(started + 1))
    };
    assert_eq!(judge(5000, 5000).health, Health::Healthy);
    // Time in which nothing ran proves nothing.
    for started in [410, 5000] {
        assert!(judge(410, started).why.unwrap().starts_with("crash loop: "));
    }
}

#[test]
fn a_lost_node_is_blamed_only_until_its_slot_runs_again() {
    let lost = Allocation {
        client_status: ClientStatus::Lost,
        desired_status: DesiredStatus::Stop,
        ..alloc("a", &[0])
    };
    let replaced_by = |seconds| {
        service(vec![lost.clone(), Allocation { create_index: 1, ..alloc("b", seconds) }])
            .judge(at(11))
    };
    assert_eq!(replaced_by(&[]).why.unwrap(), "its node one was lost");
    assert!(matches!(replaced_by(&[9, 10]).trouble, Some(Trouble::Task { .. })));
    assert_eq!(replaced_by(&[9]).health, Health::Healthy);
}

#[test]
fn a_check_that_was_not_seen_is_not_called_healthy() {
    let running = || service(vec![alloc("a", &[0])]);
    assert_eq!(
        HealthFacts { has_unseen_checks: true, ..running() }.judge(at(1)).health,
        Health::Running
    );
    assert_eq!(
        HealthFacts { unread_checks: Some(String::new()), ..running() }.judge(at(1)).health,
        Health::Unknown
    );
}
