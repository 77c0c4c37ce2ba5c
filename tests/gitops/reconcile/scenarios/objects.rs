//! Namespaces, node pools and plain variables, from their blocks to their removal.

use serde_json::json;

use crate::support::target::Target;

pub fn a_namespace_a_pool_and_a_variable_come_first_and_go_last(target: &Target) {
    let namespace = "namespace \"lab\" { file = \"lab.hcl\" }\n";
    let others = "node_pool \"bench\" { file = \"bench.hcl\" }\nvariable \"lab/flags\" {\nnamespace = \"lab\"\nitems = { beta = \"on\" }\n}\n";
    let declare = |owner: &str, blocks: &str| {
        target.write("trueup.hcl", &format!("name = {owner:?}\n{blocks}"))
    };
    declare("lab", &[namespace, others].concat());
    target.write("lab.hcl", "description = \"one\"\n");
    target.write("bench.hcl", "node_pool \"bench\" {}\n");
    target.put(&target.service("probe", "up").head("namespace = \"lab\""));
    target
        .put(&target.service("idle-probe", "up").head("node_pool = \"bench\"").group("count = 0"));
    target.plan().exits(2).says("create namespace lab").says("create node pool bench").says("beta");
    target.ok(&["apply"]);
    target.plan().exits(0);

    target.write("lab.hcl", "description = \"two\"\n");
    let plan = target.ok(&["plan", "--format", "json"]).json();
    assert_eq!(
        plan["objects"][0]["settings"],
        json!([{"name": "description", "old": "one", "new": "two"}])
    );
    target.api("PUT", "/v1/var/lab/flags?namespace=lab", &json!({"Items": {"beta": "off"}}));
    target.ok(&["reconcile"]);
    assert_eq!(target.get("/v1/var/lab/flags?namespace=lab")["Items"], json!({"beta": "on"}));
    target.plan().exits(0);

    declare("rival", namespace);
    target.run(&["apply"]).exits(8).says("namespace lab");

    declare("lab", others);
    target.ok(&["apply"]).says("namespace lab has no block any more, and is kept");
    declare("lab", "");
    target.remove("probe.nomad.hcl");
    target.put(&target.service("idle-probe", "up").group("count = 0"));
    target.plan().exits(2).says("remove namespace lab").says("remove node pool bench");
    target.ok(&["apply"]);
    target.plan().exits(0).never_says("kept");
    assert_eq!(target.get("/v1/vars?prefix=trueup/objects/"), json!([]));
}
