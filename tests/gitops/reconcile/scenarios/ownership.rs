//! Jobs that something else has written, and changes that are easy to miss.

use serde_json::{Value, json};
use trueup::testing::until;

use crate::support::target::Target;

pub fn adopting_restarts_nothing_and_runs_nothing_again(target: &Target) {
    let jobs =
        [target.service("legacy", "legacy"), target.batch("seeded", "echo seeded >> $NOTES")];
    for job in &jobs {
        target.register_by_hand(job);
        target.put(job);
    }
    let before = until("both have started", || {
        let ids =
            [target.allocs("legacy", "running"), target.allocs("seeded", "complete")].concat();
        (ids.len() == 2 && target.notes().len() == 2).then_some(ids)
    });
    target.run(&["apply"]).exits(8).says("--adopt");
    target.ok(&["apply", "--adopt"]).says("adopted as it is");
    target.plan().exits(0);
    assert_eq!([target.version("legacy"), target.version("seeded")], [0, 0]);
    assert_eq!(
        [target.allocs("legacy", "running"), target.allocs("seeded", "complete")].concat(),
        before
    );
    assert_eq!(target.notes().len(), 2);
}

pub fn drift_is_shown_and_healed(target: &Target) {
    target.apply(&target.service("drifter", "up")).exits(0);
    target.api("PUT", "/v1/job/drifter/scale", &json!({"Count": 0, "Target": {"Group": "main"}}));
    target.plan().exits(2).says("count");
    target.ok(&["apply"]).says("healthy at version 2");
    for way in ["", "?purge=true"] {
        target.api("DELETE", &format!("/v1/job/drifter{way}"), &Value::Null);
        until("it has stopped", || target.allocs("drifter", "running").is_empty().then_some(()));
        target.plan().exits(2);
        target.ok(&["reconcile"]).says("healthy");
        assert_eq!(target.allocs("drifter", "running").len(), 1);
    }
    target.plan().exits(0);
}

/// Nomad's own plan misses a change in a job's `spread`, and reports a new `scaling` block as a
/// change for ever.
pub fn no_change_is_missed_and_none_stays_for_ever(target: &Target) {
    let plain = target.service("subtle", "up").group("count = 0");
    let scaled = plain.group("scaling {\n min = 0\n max = 3\n}");
    let spread = scaled.head("spread {\n attribute = \"${node.datacenter}\"\n}");
    for (version, (job, field)) in
        [(&plain, "count"), (&scaled, "scaling.max"), (&spread, "spread")].into_iter().enumerate()
    {
        target.put(job);
        target.plan().exits(2).says(field);
        target.ok(&["apply"]);
        target.plan().exits(0);
        target.ok(&["apply"]);
        assert_eq!(target.version("subtle"), version as u64);
    }
    // A default that is spelled out is no change.
    target.put(&spread.head("priority = 50"));
    target.plan().exits(0);
}

pub fn a_saved_plan_does_not_overwrite_a_later_write(target: &Target) {
    let job = target.service("raced", "up").group("count = 0");
    target.apply(&job).exits(0);
    target.put(&job.head("priority = 60"));
    let saved = target.path("saved.plan");
    target.ok(&["plan", "--out", saved.to_str().unwrap()]);
    target.register_by_hand(&job.head("priority = 70"));
    target.run(&["apply", "--plan", saved.to_str().unwrap()]).exits(8);
    assert_eq!(target.get("/v1/job/raced")["Priority"], 70);
}

pub fn one_id_in_two_namespaces_is_two_jobs(target: &Target) {
    for namespace in ["left", "right"] {
        target.make_namespace(namespace);
        let job = target.service("twin", namespace).head(&format!("namespace = {namespace:?}"));
        target.write(&format!("{namespace}.nomad.hcl"), &job.text());
    }
    target.ok(&["apply"]);
    target.run(&["logs", "twin"]).exits(3).says("left/twin or right/twin");
    target.ok(&["logs", "twin", "--namespace", "right"]).says("says right");
    let is_stopped =
        |namespace| target.get(&format!("/v1/job/twin?namespace={namespace}"))["Stop"] == true;
    target.remove("left.nomad.hcl");
    target.ok(&["apply"]).says("left/twin");
    assert_eq!([is_stopped("left"), is_stopped("right")], [true, false]);
    target.ok(&["destroy", "--yes"]).says("right/twin");
    assert!(is_stopped("right"));
}

pub fn a_collected_batch_job_does_not_run_again(target: &Target) {
    target.apply(&target.batch("once", "echo ran >> $NOTES")).exits(0);
    until("the job is collected", || {
        target.ok(&["gc"]).says("Collected");
        (target.get("/v1/jobs?prefix=once") == json!([])).then_some(())
    });
    target.plan().exits(0);
    target.ok(&["apply"]);
    assert_eq!(target.notes(), ["ran"]);
}

pub fn variables_are_kept(target: &Target) {
    target.ok(&["var", "put", "shop/db", "user=app"]);
    assert_eq!(target.ok(&["var", "get", "shop/db", "--item", "user"]).stdout.trim(), "app");
    target.ok(&["var", "list", "shop"]).says("shop/db");
    target.ok(&["var", "delete", "shop/db"]);
    target.run(&["var", "get", "shop/db"]).exits(3);
}

pub fn a_renamed_job_takes_over_its_static_port(target: &Target) {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let network = format!("network {{\n port \"http\" {{ static = {port} }}\n}}");
    target.apply(&target.service("storefront", "old").group(&network)).exits(0);
    target.remove("storefront.nomad.hcl");
    target.write("trueup.hcl", "job \"shopfront\" {\n moved_from = \"storefront\"\n}\n");
    let renamed = target.service("shopfront", "new").group(&network);
    let nowhere = "constraint {\n attribute = \"${attr.kernel.name}\"\n value = \"plan9\"\n}";
    for unplaceable in [renamed.head(nowhere), renamed.memory(9_000_000)] {
        target.put(&unplaceable);
        target.run(&["apply", "--placement-timeout", "1s"]).exits(4);
        assert_eq!(target.allocs("storefront", "running").len(), 1);
    }

    target.apply(&renamed).exits(0).says("it is stopped first");
    let running = ["storefront", "shopfront"].map(|job| target.allocs(job, "running").len());
    assert_eq!(running, [0, 1]);
}

pub fn dropping_an_instance_removes_only_that_one(target: &Target) {
    target.put(&target.service("queue", "up"));
    let declare = |names: &[&str]| {
        let blocks =
            names.iter().map(|it| format!("job \"queue-{it}\" {{ file = \"queue.nomad.hcl\" }}\n"));
        target.write("trueup.hcl", &String::from_iter(blocks));
        target.ok(&["apply"]);
        ["a", "b"].map(|it| target.allocs(&format!("queue-{it}"), "running"))
    };
    let [a, b] = declare(&["a", "b"]);
    assert_eq!((a.len(), b.len(), target.notes().len()), (1, 1, 2));
    assert_eq!(declare(&["b"]), [vec![], b]);
    target.plan().exits(0);
}
