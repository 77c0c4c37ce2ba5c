//! The order that `after` sets, and jobs that are applied at the same time.

use trueup::testing::Sandbox;
use trueup::testing::jobs::{batch, crashing, service, slow};

#[test]
fn a_failed_migration_keeps_the_old_service_and_holds_up_nothing_else() {
    let sandbox = Sandbox::new();
    sandbox.write("trueup.hcl", "job \"web\" { after = [\"migrate\"] }");
    sandbox.put(batch("migrate", "true"));
    sandbox.put(service("web", "1"));
    sandbox.ok(&["apply"]);
    let before = sandbox.processes("web");

    sandbox.put(batch("migrate", "exit 3"));
    sandbox.put(service("web", "2"));
    sandbox.put(service("api", "1"));
    sandbox.run(&["apply"]).exits(5).says("comes after migrate");
    sandbox.run(&["reconcile"]).exits(8).says("comes after migrate");
    assert_eq!((sandbox.processes("web"), sandbox.running("api").len()), (before, 1));

    sandbox.put(batch("migrate", "true # mended"));
    sandbox.ok(&["apply"]);
    sandbox.until_it_runs("web", "2");
}

#[test]
fn one_jobs_wait_or_failure_delays_no_other_and_the_worst_code_wins() {
    let sandbox = Sandbox::new();
    sandbox.put(slow("a"));
    sandbox.put(crashing("b"));
    sandbox.put(service("c", "1"));
    let apply = sandbox.spawn(&["apply"]);
    apply.until_it_says("c: healthy");
    apply.until_it_says("b: failed");
    apply.signal(rustix::process::Signal::INT);
    apply.finish().exits(130);
    sandbox.run(&["apply", "--timeout", "1s"]).exits(6).says("taking up the wait").says("held");
}

#[test]
fn a_cycle_or_an_unknown_name_is_invalid() {
    let sandbox = Sandbox::new();
    ["a", "b"].iter().for_each(|name| sandbox.put(service(name, "1")));
    sandbox.write("trueup.hcl", "job \"a\" { after = [\"b\"] }\njob \"b\" { after = [\"a\"] }");
    sandbox.run(&["apply"]).exits(3).says("trueup.hcl:");
    sandbox.write("trueup.hcl", "job \"a\" { after = [\"c\"] }");
    sandbox.run(&["apply"]).exits(3).says("trueup.hcl:1");
    assert_eq!(sandbox.agent_pid(), None);
}

#[test]
fn jobs_start_in_order_and_stop_in_reverse() {
    let sandbox = Sandbox::new();
    sandbox
        .write("trueup.hcl", "job \"api\" { after = [\"db\"] }\njob \"web\" { after = [\"api\"] }");
    ["web", "db", "api"].iter().for_each(|name| sandbox.put(service(name, "1")));
    let order = |args: &[&str]| {
        let stream = sandbox.ok(&[args, &["--format", "json"]].concat()).stdout;
        let events =
            stream.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let steps = events.filter(|it| it["event"] == "action" || it["event"] == "result");
        steps.map(|it| it["job"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(order(&["apply"]), ["db", "db", "api", "api", "web", "web"]);
    sandbox.remove("trueup.hcl");
    assert_eq!(order(&["destroy", "--yes"]), ["web", "web", "api", "api", "db", "db"]);
}
