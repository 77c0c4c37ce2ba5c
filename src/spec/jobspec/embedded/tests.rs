use serde_json::{Value, json};

use super::past_limits;
use crate::model::limits::{self, Limit};
use crate::model::{Job, Nanos};

fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

fn in_job(more: Value) -> Value {
    with(json!({"ID": "web", "TaskGroups": [{"Name": "g", "Tasks": [{"Name": "t"}]}]}), more)
}

fn in_group(more: Value) -> Value {
    in_job(json!({"TaskGroups": [with(json!({"Name": "g", "Tasks": [{"Name": "t"}]}), more)]}))
}

fn in_task(more: Value) -> Value {
    in_group(json!({"Tasks": [with(json!({"Name": "t"}), more)]}))
}

fn many(count: u64, item: impl Fn(u64) -> Value) -> Value {
    (0..count).map(item).collect()
}

fn named(count: u64) -> Value {
    many(count, |nth| json!({"Name": format!("n{nth}")}))
}

fn text(length: u64) -> String {
    "x".repeat(length as usize)
}

fn findings(job: Value) -> Vec<String> {
    let job: Job = serde_json::from_value(job).unwrap();
    past_limits(&job).into_iter().map(|(at, why)| format!("{at}: {why}")).collect()
}

#[track_caller]
fn assert_past(limit: Limit, job: Value) {
    let (found, expected) = (findings(job), limit.check(u64::MAX).unwrap_err());
    assert!(found.iter().any(|it| it.ends_with(&expected)), "{expected}: {found:?}");
}

#[test]
fn a_job_at_a_limit_is_accepted_and_one_past_it_is_refused() {
    fn rule(operator: &str, value: String) -> Value {
        json!({"LTarget": "", "Operand": operator, "RTarget": value})
    }
    type JobWith = fn(u64) -> Value;
    let cases: &[(Limit, JobWith)] = &[
        (limits::GROUPS, |n| in_job(json!({"TaskGroups": named(n)}))),
        (limits::GROUP_TASKS, |n| in_group(json!({"Tasks": named(n)}))),
        (limits::COUNT, |n| in_group(json!({"Count": n}))),
        (limits::COUNT, |n| in_group(json!({"Scaling": {"Min": n}}))),
        (limits::CANARIES, |n| in_group(json!({"Update": {"Canary": n}}))),
        (limits::CANARIES, |n| in_job(json!({"Update": {"Canary": n}}))),
        (limits::AMOUNT, |n| in_task(json!({"Resources": {"Cores": n}}))),
        (limits::AMOUNT, |n| in_task(json!({"Templates": [{"Uid": n}]}))),
        (limits::AMOUNT, |n| {
            in_job(json!({"Constraints": [rule("distinct_property", n.to_string())]}))
        }),
        (limits::NAME_BYTES, |n| in_job(json!({"DispatchIdempotencyToken": text(n)}))),
        (limits::TASK_NAME_BYTES, |n| in_task(json!({"Name": text(n)}))),
        (limits::FILE_NAME_BYTES, |n| in_task(json!({"Templates": [{"DestPath": text(n)}]}))),
        (limits::PATH_BYTES, |n| in_task(json!({"DispatchPayload": {"File": "/".repeat(n as _)}}))),
        (limits::ARGUMENT_BYTES, |n| in_task(json!({"Config": {"args": [text(n)]}}))),
        (limits::ARGUMENT_BYTES, |n| in_task(json!({"Env": {"A": text(n - 2)}}))),
        (limits::ARGUMENT_BYTES, |n| in_job(json!({"Meta": {"a": text(n - 13)}}))),
        (limits::META_KEYS, |n| {
            in_job(json!({"Meta": Value::from_iter((0..n).map(|it| (it.to_string(), "")))}))
        }),
        (limits::PLACEMENT_RULES, |n| in_job(json!({"Spreads": many(n, |_| json!({}))}))),
        (limits::PLACEMENT_BYTES, |n| in_task(json!({"Affinities": [rule("=", text(n))]}))),
        (limits::PATTERNS, |n| {
            in_group(json!({"Constraints": many(n, |it| rule("regexp", it.to_string()))}))
        }),
        (limits::MATCHED_BYTES, |n| {
            in_job(
                json!({"Constraints": [{"LTarget": text(n), "Operand": "regexp", "RTarget": "a"}]}),
            )
        }),
        (limits::VERSION_BYTES, |n| in_job(json!({"Constraints": [rule("semver", text(n))]}))),
        (limits::PORTS, |n| in_group(json!({"Networks": [{"DynamicPorts": named(n)}]}))),
        (limits::GROUP_SERVICES, |n| in_task(json!({"Services": [{"Checks": named(n - 1)}]}))),
        (limits::GROUP_TAGS, |n| in_task(json!({"Services": [{"Tags": vec![""; n as _]}]}))),
        (limits::SERVICE_BYTES, |n| in_group(json!({"Services": [{"Tags": [text(n - 3)]}]}))),
        (limits::BLOCKS, |n| in_task(json!({"Artifacts": named(n)}))),
        (limits::TEMPLATE_ACTION_BYTES, |n| {
            in_task(json!({"Templates": [{"EmbeddedTmpl": text(1) + "{{" + &text(n - 4) + "}}b"}]}))
        }),
        (limits::CRONS, |n| in_job(json!({"Periodic": {"Specs": many(n, |_| json!("@daily"))}}))),
        (limits::RESCHEDULE_ATTEMPTS, |n| in_job(json!({"Reschedule": {"Attempts": n}}))),
        (limits::LOG_FILES, |n| in_task(json!({"LogConfig": {"MaxFiles": n}}))),
        (limits::STOP_SECONDS, |n| in_task(json!({"KillTimeout": Nanos::from_secs(n as _)}))),
    ];
    for (limit, job) in cases {
        assert_eq!(findings(job(limit.max)), [""; 0], "{}", limit.what);
        assert_past(*limit, job(limit.max + 1));
    }
}

#[test]
fn parts_that_are_each_within_a_limit_are_refused_when_they_add_up() {
    let groups =
        |count, group: Value| in_job(json!({"TaskGroups": many(count, |_| group.clone())}));
    let template = |length| json!([{"EmbeddedTmpl": text(length)}]);
    let nested = (0..70).fold(json!(1), |inner, _| json!([inner]));
    for (limit, job) in [
        (limits::JOB_BYTES, in_task(json!({"Templates": template(9 << 20)}))),
        (limits::JOB_VALUES, in_task(json!({"Config": {"a": many(200_000, |_| json!(0))}}))),
        (limits::JOB_DEPTH, in_group(json!({"Scaling": {"Policy": {"a": nested}}}))),
        (limits::KEY_PATH_BYTES, in_task(json!({"Config": {text(600): {text(600): 1}}}))),
        (limits::TASKS, groups(11, json!({"Tasks": named(200)}))),
        (limits::SERVICES, groups(11, json!({"Services": named(200)}))),
        (limits::COUNT, groups(2, json!({"Count": 30_000}))),
        (limits::CANARIES, with(groups(2, json!({})), json!({"Update": {"Canary": 30_000}}))),
        (limits::ENVIRONMENT_BYTES, in_task(json!({"Config": {"args": vec![text(110_000); 10]}}))),
        (
            limits::COPIES_BYTES,
            in_group(json!({"Count": 3_000, "Tasks": [{"Templates": template(100_000)}]})),
        ),
        (
            limits::CATALOGUE_BYTES,
            in_group(json!({"Count": 1_000, "Services": [{"Tags": [text(40_000)]}]})),
        ),
    ] {
        assert_past(limit, job);
    }
}

#[test]
fn a_text_is_measured_as_the_node_would_expand_it() {
    let level = |nth: u8| format!("${{NOMAD_META_k{}}}", nth - 1).repeat(1_000);
    let meta = (1..10).map(|nth| (format!("k{nth}"), level(nth))).chain([("k0".into(), text(9))]);
    assert_past(limits::ARGUMENT_BYTES, in_job(json!({"Meta": Value::from_iter(meta)})));
    let env = json!({"A": "${B}".repeat(1_000), "B": text(1_000)});
    assert_past(limits::ARGUMENT_BYTES, in_task(json!({"Env": env})));
    let config = json!({"args": ["${B}".repeat(1_000)]});
    assert_past(
        limits::ARGUMENT_BYTES,
        in_task(json!({"Env": {"B": text(1_000)}, "Config": config})),
    );
    assert_eq!(findings(in_task(json!({"Env": {"PATH": "${PATH}:".repeat(1_000)}}))), [""; 0]);
}

#[test]
fn what_the_kernel_never_takes_is_refused() {
    for (task, says) in [
        (json!({"Env": {"A": "a\0b"}}), "env > A: a path, an argument or a variable cannot"),
        (json!({"Config": {"args": ["\0"]}}), "config > args: a path, an argument"),
        (json!({"Env": {"A=B": ""}}), "cannot contain `=`"),
        (json!({"Name": "a\nb"}), "a line break"),
        (json!({"Identities": [{"TTL": 1}]}), "below the embedded agent's limit of 1s"),
    ] {
        let found = findings(in_task(task));
        assert!(found.len() == 1 && found[0].contains(says), "{found:?}");
    }
}
