//! A dynamic host volume from its block to its deletion.

use serde_json::Value;
use trueup::testing::until_true;

use crate::support::blocks::claim;
use crate::support::target::Target;

pub fn a_volume_is_created_changed_kept_and_deleted(target: &Target) {
    let declare = |mode: &str| {
        target.write(
            "ledger.hcl",
            &format!(
                "type = \"host\"\nplugin_id = \"mkdir\"\nparameters = {{ mode = {mode:?} }}\n"
            ),
        )
    };
    let listed = || {
        let all = target.ok(&["volume", "list", "--format", "json"]).json();
        all["volumes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == "ledger")
            .cloned()
            .unwrap_or_default()
    };
    target
        .write("trueup.hcl", "name = \"books\"\nvolume \"ledger\" {\n file = \"ledger.hcl\"\n}\n");
    declare("0700");
    target.plan().exits(2).says("create volume ledger");
    target.ok(&["apply"]);

    declare("0750");
    let plan = target.ok(&["plan", "--format", "json"]).json();
    assert_eq!(
        plan["volumes"][0]["settings"],
        serde_json::json!([{"name": "parameters.mode", "old": "0700", "new": "0750"}])
    );
    target.ok(&["apply"]);
    target.plan().exits(0);

    target.put(&target.service("bookkeeper", "one").group(&claim("ledger")));
    target.ok(&["apply"]);
    target.plan().exits(0);
    assert_eq!(listed()["users"], serde_json::json!(["bookkeeper"]));
    target.run(&["volume", "delete", "--yes", "ledger"]).exits(8).says("in use by bookkeeper");

    target
        .write("trueup.hcl", "name = \"others\"\nvolume \"ledger\" {\n file = \"ledger.hcl\"\n}\n");
    target.run(&["apply"]).exits(8).says("volume ledger");

    target.write("trueup.hcl", "name = \"books\"\n");
    target.remove("bookkeeper.nomad.hcl");
    target.ok(&["apply", "--force-prune"]).says("`trueup volume delete ledger` deletes it");
    until_true("nothing uses it", || listed()["users"] == serde_json::json!([]));
    target.run(&["volume", "delete", "ledger"]).exits(3).says("--yes");
    target.ok(&["volume", "delete", "--yes", "ledger"]);
    assert_eq!(listed(), Value::Null);
    target.plan().exits(0).never_says("ledger");
}
