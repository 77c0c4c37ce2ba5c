//! Templates while a task runs: waiting for data, reacting to changes, and staying inside the
//! allocation.

use std::os::unix::fs::MetadataExt;

use trueup::testing::{Sandbox, until};

use crate::support::tasks::{IDLE, TaskSandbox, template};

const COLOUR: &str = r#"{{ with nomadVar "nomad/jobs/web" }}{{ .colour }}{{ end }}"#;
const LOG_EACH_START: &str = "echo $COLOUR >> local/starts; exec sleep 600";

fn colour_in_env() -> String {
    template("secrets/env", &format!("COLOUR={COLOUR}"), "env = true")
}

#[test]
fn a_missing_variable_is_named_and_the_task_starts_when_it_appears() {
    let sandbox = Sandbox::new();
    sandbox.write_job("web", LOG_EACH_START, "", &colour_in_env());
    let apply = sandbox.spawn(&["apply", "--local"]);
    apply.until_it_says("template secrets/env waits for variable nomad/jobs/web");
    sandbox.run(&["status", "--local", "web"]).says("waits for variable nomad/jobs/web");

    sandbox.var_put("nomad/jobs/web", "colour=red");
    apply.finish().exits(0);
    sandbox.until_file_is("web", "local/starts", "red\n");
}

#[test]
fn the_wait_ends_at_the_rollouts_deadline_and_names_the_key() {
    let sandbox = Sandbox::new();
    let update = "update {\nmin_healthy_time = \"1ms\"\nhealthy_deadline = \"1s\"\nprogress_deadline = \"6s\"\n}";
    sandbox.write_job("web", IDLE, update, &template("local/x", r#"{{ key "app/db.url" }}"#, ""));
    sandbox
        .apply()
        .exits(5)
        .says("waits for key app/db.url, which is the item db.url of variable consul/app");
}

#[test]
fn a_change_mode_that_is_still_due_outlasts_a_restart_of_the_agent() {
    let sandbox = Sandbox::new();
    sandbox.var_put("nomad/jobs/web", "colour=red");
    // The first script never ends, so its change is still due when the agent is killed.
    let script = "change_mode = \"script\"\nchange_script {\ncommand = \"/bin/sh\"\ntimeout = \"5m\"\n\
                  args = [\"-c\", \"cat local/x >>local/seen; mkdir once && sleep 600; true\"]\n}";
    sandbox.write_job("web", IDLE, "", &template("local/x", COLOUR, script));
    sandbox.apply().exits(0);
    sandbox.var_put("nomad/jobs/web", "colour=blue");
    until("the script runs", || sandbox.task_path("web", "once").exists().then_some(()));

    sandbox.restart_agent();
    sandbox.until_event("web", "its change_script succeeded");
    assert_eq!(sandbox.task_file("web", "local/seen"), "blueblue");
}

#[test]
fn a_change_restarts_the_task_once_and_a_restart_of_the_agent_does_not() {
    let sandbox = Sandbox::new();
    sandbox.var_put("nomad/jobs/web", "colour=red");
    let clock = template("local/clock", r#"{{ timestamp "05.000000" }}"#, "");
    let once = template("local/once", COLOUR, "once = true");
    sandbox.write_job("web", LOG_EACH_START, "", &(colour_in_env() + &clock + &once));
    sandbox.apply().exits(0);
    let first_clock = sandbox.task_file("web", "local/clock");

    sandbox.var_put("nomad/jobs/web", "unread=1");
    sandbox.restart_agent();
    sandbox.var_put("nomad/jobs/web", "colour=blue");
    sandbox.until_file_is("web", "local/starts", "red\nblue\n");
    sandbox.until_event("web", "The template secrets/env has changed");
    assert_eq!(sandbox.task_state("web")["Restarts"], 1);
    assert_eq!(
        (sandbox.task_file("web", "local/clock"), &*sandbox.task_file("web", "local/once")),
        (first_clock, "red")
    );
}

#[test]
fn a_change_signals_runs_a_script_or_does_nothing() {
    let sandbox = Sandbox::new();
    sandbox.var_put("nomad/jobs/web", "colour=red");
    let script = "change_mode = \"script\"\nchange_script {\ncommand = \"/bin/sh\"\nargs = [\"-c\", \"cp ${NOMAD_TASK_DIR}/b ${NOMAD_TASK_DIR}/scripted\"]\n}";
    let templates = [
        template("local/a", COLOUR, "change_mode = \"signal\"\nchange_signal = \"SIGUSR1\""),
        template("local/b", COLOUR, script),
        template("local/c", COLOUR, "change_mode = \"noop\""),
        template(
            "local/d",
            COLOUR,
            "change_mode = \"noop\"\nwait {\nmin = \"1h\"\nmax = \"2h\"\n}",
        ),
    ];
    let trap = "trap 'cp local/a local/signalled' USR1; echo up > local/up; while :; do sleep 600 & wait; done";
    sandbox.write_job("web", trap, "", &templates.concat());
    sandbox.apply().exits(0);
    sandbox.task_file("web", "local/up");

    sandbox.var_put("nomad/jobs/web", "colour=blue");
    ["local/signalled", "local/scripted", "local/c"]
        .iter()
        .for_each(|it| sandbox.until_file_is("web", it, "blue"));
    assert_eq!(sandbox.task_file("web", "local/d"), "red");
    assert_eq!(sandbox.task_state("web")["Restarts"], 0);
}

#[test]
fn a_failing_change_script_fails_the_task_if_asked_to() {
    let sandbox = Sandbox::new();
    sandbox.var_put("nomad/jobs/web", "colour=red");
    let script = "change_mode = \"script\"\nchange_script {\ncommand = \"/bin/false\"\nfail_on_error = true\n}";
    sandbox.write_job("web", IDLE, "", &template("local/a", COLOUR, script));
    sandbox.apply().exits(0);

    sandbox.var_put("nomad/jobs/web", "colour=blue");
    sandbox.until_event("web", "its change_script exited with code 1");
    until("the allocation has failed", || {
        (sandbox.allocations("web")[0]["ClientStatus"] == "failed").then_some(())
    });
}

#[test]
fn a_running_task_keeps_its_file_when_the_template_no_longer_renders() {
    let sandbox = Sandbox::new();
    sandbox.var_put("nomad/jobs/web", "colour=7");
    sandbox.write_job(
        "web",
        IDLE,
        "",
        &template("local/a", r#"{{ (nomadVar "nomad/jobs/web").colour.Value | parseInt }}"#, ""),
    );
    sandbox.apply().exits(0);

    sandbox.var_put("nomad/jobs/web", "colour=marker-secret");
    sandbox.until_event("web", "Keeping the old file: template local/a: line 1: parseInt");
    sandbox.ok(&["var", "delete", "--local", "nomad/jobs/web"]);
    sandbox.until_event("web", "which does not exist");
    let state = sandbox.task_state("web");
    assert!(
        state["State"] == "running"
            && state["Restarts"] == 0
            && !state.to_string().contains("marker-secret")
    );
    assert_eq!(sandbox.task_file("web", "local/a"), "7");
}

#[test]
fn settings_shape_the_file() {
    let sandbox = Sandbox::new();
    let own = rustix::process::geteuid().as_raw();
    let (user, group) =
        if own == 0 { (1234, 4321) } else { (own, rustix::process::getegid().as_raw()) };
    let settings = format!(
        "perms = \"640\"\nuid = {user}\ngid = {group}\nleft_delimiter = \"[[\"\nright_delimiter = \"]]\""
    );
    let shared = template("${NOMAD_ALLOC_DIR}/new/folder/a", "{{ kept }} [[ add 1 2 ]]", &settings);
    sandbox.write_job(
        "web",
        IDLE,
        "",
        &(shared + &template("local/b", r#"{{ file "../alloc/new/folder/a" }}!"#, "")),
    );
    sandbox.apply().exits(0);

    assert_eq!(sandbox.task_file("web", "local/b"), "{{ kept }} 3!");
    let found = sandbox.task_path("web", "../alloc/new/folder/a").metadata().unwrap();
    assert_eq!((found.mode() & 0o7777, found.uid(), found.gid()), (0o640, user, group));
}

#[test]
fn a_template_that_cannot_render_fails_at_once_with_its_line() {
    let sandbox = Sandbox::new();
    sandbox.var_put("nomad/jobs/web", "other=1");
    sandbox.write_job(
        "web",
        IDLE,
        "",
        &template("local/a", &format!("\n{COLOUR}"), "error_on_missing_key = true"),
    );
    sandbox.write_job("env", IDLE, "", &template("local/b", "A=1\nmarker-secret", "env = true"));
    sandbox.write_job(
        "loop",
        IDLE,
        "",
        &template(
            "local/c",
            r#"{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}"#,
            "",
        ),
    );
    let result =
        sandbox.apply().exits(5).says("template local/a: line 2: there is no key `colour`");
    result
        .says("template local/b: its rendered line 2: there is no `=`")
        .says("deeper than the limit");
}

#[test]
fn nothing_is_read_or_written_outside_the_allocation() {
    let sandbox = Sandbox::new();
    let outside = sandbox.path("outside");
    std::fs::create_dir(&outside).unwrap();
    std::fs::write(outside.join("file"), "marker-outside").unwrap();
    let link = format!(
        "task \"link\" {{\ndriver = \"raw_exec\"\nlifecycle {{\nhook = \"prestart\"\n}}\nconfig {{\ncommand = \"/bin/ln\"\nargs = [\"-s\", {outside:?}, \"${{NOMAD_ALLOC_DIR}}/link\"]\n}}\n}}"
    );
    sandbox.write_job("write", IDLE, &link, &template("../alloc/link/new", "x", ""));
    sandbox.write_job(
        "read",
        IDLE,
        &link,
        &template("local/a", r#"{{ file "../alloc/link/file" }}"#, ""),
    );
    sandbox.write_job(
        "climb",
        IDLE,
        "",
        &template("local/a", r#"{{ file "../../../../outside/file" }}"#, ""),
    );
    sandbox.write_job(
        "source",
        IDLE,
        "",
        &format!("template {{\nsource = {:?}\ndestination = \"local/a\"\n}}", outside.join("file")),
    );
    sandbox.write_job(
        "place",
        IDLE,
        "",
        &(template("${UP}/outside/new", "x", "") + "env {\nUP = \"../../../..\"\n}"),
    );

    sandbox.apply().exits(5).says("link is a symbolic link").says("is outside the task's folder");
    for job in ["write", "read", "climb", "source", "place"] {
        assert_eq!(sandbox.task_state(job)["Failed"], true, "{job}");
    }
    assert!(!outside.join("new").exists());
    assert!(!sandbox.task_path("read", "local/a").exists());
}

/// Three copies whose template reads a variable and a service, and which note each signal or start in `seen`.
fn readers_of_both(sandbox: &Sandbox, update: &str, mode: &str, script: &str) {
    let text =
        format!("{COLOUR} {{{{ range nomadService \"db\" }}}}{{{{ .Address }}}}{{{{ end }}}}\n");
    let note = format!("cat local/a >> {}", sandbox.path("seen").display());
    let script = format!("trap '{note}; {script}' HUP; {note}; while :; do sleep 0.05; done");
    sandbox.var_put("nomad/jobs/web", "colour=red");
    sandbox.write_job(
        "web",
        &script,
        &format!("count = 3\nupdate {{\n{update}\n}}"),
        &template("local/a", &text, mode),
    );
    db_at(sandbox, "192.0.2.1");
}

fn db_at(sandbox: &Sandbox, address: &str) {
    sandbox.write_job(
        "db",
        IDLE,
        &crate::support::blocks::service_at("db", address, "provider = \"nomad\""),
        "",
    );
    sandbox.ok(&["apply", "--local", "db.nomad.hcl"]);
}

fn times_seen(sandbox: &Sandbox, text: &str) -> usize {
    std::fs::read_to_string(sandbox.path("seen")).unwrap_or_default().matches(text).count()
}

#[test]
fn a_reload_waits_for_its_turn_if_more_than_an_address_has_changed() {
    let sandbox = Sandbox::new();
    let mode = "change_mode = \"signal\"\nchange_signal = \"SIGHUP\"";
    readers_of_both(
        &sandbox,
        "min_healthy_time = \"2s\"",
        mode,
        "! grep -q blue local/a || exit 1",
    );
    sandbox.apply().exits(0);
    db_at(&sandbox, "192.0.2.2");
    until("all have the address", || (times_seen(&sandbox, "192.0.2.2") == 3).then_some(()));

    sandbox.var_put("nomad/jobs/web", "colour=blue");
    until("one has failed, and two wait", || {
        let waiting = sandbox.running("web").into_iter().filter(|it| {
            it["ClientDescription"].as_str().unwrap().contains("waiting for its turn")
        });
        (waiting.count() == 2 && sandbox.running("web").len() == 2).then_some(())
    });
    assert_eq!(times_seen(&sandbox, "blue"), 1);
}

#[test]
fn a_new_address_is_not_held_up_for_long_by_a_copy_that_has_failed() {
    let sandbox = Sandbox::new();
    readers_of_both(
        &sandbox,
        "min_healthy_time = \"1ms\"\nhealthy_deadline = \"5s\"",
        "",
        "exit 1",
    );
    sandbox.apply().exits(0);
    let first = sandbox.running("web")[0]["ID"].as_str().unwrap().to_owned();
    until("it has started", || (times_seen(&sandbox, "red") == 3).then_some(()));
    sandbox.api(
        "PUT",
        &format!("/v1/client/allocation/{first}/signal"),
        &serde_json::json!({"Signal": "SIGHUP"}),
    );
    until("it has failed", || (sandbox.running("web").len() == 2).then_some(()));
    db_at(&sandbox, "192.0.2.2");
    until("the others have the address", || (times_seen(&sandbox, "192.0.2.2") == 2).then_some(()));
}

#[test]
fn a_service_has_the_values_of_an_env_template_even_after_a_restart_of_the_agent() {
    let sandbox = Sandbox::new();
    let service = "service {\nname = \"site\"\nprovider = \"nomad\"\naddress = \"${WHERE}\"\ntags = [\"${SITE}\"]\n}";
    sandbox.write_job(
        "web",
        IDLE,
        "",
        &(template("local/env", "SITE=shop\nWHERE=127.0.0.9", "env = true") + service),
    );
    sandbox.apply().exits(0);
    for _ in 0..2 {
        let listed = until("it is listed", || sandbox.get("/v1/service/site").get(0).cloned());
        assert_eq!((&listed["Address"], &listed["Tags"][0]), (&"127.0.0.9".into(), &"shop".into()));
        sandbox.restart_agent();
        sandbox.ok(&["exec", "--local", "web", "--", "true"]);
    }
}
