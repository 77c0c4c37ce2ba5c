//! Saved plans: `plan --out`, then `apply --plan`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::shop::{batch, service, shop};

const SAVE: &[&str] = &["plan", "--local", "--out", "../plan"];
const APPLY_SAVED: &[&str] = &["apply", "--local", "--plan", "../plan"];

#[test]
fn a_saved_plan_is_private_and_is_applied_once_whatever_the_source_says_by_then() {
    let sandbox = shop();
    sandbox.write("once.nomad.hcl", &batch("once", "echo as planned", ""));
    fs::write(sandbox.path("plan"), "readable by all").unwrap();
    sandbox.ok(SAVE);
    assert_eq!(sandbox.path("plan").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    sandbox.write("once.nomad.hcl", &batch("once", "echo edited since", ""));
    sandbox.ok(APPLY_SAVED);
    sandbox.ok(&["logs", "--local", "once"]).says("as planned");
    sandbox.run(APPLY_SAVED).exits(8).says("once has been created");
}

#[test]
fn a_stale_plan_names_what_changed_and_writes_nothing() {
    let sandbox = shop();
    sandbox.write("web.nomad.hcl", &service("web", "", ""));
    sandbox.ok(&["apply", "--local"]);
    sandbox.write("new.nomad.hcl", &batch("new", "true", ""));
    sandbox.ok(SAVE);
    sandbox.api("DELETE", "/v1/job/web", &Value::Null);
    let records = sandbox.get("/v1/vars");
    sandbox.run(APPLY_SAVED).exits(8).says("web has been changed");
    assert_eq!(sandbox.try_api("GET", "/v1/job/new", "").unwrap().0, 404);
    assert_eq!(sandbox.get("/v1/vars"), records);
}

#[test]
fn a_saved_plan_is_for_one_target_and_one_environment() {
    let (mut sandbox, other) = (shop(), shop());
    sandbox.write("once.nomad.hcl", &batch("once", "true", ""));
    sandbox.ok(SAVE);
    let path = sandbox.path("plan");
    other
        .run(&["apply", "--local", "--plan", path.to_str().unwrap()])
        .exits(8)
        .says("was made for local");
    assert_eq!(other.agent_pid(), None);
    sandbox
        .run(&[APPLY_SAVED, &["--env", "prod"]].concat())
        .exits(8)
        .says("made for shop, not for the environment prod");
    sandbox.run(&[APPLY_SAVED, &["--var", "a=b"]].concat()).exits(3);
    sandbox.set_env("TRUEUP_ALLOWED_SIGNERS", "signers");
    sandbox.run(APPLY_SAVED).exits(8).says("has no signature");
}

#[test]
fn what_is_not_a_plan_of_this_release_is_refused_and_left_alone() {
    let sandbox = shop();
    for (text, why) in [
        ("", "not a saved plan"),
        (r#"{"format_version":1,"changes":[]}"#, "not a saved plan"),
        (r#"{"format_version":99}"#, "needs a newer trueup"),
    ] {
        fs::write(sandbox.path("plan"), text).unwrap();
        sandbox.run(APPLY_SAVED).exits(3).says(why);
        assert_eq!(fs::read_to_string(sandbox.path("plan")).unwrap(), text);
    }
    sandbox.run(&["plan", "--local", "--out", "."]).exits(3).says("cannot save the plan");
}

#[test]
fn a_plan_saved_in_each_format_is_still_applied() {
    for format in [1, 2] {
        let sandbox = shop();
        let sample =
            format!("{}/testdata/saved-plan/format-{format}.json", env!("CARGO_MANIFEST_DIR"));
        let mut plan: Value = serde_json::from_slice(&fs::read(sample).unwrap()).unwrap();
        plan["target"] = json!(format!("local ({})", sandbox.data_dir.display()));
        fs::write(sandbox.path("plan"), plan.to_string()).unwrap();
        sandbox
            .ok(APPLY_SAVED)
            .says("after greet")
            .says("Done: 2 jobs.")
            .never_says("saved-secret");
        sandbox.ok(&["logs", "--local", "greet"]).says("hello, saved-secret");
        assert_eq!(sandbox.running("clock").len(), 2);
    }
}

#[test]
fn an_encrypted_plan_in_format_3_still_opens() {
    let mut sandbox = shop();
    sandbox.set_env("SOPS_AGE_KEY", include_str!("../../../examples/stack/demo-key.txt"));
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/saved-plan/format-3.json");
    // Its target cannot be edited, so it gets only as far as the check of that.
    sandbox
        .run(&["apply", "--local", "--plan", sample])
        .exits(8)
        .says("was made for local (/tmp/sample)");
}
