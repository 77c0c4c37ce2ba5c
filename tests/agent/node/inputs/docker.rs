//! Templates, addresses and checks for tasks in containers.

use trueup::testing::{LocalImage, Sandbox};

use crate::support::tasks::{TaskSandbox, job, service, template};

#[test]
#[ignore = "needs docker"]
fn a_container_sees_its_templates_and_is_listed_and_checked_at_its_own_address() {
    let image = LocalImage::new();
    let sandbox = Sandbox::new();
    sandbox.var_put("nomad/jobs", "colour=red");
    let check =
        |kind: &str| format!("check {{\n{kind}\ninterval = \"1s\"\ntimeout = \"30s\"\n}}\n");
    let inside = |mode: &str| {
        let mode = format!("address_mode = {mode:?}\n");
        format!(
            "port = \"http\"\n{mode}{}",
            check(&format!("{mode}type = \"http\"\npath = \"/page\""))
        )
    };
    let script = check(
        "name = \"script\"\ntype = \"script\"\ncommand = \"/bin/grep\"\nargs = [\".\", \"${NOMAD_TASK_DIR}/page\"]",
    );
    let page = template(
        "${NOMAD_TASK_DIR}/page",
        r#"{{ (nomadVar "nomad/jobs").colour }}"#,
        "change_mode = \"signal\"",
    );
    let network =
        |mode| format!("network {{\nmode = \"{mode}\"\nport \"http\" {{\nto = 8080\n}}\n}}\n");
    let serve = "trap 'cp /local/page /local/heard' HUP; trap exit TERM INT; httpd -p 8080 -h /local; while :; do sleep 600 & wait; done";
    for (name, in_group, in_task) in [
        (
            "own",
            network("host") + &service("outside", "port = \"http\""),
            service("own", &(inside("driver") + &script)),
        ),
        ("bridged", network("bridge") + &service("bridged", &inside("alloc")), String::new()),
    ] {
        let config = format!("config {{\nimage = {:?}\nports = [\"http\"]", image.0);
        let text = job(name, serve, &in_group, &(in_task + &page))
            .replace("raw_exec", "docker")
            .replace("config {", &config);
        sandbox.write(&format!("{name}.nomad.hcl"), &text);
    }
    sandbox.apply().exits(0);

    let listed = || {
        ["own", "bridged", "outside"]
            .map(|name| sandbox.get(&format!("/v1/service/{name}"))[0].clone())
    };
    let [own, bridged, outside] = listed();
    assert!(
        [&own, &bridged].iter().all(|it| it["Port"] == 8080
            && it["Address"] != "127.0.0.1"
            && it["Health"] == "passing")
    );
    assert!(outside["Address"] == "127.0.0.1" && outside["Port"] == sandbox.port("own", "http"));

    sandbox.restart_agent();
    sandbox.var_put("nomad/jobs", "colour=blue");
    ["own", "bridged"].iter().for_each(|job| sandbox.until_file_is(job, "local/heard", "blue"));
    assert_eq!(listed(), [own, bridged, outside]);
}
