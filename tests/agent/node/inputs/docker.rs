//! Templates, addresses and checks for tasks in containers.

use trueup::testing::{LocalImage, Sandbox, docker};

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

#[test]
#[ignore = "needs docker"]
fn a_container_gets_its_settings_and_the_new_text_of_a_template_that_it_mounts() {
    let image = LocalImage::new();
    let sandbox = Sandbox::with_settings(
        "",
        "plugin \"docker\" {\nconfig {\nvolumes { selinuxlabel = \"z\" }\n}\n}",
    );
    sandbox.var_put("nomad/jobs", "colour=crimson");
    let script = "trap 'cp /conf /local/heard' HUP; trap exit USR1; cp /etc/resolv.conf /local; while :; do sleep 600 & wait; done";
    let more = template(
        "local/conf",
        r#"{{ (nomadVar "nomad/jobs").colour }}"#,
        "change_mode = \"signal\"",
    ) + "kill_signal = \"SIGUSR1\"\nkill_timeout = \"17s\"\nresources { memory_max = -1 }";
    let config = format!(
        "config {{\nimage = {:?}\nvolumes = [\"local/conf:/conf\"]\ndns_servers = [\"127.0.0.77\"]",
        image.0
    );
    let text = job("web", script, "network { mode = \"bridge\" }", &more);
    sandbox
        .write("web.nomad.hcl", &text.replace("raw_exec", "docker").replace("config {", &config));
    sandbox.apply().exits(0);
    assert!(sandbox.task_file("web", "local/resolv.conf").contains("127.0.0.77"));
    sandbox.var_put("nomad/jobs", "colour=red");
    sandbox.until_file_is("web", "local/heard", "red");

    let of_alloc =
        format!("label=trueup.alloc_id={}", sandbox.running("web")[0]["ID"].as_str().unwrap());
    let id = docker(&["ps", "-q", "-f", &of_alloc, "-f", "label=trueup.task=app"]);
    let shown = docker(&[
        "inspect",
        "-f",
        "{{.Config.StopSignal}} {{.Config.StopTimeout}} {{.HostConfig.Memory}} {{.HostConfig.Binds}}",
        id.trim(),
    ]);
    assert!(
        shown.starts_with("10 17 0 ")
            && shown.contains(":/local:rw,z")
            && shown.contains(":/conf:z"),
        "{shown}"
    );
}

#[test]
#[ignore = "needs docker"]
fn the_engine_of_the_current_context_is_used_until_the_agent_has_tasks_elsewhere() {
    let (image, mut sandbox) = (LocalImage::new(), Sandbox::new());
    let engine = std::env::var("DOCKER_HOST").unwrap_or("unix:///var/run/docker.sock".into());
    sandbox.env.retain(|it| it.0 != "DOCKER_HOST");
    let use_context = |name: &str, host: &str| {
        for args in [&["create", name, "--docker", &format!("host={host}")][..], &["use", name]] {
            trueup::testing::output_of(sandbox.program("docker").arg("context").args(args));
        }
    };
    let config = format!("config {{\nimage = {:?}", image.0);
    let text = job("web", "exec sleep 600", "", "kill_signal = \"SIGKILL\"");
    sandbox
        .write("web.nomad.hcl", &text.replace("raw_exec", "docker").replace("config {", &config));
    use_context("absent", "unix:///no/such/docker.sock");
    sandbox.start_agent();
    sandbox.run(&["plan", "--local"]).says("/no/such/docker.sock");
    use_context("real", &engine);
    sandbox.restart_agent();
    sandbox.apply().exits(0);
    trueup::testing::output_of(sandbox.program("docker").args(["context", "use", "absent"]));
    sandbox.restart_agent();
    sandbox.ok(&["exec", "--local", "web", "--", "true"]);
}
