//! A node fetches artifacts and images before the copy that they replace is stopped.

use trueup::testing::Sandbox;

use crate::support::tasks::{IDLE, TaskSandbox};
use crate::support::web_server::WebServer;

#[test]
fn a_missing_artifact_stops_nothing_and_one_that_was_fetched_joins_the_sticky_data() {
    let (server, sandbox) = (WebServer::start(), Sandbox::new());
    let release = |source: &str, script: &str| {
        let artifact = format!(
            "artifact {{\nsource = {source:?}\ndestination = \"local/app\"\nmode = \"file\"\n}}"
        );
        sandbox.write_job("web", script, "ephemeral_disk { sticky = true }", &artifact);
        sandbox.apply()
    };
    release(&server.serve("/one", "one"), "echo kept >local/data; exec sleep 600").exits(0);
    assert_eq!(sandbox.task_file("web", "local/data"), "kept\n");
    let before = sandbox.processes("web");

    release(&server.url("/missing"), IDLE).exits(5).says("404");
    assert_eq!(sandbox.processes("web"), before);
    sandbox.ok(&["status", "--local", "web"]).never_says("is down");

    release(&server.serve("/two", "two"), IDLE).exits(0);
    assert_eq!(
        ["app", "data"].map(|it| sandbox.task_file("web", &format!("local/{it}"))),
        ["two", "kept\n"]
    );
    assert_eq!(server.requests("/two").len(), 1);
}

#[test]
fn restart_starts_the_old_version_that_went_down_after_a_failed_release() {
    let (server, sandbox) = (WebServer::start(), Sandbox::new());
    let release = |source: &str| {
        let policy = "delay = \"10m\"\ndelay_function = \"constant\"\nunlimited = true";
        let script = format!(
            "until rm {}; do sleep 0.1; done 2>/dev/null; exit 1",
            sandbox.path("crash").display()
        );
        let job = trueup::testing::jobs::service("web", "")
            .script(&script)
            .task(&format!("artifact {{ source = {source:?} }}"));
        sandbox
            .write("web.nomad.hcl", &job.text().replace("attempts = 0\nunlimited = false", policy));
        sandbox.apply()
    };
    release(&server.serve("/one", "one")).exits(0);
    release(&server.url("/missing")).exits(5);
    std::fs::write(sandbox.path("crash"), "").unwrap();
    trueup::testing::until_true("it is down", || sandbox.running("web").is_empty());
    sandbox.ok(&["restart", "--local", "web"]);
    assert_eq!(sandbox.running("web")[0]["JobVersion"], 0);
}

#[test]
fn an_artifact_shows_how_much_of_it_has_arrived() {
    let (server, sandbox) = (WebServer::start(), Sandbox::new());
    let source = server.reply("/slow", "200 OK\r\nContent-Length: 4000", &[0; 1000], true);
    sandbox.write_job("web", IDLE, "", &format!("artifact {{ source = {source:?} }}"));
    sandbox.spawn(&["apply", "--local", "--format", "json"]).until_it_says("\"total_bytes\":4000");
}

mod docker {
    use std::time::{Duration, Instant};

    use trueup::testing::jobs::service;
    use trueup::testing::{Sandbox, until_true};

    use crate::support::fault_proxy::Fault;
    use crate::support::registry::Registry;
    use crate::support::tasks::{TaskSandbox, template};

    #[test]
    #[ignore = "needs docker"]
    fn a_slow_pull_leaves_the_old_copy_running_and_is_not_held_against_the_deadline() {
        let (mut registry, sandbox) = (Registry::start(), Sandbox::new());
        let deadline = Duration::from_secs(8);
        // The first version replaces nothing, so it pulls as it starts.
        for (tag, running) in [("1", 0), ("latest", 1)] {
            registry.push(tag, tag);
            registry.proxy.inject(&registry.layer(), Fault::PauseAfter(1000));
            let job =
                service("web", "").image(&registry.name(tag)).task("kill_signal = \"SIGKILL\"");
            sandbox.put(job.update(&format!("healthy_deadline = \"{deadline:?}\"")));
            let apply = sandbox.spawn(&["apply", "--local"]);
            apply.until_it_says("pulling");
            let started = Instant::now();
            until_true("the deadline would have passed", || {
                assert_eq!(sandbox.running("web").len(), running);
                started.elapsed() > deadline
            });
            registry.proxy.heal();
            apply.finish().exits(0);
        }
        let events = sandbox.running("web")[0]["TaskStates"]["t"]["Events"].to_string();
        assert_eq!(events.matches("pulling").count(), 1, "{events}");
    }

    #[test]
    #[ignore = "needs docker"]
    fn a_registrys_password_from_a_template_is_known_before_the_old_copy_stops() {
        let (mut registry, sandbox) = (Registry::start_with_login(), Sandbox::new());
        let (user, password) = crate::support::registry::LOGIN;
        sandbox.var_put("nomad/jobs/web", &format!("password={password}"));
        let env = template(
            "secrets/env",
            r#"P={{ (nomadVar "nomad/jobs/web").password }}"#,
            "env = true",
        );
        let auth = format!("config {{\nauth {{\nusername = {user:?}\npassword = \"${{P}}\"\n}}");
        ["1", "2"].iter().for_each(|tag| drop(registry.push(tag, tag)));
        let release = |tag: &str| {
            let job = service("web", "")
                .image(&registry.name(tag))
                .task(&env)
                .task("kill_signal = \"SIGKILL\"");
            sandbox.write("web.nomad.hcl", &job.text().replace("config {", &auth));
            sandbox.apply()
        };
        release("1").exits(0);
        let (before, files) =
            (sandbox.running("web")[0]["ID"].clone(), sandbox.stored_files_with(password));
        release("3").exits(5).says("manifest unknown");
        assert_eq!(
            (&sandbox.running("web")[0]["ID"], sandbox.stored_files_with(password)),
            (&before, files)
        );
        release("2").exits(0);
    }
}
