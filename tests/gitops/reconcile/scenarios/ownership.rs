//! Jobs that something else has written, and changes that are easy to miss.

use serde_json::{Value, json};

use crate::stage::Stage;
use crate::support::until;

pub fn adopting_restarts_nothing_and_runs_nothing_again(stage: &Stage) {
    let jobs = [stage.service("legacy", "legacy"), stage.batch("seeded", "echo seeded >> $NOTES")];
    for job in &jobs {
        stage.register_by_hand(job);
        stage.put(job);
    }
    let before = until("both have started", || {
        let ids = [stage.allocs("legacy", "running"), stage.allocs("seeded", "complete")].concat();
        (ids.len() == 2 && stage.notes().len() == 2).then_some(ids)
    });
    stage.run(&["apply"]).exits(8).says("--adopt");
    stage.ok(&["apply", "--adopt"]).says("adopted as it is");
    stage.plan().exits(0);
    assert_eq!([stage.version("legacy"), stage.version("seeded")], [0, 0]);
    assert_eq!(
        [stage.allocs("legacy", "running"), stage.allocs("seeded", "complete")].concat(),
        before
    );
    assert_eq!(stage.notes().len(), 2);
}

pub fn drift_is_shown_and_healed(stage: &Stage) {
    stage.apply(&stage.service("drifter", "up")).exits(0);
    stage.api("PUT", "/v1/job/drifter/scale", &json!({"Count": 0, "Target": {"Group": "main"}}));
    stage.plan().exits(2).says("count");
    stage.ok(&["apply"]).says("healthy at version 2");
    for way in ["", "?purge=true"] {
        stage.api("DELETE", &format!("/v1/job/drifter{way}"), &Value::Null);
        until("it has stopped", || stage.allocs("drifter", "running").is_empty().then_some(()));
        stage.plan().exits(2);
        stage.ok(&["reconcile"]).says("healthy");
        assert_eq!(stage.allocs("drifter", "running").len(), 1);
    }
    stage.plan().exits(0);
}

/// Nomad's own plan sees no change in a job's `spread`, and one for ever in a new `scaling` block.
pub fn no_change_is_missed_and_none_stays_for_ever(stage: &Stage) {
    let plain = stage.service("subtle", "up").group("count = 0");
    let scaled = plain.group("scaling {\n min = 0\n max = 3\n}");
    let spread = scaled.head("spread {\n attribute = \"${node.datacenter}\"\n}");
    for (version, (job, field)) in
        [(&plain, "count"), (&scaled, "scaling.max"), (&spread, "spread")].into_iter().enumerate()
    {
        stage.put(job);
        stage.plan().exits(2).says(field);
        stage.ok(&["apply"]);
        stage.plan().exits(0);
        stage.ok(&["apply"]);
        assert_eq!(stage.version("subtle"), version as u64);
    }
    // A default that is spelled out is no change.
    stage.put(&spread.head("priority = 50"));
    stage.plan().exits(0);
}

pub fn a_saved_plan_does_not_overwrite_a_later_write(stage: &Stage) {
    let job = stage.service("raced", "up").group("count = 0");
    stage.apply(&job).exits(0);
    stage.put(&job.head("priority = 60"));
    let saved = stage.path("saved.plan");
    stage.ok(&["plan", "--out", saved.to_str().unwrap()]);
    stage.register_by_hand(&job.head("priority = 70"));
    stage.run(&["apply", "--plan", saved.to_str().unwrap()]).exits(8);
    assert_eq!(stage.get("/v1/job/raced")["Priority"], 70);
}

pub fn one_id_in_two_namespaces_is_two_jobs(stage: &Stage) {
    for namespace in ["left", "right"] {
        stage.make_namespace(namespace);
        let job = stage.service("twin", namespace).head(&format!("namespace = {namespace:?}"));
        stage.write(&format!("{namespace}.nomad.hcl"), &job.text());
    }
    stage.ok(&["apply"]);
    stage.run(&["logs", "twin"]).exits(3).says("left/twin or right/twin");
    stage.ok(&["logs", "twin", "--namespace", "right"]).says("says right");
    let is_stopped =
        |namespace| stage.get(&format!("/v1/job/twin?namespace={namespace}"))["Stop"] == true;
    stage.remove("left.nomad.hcl");
    stage.ok(&["apply"]).says("left/twin");
    assert_eq!([is_stopped("left"), is_stopped("right")], [true, false]);
    stage.ok(&["destroy", "--yes"]).says("right/twin");
    assert!(is_stopped("right"));
}

pub fn a_collected_batch_job_does_not_run_again(stage: &Stage) {
    stage.apply(&stage.batch("once", "echo ran >> $NOTES")).exits(0);
    until("the job is collected", || {
        stage.ok(&["gc"]).says("Collected");
        (stage.get("/v1/jobs?prefix=once") == json!([])).then_some(())
    });
    stage.plan().exits(0);
    stage.ok(&["apply"]);
    assert_eq!(stage.notes(), ["ran"]);
}

pub fn variables_are_kept(stage: &Stage) {
    stage.ok(&["var", "put", "shop/db", "user=app"]);
    assert_eq!(stage.ok(&["var", "get", "shop/db", "--item", "user"]).stdout.trim(), "app");
    stage.ok(&["var", "list", "shop"]).says("shop/db");
    stage.ok(&["var", "delete", "shop/db"]);
    stage.run(&["var", "get", "shop/db"]).exits(3);
}
