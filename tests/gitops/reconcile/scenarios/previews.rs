//! A preview, from its first apply to its removal.

use serde_json::json;
use trueup::testing::until;

use crate::support::images::idle;
use crate::support::target::Target;

pub fn previews_are_bounded_expire_and_leave_nothing(target: &Target) {
    let declare = |ttl: &str| {
        let preview = format!(
            "variable \"flags\" {{ items = {{ at = \"${{env}}\" }} }}\npreview {{\nttl = \"{ttl}\"\nmax = 2\n}}"
        );
        target.write("trueup.hcl", &format!("name = \"looks\"\nenvironment \"live\" {{}}\nenvironment \"look-*\" {{\n{preview}\n}}\n"));
    };
    let left_of = |name: &str| {
        let listed = ["jobs?namespace=*", "vars?namespace=*", "namespaces"]
            .map(|it| target.get(&format!("/v1/{it}")));
        listed.iter().any(|it| it.to_string().contains(&format!("\"{name}\"")))
    };
    target.write("looks.nomad.hcl", &idle("looks", "", "web:1", ""));
    declare("1h");
    target.ok(&["apply", "--env", "live"]);
    target
        .ok(&["apply", "--env", "look-1"])
        .says("create namespace look-1")
        .never_says("warning: the");
    target.ok(&["apply", "--env", "look-2"]);
    target.ok(&["plan", "--env", "look-1", "--detailed-exitcode"]);
    assert_eq!(target.get("/v1/var/flags?namespace=look-2")["Items"], json!({"at": "look-2"}));
    target.run(&["apply", "--env", "look-3"]).exits(8).says("trueup destroy --env look-1");
    assert!(left_of("look-1") && !left_of("look-3"));

    target
        .ok(&["destroy", "--env", "look-1", "--yes"])
        .says("the preview look-1 is removed")
        .never_says("warning");
    assert!(!left_of("look-1"));
    declare("1s");
    target.ok(&["apply", "--env", "look-3"]);
    until("the plan says that it has expired", || {
        target
            .ok(&["plan", "--env", "live"])
            .stderr
            .contains("look-3 has outlived its ttl")
            .then_some(())
    });
    target.ok(&["apply", "--env", "live", "--job", "looks"]);
    assert!(left_of("look-3"));
    target.ok(&["reconcile", "--env", "live"]).says("removed the expired preview look-3");
    assert!(left_of("look-2") && !left_of("look-3"));
    assert_eq!((target.version("looks"), &target.get("/v1/job/looks")["Stop"]), (0, &json!(false)));
    target.ok(&["destroy", "--env", "look-2", "--yes"]);
    assert_eq!(target.get("/v1/vars?prefix=trueup/previews/"), json!([]));
}
