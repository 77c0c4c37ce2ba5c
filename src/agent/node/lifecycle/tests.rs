//! Tests that run whole allocations on a virtual clock.

use serde_json::{Value, json};

use super::*;
use crate::model::{Allocation, ClientStatus, DesiredStatus, Job, Nanos, TaskEventKind, Time};

const SECOND: i64 = 1_000_000_000;

struct Harness {
    alloc: Allocation,
    job: Job,
    machine: AllocStateMachine,
    now: MonotonicTime,
}

/// The wall clock jumps by days, both ways, from each second to the next. No test may notice.
fn on_both_clocks(monotonic: MonotonicTime) -> Now {
    let days = monotonic.0 / SECOND * 7919 % 101;
    Now { wall: Time(days * 86_400 * SECOND), monotonic }
}

impl Harness {
    fn new(kind: &str, mut group: Value) -> Self {
        group["Name"] = "g".into();
        let mut job: Job =
            serde_json::from_value(json!({"ID": "j", "Type": kind, "TaskGroups": [group]}))
                .unwrap();
        job.canonicalize();
        let alloc = Allocation { task_group: "g".into(), ..Allocation::default() };
        let now = MonotonicTime(1000 * SECOND);
        Self { machine: AllocStateMachine::new(&alloc, &job, on_both_clocks(now)), alloc, job, now }
    }

    /// Returns a service in a rollout, whose only task `web` has started.
    fn rolling(mut group: Value) -> Self {
        group["Tasks"] = json!([{"Name": "web"}]);
        let mut harness = Self::new("service", group);
        harness.alloc.deployment_id = "first".to_owned().into();
        harness.assign();
        harness.started("web");
        harness
    }

    /// Applies the event, and returns its effects as a text such as "start a, stop b".
    fn step(&mut self, event: Event) -> String {
        let words =
            self.machine.step(event, on_both_clocks(self.now)).into_iter().map(
                |effect| match effect {
                    Effect::Start { task, .. } => format!("start {task}"),
                    Effect::Prefetch { task, .. } => format!("prefetch {task}"),
                    Effect::Adopt { task, .. } => format!("adopt {task}"),
                    Effect::Stop { task, signal: None } => format!("stop {task}"),
                    Effect::Stop { task, signal: Some(signal) } => format!("{signal} {task}"),
                    Effect::Kill { task } => format!("kill {task}"),
                },
            );
        words.collect::<Vec<_>>().join(", ")
    }

    fn assign(&mut self) -> String {
        let (alloc, job) = (self.alloc.clone(), self.job.clone());
        self.step(Event::Assigned { alloc: &alloc, job: &job, blocked: false })
    }

    fn stop(&mut self) -> String {
        self.alloc.desired_status = DesiredStatus::Stop;
        self.assign()
    }

    fn update(&mut self, task: &str, update: TaskUpdate) -> String {
        self.step(Event::Task { task, update })
    }

    fn started(&mut self, task: &str) -> String {
        self.update(task, TaskUpdate::Started(on_both_clocks(self.now).wall))
    }

    fn exited(&mut self, task: &str, code: i32) -> String {
        self.update(task, TaskUpdate::Exited(Exit::Code(code)))
    }

    fn check(&mut self, status: CheckStatus) -> String {
        let (summary, output) = ("HTTP 503".into(), "no database\nat all".into());
        let result = CheckResult { status, summary, output, http_status: None };
        self.step(Event::Checked { probe: self.machine.checks()[0].probe.unwrap(), result })
    }

    /// Jumps to the next wake-up, which must be this many seconds away.
    #[track_caller]
    fn wake_after(&mut self, seconds: i64) -> String {
        self.now = self.now + Nanos::from_secs(seconds);
        assert_eq!(self.machine.wake_at(), Some(self.now));
        self.step(Event::Tick)
    }

    fn restart_agent(&mut self) -> String {
        self.machine =
            serde_json::from_value(serde_json::to_value(&self.machine).unwrap()).unwrap();
        self.step(Event::Restored)
    }

    fn status(&self) -> ClientStatus {
        self.machine.report().status
    }

    fn healthy(&self) -> Option<bool> {
        self.machine.report().health.map(|result| result.healthy)
    }
}

fn hook(name: &str, hook: &str, sidecar: bool) -> Value {
    json!({"Name": name, "Lifecycle": {"Hook": hook, "Sidecar": sidecar}})
}

fn checked_service(check: Value) -> Value {
    json!([{"Name": "shop", "Checks": [check]}])
}

#[test]
fn hooks_run_in_their_order() {
    let tasks = json!([
        hook("init", "prestart", false),
        hook("proxy", "prestart", true),
        {"Name": "main"},
        hook("announce", "poststart", false),
        hook("tidy", "poststop", false),
    ]);
    let mut harness = Harness::new("batch", json!({"Tasks": tasks}));
    assert_eq!(harness.assign(), "start init, start proxy");
    assert_eq!(harness.started("init") + &harness.started("proxy"), "");
    assert_eq!(harness.machine.report().description, "waiting for task init to finish");
    assert_eq!(harness.exited("init", 0), "start main");
    assert_eq!(harness.started("main"), "start announce");
    assert_eq!(harness.started("announce") + &harness.exited("main", 0), "");
    assert_eq!(harness.exited("announce", 0), "stop proxy");
    assert_eq!(harness.exited("proxy", 130), "start tidy");
    assert_eq!(harness.started("tidy") + &harness.exited("tidy", 0), "");
    assert_eq!((harness.status(), harness.machine.wake_at()), (ClientStatus::Complete, None));
}

#[test]
fn a_failed_prestart_task_keeps_the_main_task_from_starting() {
    let tasks = json!([hook("init", "prestart", false), {"Name": "main"}]);
    let mut harness =
        Harness::new("batch", json!({"Tasks": tasks, "RestartPolicy": {"Attempts": 0}}));
    harness.assign();
    assert_eq!(harness.started("init") + &harness.exited("init", 3), "");
    assert_eq!(harness.status(), ClientStatus::Failed);
    assert_eq!(harness.machine.report().description, "task init failed: Exited with code 3");
}

#[test]
fn a_stop_goes_from_delay_to_leader_to_tasks_to_sidecars() {
    let tasks = json!([
        {"Name": "boss", "Leader": true, "KillSignal": "SIGUSR1", "KillTimeout": 7 * SECOND},
        {"Name": "worker", "ShutdownDelay": 2 * SECOND},
        hook("logs", "poststart", true),
    ]);
    let mut harness = Harness::new("service", json!({"Tasks": tasks, "ShutdownDelay": 3 * SECOND}));
    harness.assign();
    for task in ["boss", "worker", "logs"] {
        harness.started(task);
    }
    assert_eq!(harness.stop(), "");
    assert_eq!(harness.wake_after(3), "SIGUSR1 boss");
    assert_eq!(harness.wake_after(7), "kill boss");
    assert_eq!(harness.exited("boss", 137), "");
    assert_eq!(harness.wake_after(2), "stop worker");
    assert_eq!(harness.exited("worker", 1), "stop logs");
    harness.exited("logs", 0);
    assert_eq!(harness.status(), ClientStatus::Complete);
}

#[test]
fn the_leaders_end_stops_the_others() {
    let tasks = json!([{"Name": "boss", "Leader": true}, {"Name": "worker"}]);
    let mut harness = Harness::new("batch", json!({"Tasks": tasks}));
    harness.assign();
    assert_eq!(harness.started("boss") + &harness.started("worker"), "");
    assert_eq!(harness.exited("boss", 0), "stop worker");
    harness.exited("worker", 130);
    assert_eq!(harness.status(), ClientStatus::Complete);
}

#[test]
fn a_dead_task_gets_no_delay_and_no_signal() {
    let tasks = json!([{"Name": "web", "ShutdownDelay": 30 * SECOND}]);
    let mut harness =
        Harness::new("service", json!({"Tasks": tasks, "ShutdownDelay": 30 * SECOND}));
    harness.assign();
    harness.started("web");
    harness.exited("web", 1);
    assert_eq!((harness.stop().as_str(), harness.status()), ("", ClientStatus::Complete));
}

#[test]
fn a_task_that_exits_during_the_delay_ends_the_delay() {
    let mut harness = Harness::rolling(json!({"ShutdownDelay": 30 * SECOND}));
    assert_eq!(harness.stop() + &harness.exited("web", 1), "");
    assert_eq!((harness.status(), harness.healthy()), (ClientStatus::Complete, None));
}

#[test]
fn an_allocation_stopped_before_its_turn_is_complete_and_runs_no_poststop_task() {
    let tasks = json!([{"Name": "web"}, hook("tidy", "poststop", false)]);
    let mut harness = Harness::new("service", json!({"Tasks": tasks}));
    let (alloc, job) = (harness.alloc.clone(), harness.job.clone());
    assert_eq!(harness.step(Event::Assigned { alloc: &alloc, job: &job, blocked: true }), "");
    assert!(harness.machine.report().description.contains("that it replaces"));
    assert_eq!((harness.stop().as_str(), harness.status()), ("", ClientStatus::Complete));
}

#[test]
fn a_poststop_task_cannot_hold_up_a_stop_for_ever() {
    let tasks = json!([{"Name": "web"}, hook("tidy", "poststop", false)]);
    let mut harness = Harness::new("service", json!({"Tasks": tasks}));
    harness.assign();
    harness.started("web");
    harness.stop();
    assert_eq!(harness.exited("web", 0) + &harness.started("tidy"), "start tidy");
    assert_eq!(harness.wake_after(600), "stop tidy");
    harness.exited("tidy", 130);
    assert_eq!(harness.status(), ClientStatus::Complete);
}

#[test]
fn restarts_are_counted_and_then_fail_the_allocation() {
    let mut harness = Harness::rolling(json!({}));
    for _ in 0..2 {
        harness.exited("web", 0);
        assert_eq!(
            harness.machine.report().description,
            "waiting to restart task web: Exited with code 0"
        );
        assert_eq!(harness.wake_after(15), "start web");
        harness.started("web");
    }
    harness.exited("web", 2);
    assert_eq!((harness.status(), harness.healthy()), (ClientStatus::Failed, Some(false)));
    let state = &harness.machine.report().tasks["web"];
    assert_eq!((state.restarts, state.failure_event().unwrap().exit_code), (2, 2));
}

#[test]
fn delay_mode_waits_for_the_next_interval() {
    let policy = json!({"Attempts": 1, "Delay": SECOND, "Interval": 60 * SECOND, "Mode": "delay"});
    let mut harness =
        Harness::new("service", json!({"Tasks": [{"Name": "web"}], "RestartPolicy": policy}));
    harness.assign();
    for wait in [1, 59, 1, 59] {
        harness.started("web");
        harness.exited("web", 1);
        assert_eq!(harness.wake_after(wait), "start web");
    }
}

#[test]
fn a_permanent_failure_is_not_retried() {
    let mut harness = Harness::new("service", json!({"Tasks": [{"Name": "web"}]}));
    harness.assign();
    let failure =
        StartFailure { message: "manifest unknown".into(), kind: StartFailureKind::Permanent };
    harness.update("web", TaskUpdate::StartFailed(failure));
    assert_eq!(harness.status(), ClientStatus::Failed);
    assert!(harness.machine.report().tasks["web"].failed_permanently);
}

#[test]
fn a_restart_on_request_is_not_held_against_the_policy() {
    let mut harness = Harness::rolling(json!({"RestartPolicy": {"Attempts": 0}}));
    let request = TaskRequest::Restart("asked".into());
    assert_eq!(harness.step(Event::Requested { task: "web", run: 1, request }), "stop web");
    assert_eq!(harness.exited("web", 130), "start web");
    assert_eq!(harness.started("web") + &harness.assign(), "");
}

#[test]
fn overrunning_is_a_failure() {
    let group = json!({"Tasks": [{"Name": "job"}], "MaxRunDuration": 9 * SECOND});
    let mut harness = Harness::new("batch", group);
    harness.assign();
    harness.started("job");
    assert_eq!(harness.wake_after(9), "stop job");
    harness.exited("job", 0);
    assert_eq!(harness.status(), ClientStatus::Failed);
    assert!(harness.machine.report().description.contains("max_run_duration, 9s"));
}

#[test]
fn health_needs_passing_checks_without_a_break_and_is_judged_anew_for_each_rollout() {
    let mut harness = Harness::rolling(json!({"Services": checked_service(json!({"Name": "up"}))}));
    harness.check(CheckStatus::Passing);
    harness.now = harness.now + Nanos::from_secs(9);
    harness.check(CheckStatus::Failing);
    assert_eq!(
        harness.machine.report().description,
        "waiting for check up of service shop: HTTP 503"
    );
    harness.check(CheckStatus::Passing);
    harness.wake_after(10);
    assert_eq!(harness.healthy(), Some(true));

    harness.alloc.deployment_id = "second".to_owned().into();
    assert_eq!((harness.assign().as_str(), harness.healthy()), ("", None));
    harness.wake_after(10);
    assert_eq!(&*harness.machine.report().health.unwrap().deployment, "second");
}

#[test]
fn the_deadline_names_the_check_and_its_answer() {
    let mut harness = Harness::rolling(json!({"Services": checked_service(json!({"Name": "up"}))}));
    harness.check(CheckStatus::Failing);
    harness.wake_after(300);
    let event = harness.machine.report().tasks["web"].failure_event().unwrap().clone();
    assert_eq!((harness.healthy(), event.kind), (Some(false), TaskEventKind::Unhealthy));
    let expected = "Not healthy within 5m: check up of service shop: HTTP 503 (no database)";
    assert_eq!(event.display_message, expected);
    assert_eq!(event.missed_deadline, Some(crate::model::MissedDeadline::Explained));
    assert!(!harness.machine.report().is_steady);
}

#[test]
fn thresholds_and_on_update_decide_what_a_result_means() {
    use CheckStatus::*;
    let check =
        json!({"SuccessBeforePassing": 2, "FailuresBeforeWarning": 2, "FailuresBeforeCritical": 3});
    let mut harness = Harness::rolling(json!({"Services": checked_service(check)}));
    let statuses = [Passing, Passing, Failing, Failing, Failing].map(|status| {
        harness.check(status);
        harness.machine.checks()[0].status
    });
    assert_eq!(statuses, [None, Some(Passing), Some(Passing), Some(Warning), Some(Failing)]);

    let mut harness =
        Harness::rolling(json!({"Services": checked_service(json!({"OnUpdate": "ignore"}))}));
    harness.check(Failing);
    harness.wake_after(10);
    assert_eq!(harness.healthy(), Some(true));
}

#[test]
fn check_restart_waits_out_its_grace_and_its_limit() {
    let check = json!({"Interval": 5 * SECOND, "CheckRestart": {"Limit": 3, "Grace": 10 * SECOND}});
    let mut harness = Harness::rolling(json!({"Services": checked_service(check)}));
    for _ in 0..4 {
        assert_eq!(harness.check(CheckStatus::Failing), "");
        harness.now = harness.now + Nanos::from_secs(5);
    }
    assert_eq!(harness.check(CheckStatus::Failing), "stop web");
    harness.exited("web", 0);
    assert!(harness.machine.report().description.contains("HTTP 503"));
    assert_eq!(harness.wake_after(15), "start web");
}

#[test]
fn a_restored_task_is_not_healthy_until_it_is_seen_and_starts_again_if_it_is_gone() {
    let mut harness = Harness::rolling(json!({"RestartPolicy": {"Attempts": 0}}));
    assert_eq!(harness.restart_agent() + &harness.assign(), "adopt web");
    assert_eq!(harness.machine.wake_at(), Some(harness.now + Nanos::from_mins(5)));
    assert_eq!(harness.update("web", TaskUpdate::Vanished), "start web");
}

#[test]
fn a_service_that_ended_unseen_without_a_status_has_not_crashed() {
    let end = |kind, is_seen: bool, exit| {
        let group = json!({"RestartPolicy": {"Attempts": 0}, "Tasks": [{"Name": "t"}]});
        let mut harness = Harness::new(kind, group);
        harness.assign();
        harness.started("t");
        harness.restart_agent();
        harness.assign();
        harness.started("t");
        is_seen.then(|| harness.update("t", TaskUpdate::Alive));
        let effects = harness.update("t", TaskUpdate::Exited(exit));
        (effects, harness.machine.report().tasks["t"].crashes().len())
    };
    let unknown = || Exit::Unknown("its supervisor was killed".into());
    assert_eq!(end("service", false, unknown()), ("start t".into(), 0));
    assert_eq!(end("service", true, unknown()), (String::new(), 1));
    assert_eq!(end("service", false, Exit::Code(1)), (String::new(), 1));
    assert_eq!(end("batch", false, unknown()), (String::new(), 1));
}

#[test]
fn what_the_server_shows_as_ended_is_never_started_again() {
    let mut harness = Harness::rolling(json!({}));
    harness.alloc.client_status = ClientStatus::Lost;
    assert_eq!(harness.restart_agent() + ", " + &harness.assign(), "adopt web, stop web");
    assert_eq!(harness.update("web", TaskUpdate::Vanished), "");
    assert!(harness.machine.has_ended());
}

#[test]
fn a_migration_is_judged_by_the_migrate_block() {
    let group = json!({"Migrate": {"MinHealthyTime": 3 * SECOND}, "Tasks": [{"Name": "web"}]});
    let mut harness = Harness::new("service", group);
    harness.alloc.is_migration = true;
    harness.assign();
    harness.started("web");
    assert_eq!(harness.healthy(), None);
    harness.wake_after(3);
    assert_eq!(harness.healthy(), Some(true));
}

#[test]
fn a_request_reaches_only_the_run_that_it_was_made_of() {
    let mut harness = Harness::rolling(json!({}));
    let ask = |harness: &mut Harness, run, request| {
        harness.step(Event::Requested { task: "web", run, request })
    };
    assert_eq!(ask(&mut harness, 1, TaskRequest::Restart("changed".into())), "stop web");
    assert_eq!(harness.machine.serving().count(), 0);
    assert_eq!(harness.exited("web", 0), "start web");
    harness.started("web");
    assert_eq!(ask(&mut harness, 1, TaskRequest::Fail("late".into())), "");
    assert_eq!(ask(&mut harness, 2, TaskRequest::Fail("its template broke".into())), "stop web");
    harness.exited("web", 0);
    assert_eq!(harness.machine.report().description, "task web failed: its template broke");
}

#[test]
fn a_start_that_waits_is_given_up_at_max_run_duration_even_across_a_restart_of_the_agent() {
    let group = json!({"Tasks": [{"Name": "job"}], "MaxRunDuration": 9 * SECOND});
    let mut harness = Harness::new("batch", group);
    harness.assign();
    harness.now = harness.now + Nanos::from_secs(4);
    harness.restart_agent();
    harness.assign();
    assert_eq!(harness.update("job", TaskUpdate::Vanished), "start job");
    harness.update("job", TaskUpdate::Waiting("pulling shop:1".into()));
    assert_eq!(harness.wake_after(5), "stop job");
    harness.update("job", TaskUpdate::Vanished);
    assert_eq!(
        harness.machine.report().description,
        "task job failed: Did not start within max_run_duration, 9s: pulling shop:1"
    );
}

#[test]
fn an_outdated_record_does_not_run_again_what_the_server_has_seen_end() {
    let tasks = json!([hook("init", "prestart", false), {"Name": "main"}]);
    let mut harness = Harness::new("service", json!({"Tasks": tasks}));
    harness.assign();
    harness.started("init");
    let outdated = harness.machine.clone();
    harness.exited("init", 0);
    harness.alloc.task_states = harness.machine.report().tasks;

    harness.machine = outdated;
    assert_eq!(harness.restart_agent() + &harness.assign(), "adopt init");
    assert_eq!(harness.update("init", TaskUpdate::Vanished), "start main");
}

#[test]
fn an_outdated_record_catches_up_with_the_restarts_that_the_server_has_seen() {
    let mut harness = Harness::rolling(json!({}));
    let outdated = harness.machine.clone();
    harness.exited("web", 1);
    harness.alloc.task_states = harness.machine.report().tasks;

    harness.machine = outdated;
    harness.restart_agent();
    harness.assign();
    let (own, known) = (&harness.machine.report().tasks["web"], &harness.alloc.task_states["web"]);
    assert_eq!((own.restarts, &own.events), (1, &known.events));
}

#[test]
fn without_its_records_a_service_is_lost_and_a_batch_job_has_failed_for_good() {
    let report = |kind| {
        let Harness { alloc, job, now, .. } = Harness::new(kind, json!({"Tasks": [{"Name": "t"}]}));
        AllocStateMachine::lost(&alloc, &job, on_both_clocks(now)).report()
    };
    assert_eq!(report("service").status, ClientStatus::Lost);
    assert_eq!(report("batch").status, ClientStatus::Failed);
    assert!(report("batch").tasks["t"].failed_permanently);
}

#[test]
fn no_duration_or_message_is_too_long_and_no_restart_too_quick() {
    let policy = json!({"Attempts": 2, "Delay": 0, "Interval": i64::MAX, "Mode": "delay"});
    let mut harness = Harness::rolling(json!({"RestartPolicy": policy}));
    // Only the first restart comes at once.
    assert_eq!(harness.exited("web", 1), "start web");
    let message = format!("cannot run {}: too long", "é".repeat(100_000));
    let failure = StartFailure { message, kind: StartFailureKind::Transient };
    assert_eq!(harness.update("web", TaskUpdate::StartFailed(failure)), "");
    let description = harness.machine.report().description;
    assert!(description.len() < 2048 && description.ends_with("é: too long"));

    harness.now = harness.machine.wake_at().unwrap();
    assert_eq!(harness.step(Event::Tick), "start web");
    assert_eq!(harness.exited("web", 1), "");
}
