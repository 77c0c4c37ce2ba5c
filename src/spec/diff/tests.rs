//! Tests of how changes are named, and of which ones replace allocations.

use serde_json::{Value, json};

use super::*;

fn job(job: Value, group: Value, task: Value) -> Job {
    let merge = |mut base: Value, extra: Value| {
        base.as_object_mut().unwrap().extend(extra.as_object().cloned().unwrap_or_default());
        base
    };
    let task =
        merge(json!({"Name": "app", "Driver": "raw_exec", "Config": {"command": "a"}}), task);
    let group = merge(json!({"Name": "web", "Tasks": [task]}), group);
    let mut job: Job =
        serde_json::from_value(merge(json!({"ID": "shop", "TaskGroups": [group]}), job)).unwrap();
    job.canonicalize();
    job
}

fn changes(new: &Job) -> Vec<String> {
    let show = |value: Option<Value>| value.map_or("none".into(), |value| value.to_string());
    let line = |change: FieldChange| {
        let mark = if change.replaces_allocs_of("web") { " !" } else { "" };
        format!("{}: {} -> {}{mark}", change.path.field, show(change.old), show(change.new))
    };
    between(&job(Value::Null, Value::Null, Value::Null), new).into_iter().map(line).collect()
}

/// Each expected result is what `nomad job plan` 1.11.3 gives for the same change.
#[test]
fn changes_are_named_as_in_the_job_file_and_replace_where_nomad_replaces() {
    let none = || Value::Null;
    let of_job = |extra| job(extra, none(), none());
    let of_group = |extra| job(none(), extra, none());
    let of_task = |extra| job(none(), none(), extra);
    for (new, want) in [
        (of_job(json!({"Priority": 60})), "priority: 50 -> 60"),
        (of_job(json!({"Meta": {"a.b": "1"}})), r#"meta["a.b"]: none -> "1" !"#),
        (of_job(json!({"Update": {"MaxParallel": 2}})), "update.max_parallel: 1 -> 2"),
        (of_group(json!({"Count": 0})), "count: 1 -> 0"),
        (of_group(json!({"ShutdownDelay": 1_000_000_000})), r#"shutdown_delay: none -> "1s""#),
        (
            of_group(json!({"EphemeralDisk": {"Sticky": true}})),
            "ephemeral_disk.sticky: false -> true !",
        ),
        (of_group(json!({"RestartPolicy": {"Attempts": 7}})), "restart.attempts: 2 -> 7"),
        (
            of_task(json!({"RestartPolicy": {"RenderTemplates": true}})),
            "restart.render_templates: false -> true !",
        ),
        (of_task(json!({"Resources": {"MemoryMB": 512}})), "resources.memory: 300 -> 512 !"),
        (of_task(json!({"Env": {"EMPTY": ""}})), r#"env.EMPTY: none -> "" !"#),
        (of_task(json!({"Config": {"command": "b"}})), r#"config.command: "a" -> "b" !"#),
        (of_task(json!({"User": "www"})), r#"user: "" -> "www" !"#),
        (of_task(json!({"LogConfig": {"MaxFiles": 3}})), "logs.max_files: 10 -> 3"),
        (of_task(json!({"LogConfig": {"Disabled": true}})), "logs.disabled: false -> true !"),
        (
            of_task(json!({"Lifecycle": {"Hook": "prestart"}})),
            r#"lifecycle.hook: none -> "prestart""#,
        ),
        (of_task(json!({"Leader": true})), "leader: false -> true"),
    ] {
        assert_eq!(changes(&new), [want]);
    }
}

#[test]
fn a_port_with_only_a_label_is_a_change() {
    let new =
        job(Value::Null, json!({"Networks": [{"DynamicPorts": [{"Label": "http"}]}]}), Value::Null);
    assert_eq!(changes(&new)[0], r#"network.port["http"]: none -> {} !"#);
}

#[test]
fn what_the_server_adds_is_no_change() {
    let implied =
        json!({"LTarget": "${attr.os.signals}", "Operand": "set_contains", "RTarget": "SIGINT"});
    let identity = json!({"Name": "default", "Audience": ["nomadproject.io"]});
    let stored = job(
        json!({"Version": 4, "JobModifyIndex": 9, "Status": "running", "Stable": true}),
        json!({"Constraints": [implied], "PreventRescheduleOnLost": false}),
        json!({"Identity": identity, "Resources": {"IOPS": 0}}),
    );
    assert_eq!(changes(&stored), [""; 0]);
}

#[test]
fn another_groups_change_replaces_nothing_here() {
    let mut new = job(Value::Null, Value::Null, Value::Null);
    let mut added = new.task_groups[0].clone();
    added.name = "worker".into();
    new.task_groups.push(added);
    let changes = changes(&new);
    assert!(!changes.is_empty() && changes.iter().all(|line| !line.ends_with('!')), "{changes:?}");
}

#[test]
fn leaving_out_what_is_equal_hides_no_change() {
    fn drop_random_fields(value: &mut serde_json::Value, rng: &mut fastrand::Rng) {
        if let Some(block) = value.as_object_mut() {
            block.retain(|_, _| rng.u8(..) > 4);
            block.values_mut().for_each(|it| drop_random_fields(it, rng));
        } else if let Some(list) = value.as_array_mut() {
            if rng.u8(..) < 32 {
                list.reverse();
            }
            list.iter_mut().for_each(|it| drop_random_fields(it, rng));
        }
    }
    let sample = include_str!("../../../testdata/jobspec/service.nomad.hcl.expected.json");
    let sample: serde_json::Value = serde_json::from_str(sample).unwrap();
    let mut found = 0;
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let [old, new]: [Job; 2] = [(); 2].map(|()| {
            let mut job = sample["Job"].clone();
            drop_random_fields(&mut job, &mut rng);
            serde_json::from_value(job).unwrap()
        });
        let (before, after) = flatten_both(&old, &new);
        let whole = compare(flatten(&old), flatten(&new));
        assert_eq!(compare(before, after), whole, "seed {seed}");
        found += whole.len();
    }
    assert!(found > 100);
}
