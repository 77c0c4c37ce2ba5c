//! An image pull that goes wrong must end, with a reason. The real engine pulls from a real
//! registry, through a proxy that injects the faults.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::Engine;
use serde_json::json;
use trueup::testing::{docker, engine_has, until, until_true};

use crate::support::agent::{Agent, AgentOptions, Alloc, agent_behind_proxy};
use crate::support::blocks::{NO_RESCHEDULE, NO_RESTARTS, QUICK_RESTARTS, task};
use crate::support::fault_proxy::Fault;
use crate::support::registry::{LOGIN, Registry};
use crate::support::text::assert_has;

const SHORT_ACTIVITY_TIMEOUT: &str = "pull_activity_timeout = \"4s\"";
const MIDWAY: u64 = 1_000_000;
const NO_BLOB: &str =
    r#"{"errors": [{"code": "BLOB_UNKNOWN", "message": "blob unknown to registry"}]}"#;

fn registry() -> Registry {
    let mut registry = Registry::start();
    registry.push("1", "one");
    registry
}

fn run(image: &str, config: &str) -> String {
    task("t", "docker", &format!("image = {image:?}\n network_mode = \"none\"\n{config}"), "")
}

/// Asserts that the allocation failed and that another attempt is allowed. Returns its description.
#[track_caller]
fn transient_failure(alloc: &Alloc) -> &str {
    assert_eq!(
        (alloc.status(), alloc.task("t")["FailedPermanently"].as_bool()),
        ("failed", None),
        "{alloc:?}"
    );
    alloc.description()
}

fn wait_until_midway(agent: &Agent) -> serde_json::Value {
    until("bytes have arrived", || {
        Some(agent.get("/v1/trueup/pulls")).filter(|it| it[0]["Bytes"].as_u64() > Some(0))
    })
}

#[test]
#[ignore = "needs docker"]
fn a_missing_blob_is_a_recorded_failure_in_the_registrys_words() {
    let (registry, agent) = (registry(), Agent::start());
    registry.proxy.inject(&registry.layer(), Fault::Reply(404, NO_BLOB));
    let alloc = agent.batch("job", &[&run(&registry.name("1"), "")]);
    assert_has(
        transient_failure(&alloc),
        &format!("cannot pull {}: unknown blob", registry.name("1")),
    );
}

#[test]
#[ignore = "needs docker"]
fn a_504_for_the_manifest_is_a_recorded_failure_in_the_registrys_words() {
    let (registry, agent) = (registry(), Agent::start());
    registry.proxy.inject("/manifests/", Fault::Reply(504, ""));
    assert_has(
        transient_failure(&agent.batch("job", &[&run(&registry.name("1"), "")])),
        "504 Gateway Timeout",
    );
}

/// The engine retries for 76 s before it passes the registry's message on. `TRUEUP_LONG=1` waits
/// for that.
#[test]
#[ignore = "needs docker"]
fn a_504_for_a_layer_is_a_recorded_failure_and_the_engines_retries_are_no_progress() {
    let (settings, message) = match std::env::var_os("TRUEUP_LONG") {
        Some(_) => ("", "504 Gateway Timeout"),
        None => {
            (SHORT_ACTIVITY_TIMEOUT, "no new bytes for 4s; the registry fails to serve a layer")
        }
    };
    let (registry, agent) = (registry(), Agent::start_with_docker(settings));
    registry.proxy.inject(&registry.layer(), Fault::Reply(504, ""));
    assert_has(transient_failure(&agent.batch("job", &[&run(&registry.name("1"), "")])), message);
}

#[test]
#[ignore = "needs docker"]
fn a_manifest_that_never_comes_ends_the_pull() {
    let (registry, agent) = (registry(), Agent::start_with_docker(SHORT_ACTIVITY_TIMEOUT));
    registry.proxy.inject("/manifests/", Fault::StallAfter(0));
    assert_has(
        transient_failure(&agent.batch("job", &[&run(&registry.name("1"), "")])),
        "has not sent the manifest",
    );
}

#[test]
#[ignore = "needs docker"]
fn a_stalled_pull_is_retried_and_the_job_recovers_when_the_registry_does() {
    let (registry, agent) = (registry(), Agent::start_with_docker(SHORT_ACTIVITY_TIMEOUT));
    registry.proxy.inject(&registry.layer(), Fault::StallAfter(MIDWAY));
    agent.submit("job", "type = \"batch\"", &[QUICK_RESTARTS, &run(&registry.name("1"), "")]);
    agent.alloc("job", |it| it.events("t").contains("no new bytes for 4s; stopped at "));
    registry.proxy.heal();
    assert_eq!(agent.log(&agent.ended("job"), "t", "stdout"), "one\n");
}

#[test]
#[ignore = "needs docker"]
fn losing_the_engine_ends_the_pull() {
    let registry = registry();
    let (agent, engine, _folder) = agent_behind_proxy("");
    registry.proxy.inject(&registry.layer(), Fault::StallAfter(MIDWAY));
    agent.submit(
        "job",
        "type = \"batch\"",
        &[NO_RESTARTS, NO_RESCHEDULE, &run(&registry.name("1"), "")],
    );
    wait_until_midway(&agent);
    engine.cut();
    assert_has(transient_failure(&agent.ended("job")), "no connection to the engine at unix://");
}

#[test]
#[ignore = "needs docker"]
fn an_unknown_manifest_and_a_refused_login_fail_apply_at_once() {
    let (open, mut closed, agent) = (registry(), Registry::start_with_login(), Agent::start());
    closed.push("1", "one");
    let wrong_login = "auth {\n username = \"tester\"\n password = \"wrong\"\n}";
    for (job, task, message) in [
        ("unknown", run(&open.name("2"), ""), "manifest unknown"),
        ("anonymous", run(&closed.name("1"), ""), "no basic auth credentials"),
        ("wrong", run(&closed.name("1"), wrong_login), "unauthorized"),
    ] {
        let apply = agent.trueup(&["apply", "--local", &agent.write(job, "", &[&task])]);
        apply.says(message).exits(5);
        let state = agent.allocs(job)[0].task("t").clone();
        assert_eq!((&state["FailedPermanently"], &state["Restarts"]), (&json!(true), &json!(0)));
    }
}

#[test]
#[ignore = "needs docker"]
fn tasks_that_share_an_image_share_one_pull_and_all_hear_its_result() {
    let registry = registry();
    let (agent, engine, _folder) = agent_behind_proxy("");
    let pull_together = |job: &str| {
        agent.submit(
            job,
            "type = \"batch\"",
            &["count = 3", NO_RESTARTS, NO_RESCHEDULE, &run(&registry.name("1"), "")],
        );
        until_true("all three wait for one pull", || {
            wait_until_midway(&agent)[0]["Allocations"].as_array().unwrap().len() == 3
        });
        let pulls = wait_until_midway(&agent);
        assert!(
            pulls[1].is_null() && pulls[0]["Bytes"].as_u64() < pulls[0]["TotalBytes"].as_u64(),
            "{pulls}"
        );
        agent.alloc(job, |it| it.description() == format!("pulling {}", registry.name("1")));
    };
    let all_are = |job: &str, status: &str| {
        until_true(status, || agent.allocs(job).iter().all(|it| it.status() == status))
    };
    registry.proxy.inject(&registry.layer(), Fault::PauseAfter(MIDWAY));
    pull_together("unlucky");
    engine.cut();
    all_are("unlucky", "failed");
    engine.heal();
    pull_together("lucky");
    registry.proxy.heal();
    all_are("lucky", "complete");
    assert_eq!(engine.seen("/images/create"), 2);
}

#[test]
#[ignore = "needs docker"]
fn image_pull_timeout_bounds_the_whole_pull() {
    let (registry, agent) = (registry(), Agent::start());
    registry.proxy.inject(&registry.layer(), Fault::StallAfter(MIDWAY));
    let alloc = agent.batch("job", &[&run(&registry.name("1"), "image_pull_timeout = \"1s\"")]);
    assert_has(transient_failure(&alloc), "not done within image_pull_timeout, 1s");
}

#[test]
#[ignore = "needs docker"]
fn stopping_the_job_cancels_its_pull() {
    let registry = registry();
    let (agent, engine, _folder) = agent_behind_proxy("pull_activity_timeout = \"1h\"");
    registry.proxy.inject(&registry.layer(), Fault::StallAfter(MIDWAY));
    agent.service("web", &[&run(&registry.name("1"), "")]);
    wait_until_midway(&agent);
    assert_eq!(engine.open("/images/create"), 1);
    agent.stop("web");
    assert_eq!(agent.ended("web").status(), "complete");
    until_true("the request is closed", || engine.open("/images/create") == 0);
    assert_eq!(agent.get("/v1/trueup/pulls"), json!([]));
}

#[test]
#[ignore = "needs docker"]
fn a_tag_is_pulled_once_unless_it_is_latest_or_forced_and_a_digest_stays_put() {
    let (mut registry, agent) = (Registry::start(), Agent::start());
    let (tagged, untagged) = (registry.name("1"), registry.name("").replace("app:", "app"));
    let digest = registry.push("1", "old");
    registry.push("latest", "old");
    let version = |job, image: &str, config| agent.output(job, &[&run(image, config)]);
    assert_eq!([version("a", &tagged, ""), version("b", &untagged, "")], ["old\n"; 2]);

    registry.push("1", "new");
    registry.push("latest", "new");
    assert_eq!([version("c", &tagged, ""), version("d", &digest, "")], ["old\n"; 2]);
    assert_eq!(
        [version("e", &tagged, "force_pull = true"), version("f", &untagged, "")],
        ["new\n"; 2]
    );
}

#[test]
#[ignore = "needs docker"]
fn an_image_that_we_pulled_goes_once_unused_and_one_that_was_there_stays() {
    let mut registry = registry();
    registry.push("theirs", "theirs");
    docker(&["pull", &registry.name("theirs")]);
    let agent = Agent::start_with_docker("gc { image_delay = \"1s\" }");
    agent.output("first", &[&run(&registry.name("theirs"), "force_pull = true")]);
    agent.output("second", &[&run(&registry.name("1"), "")]);
    until_true("ours is removed", || !engine_has(&registry.name("1")));
    assert!(engine_has(&registry.name("theirs")));
}

#[test]
#[ignore = "needs docker"]
fn logins_come_from_the_job_the_config_file_or_a_helper_which_breaks_no_public_pull() {
    let (public, mut private) = (registry(), Registry::start_with_login());
    private.push("1", "private");
    let (folder, (user, password), host) =
        (tempfile::tempdir().unwrap(), LOGIN, &private.proxy.address);
    let helper = folder.path().join("docker-credential-test");
    let answer = json!({"Username": user, "Secret": password});
    let script = format!(
        "#!/bin/sh\n[ \"$1 $(tee -a $0.asked)\" = 'get {host}' ] || exit 1\necho '{answer}'\n"
    );
    fs::write(&helper, script)
        .and(fs::set_permissions(&helper, fs::Permissions::from_mode(0o755)))
        .unwrap();
    let path = format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap());
    let env = vec![("PATH", path), ("DOCKER_CONFIG", folder.path().display().to_string())];
    let agent = Agent::start_with(AgentOptions { env, ..AgentOptions::default() });
    let configure = |config: serde_json::Value| {
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap()
    };
    let pull = |job, registry: &Registry, config: &str| {
        agent.batch(job, &[&run(&registry.name("1"), &format!("force_pull = true\n{config}"))])
    };

    let own = format!("auth {{\n username = {user:?}\n password = {password:?}\n}}");
    assert_eq!(pull("own", &private, &own).status(), "complete");
    let pair = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
    configure(json!({"auths": {host: {"auth": pair}}}));
    assert_eq!(pull("file", &private, "").status(), "complete");
    configure(json!({"credsStore": "test"}));
    assert_eq!(
        [pull("helper", &private, "").status(), pull("public", &public, "").status()],
        ["complete"; 2]
    );
    let asked = fs::read_to_string(helper.with_extension("asked")).unwrap();
    assert_eq!(asked, format!("{host}{}", public.proxy.address));

    configure(
        json!({"credsStore": "test", "auths": {host: {"auth": "b2xkOm9sZA=="}, "other.test": null}}),
    );
    assert_eq!(pull("stale", &private, "").status(), "complete");
    configure(
        json!({"credsStore": "missing", "credHelpers": {host: ""}, "auths": {host: {"auth": pair}}}),
    );
    assert_eq!(pull("exempt", &private, "").status(), "complete");

    configure(json!({"credHelpers": {&public.proxy.address: "missing"}}));
    assert_has(pull("hard", &public, "").description(), "cannot run docker-credential-missing");
    assert_eq!(pull("soft", &public, "auth_soft_fail = true").status(), "complete");
}
