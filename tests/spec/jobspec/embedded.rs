//! What the embedded agent cannot run is refused by name and line, before anything starts.

use trueup::testing::Sandbox;

use crate::support::tasks::{IDLE, TaskSandbox, job, template};

#[test]
fn each_is_named_with_its_line_and_is_fine_for_nomad() {
    let sandbox = Sandbox::new();
    let in_task = |block: &str| job("web", IDLE, "", block);
    let connect = "network {\nmode = \"bridge\"\n}\nservice {\nname = \"web\"\nport = \"80\"\nconnect {\nsidecar_service {}\n}\n}";
    let csi = "volume \"v\" {\ntype = \"csi\"\nsource = \"v\"\naccess_mode = \"single-node-writer\"\nattachment_mode = \"file-system\"\n}";
    for (text, written, named) in [
        (job("web", IDLE, connect, ""), "connect {", "`connect`"),
        (job("web", IDLE, csi, ""), "\"csi\"", "a CSI volume"),
        (in_task("resources {\ndevice \"gpu\" {}\n}"), "device ", "`device`"),
        (in_task("").replace("raw_exec", "other"), "\"other\"", "the driver `other`"),
        (
            in_task(&template("local/a", "{{ caLeaf `web` }}", "")),
            "caLeaf",
            "the template function `caLeaf`",
        ),
        (
            in_task("artifact {\nsource = \"s3::https://s3.test/b/k\"\n}"),
            "s3::",
            "an artifact from `s3::`",
        ),
        (in_task("vault {\ncluster = \"second\"\n}"), "cluster", "`cluster`"),
        (in_task("consul {\npartition = \"second\"\n}"), "partition", "`partition`"),
    ] {
        sandbox.write("web.nomad.hcl", &text);
        let line = 1 + text.lines().position(|it| it.contains(written)).unwrap();
        sandbox.ok(&["validate"]);
        for command in [["validate", "--embedded"], ["plan", "--local"]] {
            sandbox
                .run(&command)
                .exits(3)
                .says(named)
                .says(&format!("web.nomad.hcl:{line}:"))
                .says("Nomad");
        }
    }
    assert_eq!(sandbox.agent_pid(), None);
}

#[test]
fn a_job_that_needs_vault_does_not_fit_a_node_without_it() {
    let sandbox = Sandbox::new();
    sandbox.write_job("web", IDLE, "", "vault {}");
    sandbox.run(&["plan", "--local", "--detailed-exitcode"]).exits(4).says("Vault");
}
