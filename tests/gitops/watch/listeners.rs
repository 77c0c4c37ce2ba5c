//! The watcher's webhooks, metrics, health check and notifications.

use std::io::{Read, Write};
use std::net::TcpStream;

use aws_lc_rs::hmac;
use trueup::testing::jobs::{crashing, service, slow};
use trueup::testing::{Sandbox, WAIT_TIMEOUT, exchange, http_get, until};

use crate::support::git_daemon::GitDaemon;
use crate::support::gitea::{Gitea, USER};
use crate::support::watching::{WatchSandbox, port_after, receiver};

const SECRET: &str = "only-for-these-tests";

fn deliver(port: u16, header: &str, body: &str) -> u16 {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    write!(
        stream,
        "POST /hook HTTP/1.0\r\n{header}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    reply.split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn only_a_delivery_with_the_right_secret_has_the_source_read() {
    let mut sandbox = Sandbox::new();
    sandbox.commit("Start");
    let url = GitDaemon::of(&sandbox).url;
    let args = [&*url, "--webhook-listen", "127.0.0.1:0"];
    sandbox.watch(&args).finish().exits(3).says("TRUEUP_WEBHOOK_SECRET");
    sandbox.env.push(("TRUEUP_WEBHOOK_SECRET".into(), SECRET.into()));
    let watcher = sandbox.watch_in_sync(&args);
    let port = port_after(&watcher, "taking webhooks");

    let headers = |secret: &str| {
        let signature =
            hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), b"{}"));
        [
            format!("X-Hub-Signature-256: sha256={signature}"),
            format!("X-Gitea-Signature: {signature}"),
            format!("X-Gitlab-Token: {secret}"),
        ]
    };
    for header in headers("wrong").iter().chain(&headers("")).chain([&"Accept: */*".to_owned()]) {
        assert_eq!(deliver(port, header, "{}"), 401, "{header}");
    }
    assert_eq!(deliver(port, &headers(SECRET)[0], "{ }"), 401);
    assert_eq!(deliver(port, &headers(SECRET)[2], &" ".repeat((25 << 20) + 1)), 413);
    assert!(!watcher.output().contains("because of a webhook"));
    for (version, header) in ["1", "2", "3"].into_iter().zip(headers(SECRET)) {
        sandbox.put(service("web", version));
        sandbox.commit(version);
        assert_eq!(deliver(port, &header, "{}"), 202);
        sandbox.until_it_runs("web", version);
    }
}

#[test]
fn metrics_and_health_follow_the_source_and_the_jobs() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    let watcher = sandbox.watch_in_sync(&["--metrics-listen", "127.0.0.1:0"]);
    let port = port_after(&watcher, "/health");
    let until_it_has = |lines: &[&str]| {
        until(&format!("it has {lines:?}"), || {
            let metrics = http_get(port, "/metrics")?;
            lines
                .iter()
                .all(|line| metrics.contains(&format!("\ntrueup_watch_{line}\n")))
                .then_some(())
        });
    };
    let health = || {
        exchange(TcpStream::connect(("127.0.0.1", port)).unwrap(), "GET", "/health", "").unwrap()
    };
    until_it_has(&["acting 1", "jobs 1", "jobs_out_of_sync 0", "steps_total{outcome=\"done\"} 1"]);
    assert_eq!(health(), (200, "watching\n".into()));

    sandbox.put(crashing("web"));
    until_it_has(&["jobs_refused 1", "steps_total{outcome=\"failed\"} 1"]);
    sandbox.write("web.nomad.hcl", "job \"web\" {");
    until_it_has(&["source_stale 1"]);
    assert_eq!(health(), (503, "the source cannot be used\n".into()));
}

#[test]
fn a_commit_message_stays_text_in_a_chat() {
    let (sandbox, (url, received)) = (Sandbox::new(), receiver(SECRET));
    sandbox.put(service("web", "1"));
    sandbox.commit("``` <!channel> @here <https://evil.example|click> & more");
    let watcher = sandbox.watch_in_sync(&["--notify-url", &url]);
    let message = received.recv_timeout(WAIT_TIMEOUT).unwrap();
    let text = message["text"].as_str().unwrap();
    assert!(
        text.starts_with("trueup: applied\n```\n")
            && text.ends_with("web: healthy at version 0\n```"),
        "{text}"
    );
    assert!(text.contains("&lt;!channel&gt;") && text.contains("&amp; more"), "{text}");
    assert_eq!(
        [text.matches("```").count(), text.matches("@here").count(), text.matches('<').count()],
        [2, 0, 0]
    );
    assert!(!watcher.output().contains(SECRET));
}

#[test]
fn a_plain_webhook_hears_of_a_failure_without_its_secrets_or_logs() {
    let (sandbox, (url, received)) = (Sandbox::new(), receiver(SECRET));
    sandbox.write("trueup.hcl", "name = \"shop\"\nsensitive = [\"key\"]");
    let job = crashing("web").task("env { KEY = var.key }").text();
    sandbox.write("web.nomad.hcl", &format!("variable \"key\" {{}}\n{job}"));
    sandbox.commit("Use marker-value");
    let watcher = sandbox.watch(&[
        "--notify-url",
        &url,
        "--notify-format",
        "json",
        "--var",
        "key=marker-value",
    ]);
    let pass = received.recv_timeout(WAIT_TIMEOUT).unwrap();
    assert_eq!(
        [&pass["event"], &pass["owner"], &pass["jobs"][0]["outcome"]],
        ["pass", "shop", "failed"]
    );
    assert!(
        !pass.to_string().contains("marker-value") && !pass.to_string().contains("no database"),
        "{pass}"
    );

    // The hold that follows is only logged, so the next post is about the next commit.
    watcher.until_it_says("web is left alone");
    let job = service("web", "2").text();
    sandbox.write("web.nomad.hcl", &format!("variable \"key\" {{}}\n{job}"));
    let next = received.recv_timeout(WAIT_TIMEOUT).unwrap();
    assert_eq!(next["succeeded"], true, "{next}");
}

#[test]
fn each_outage_of_the_cluster_is_told_of_and_so_is_its_end() {
    let (sandbox, (url, received)) = (Sandbox::new(), receiver(""));
    // Its pass runs through both outages.
    sandbox.put(slow("web"));
    let _watcher = sandbox.watch(&["--notify-url", &url, "--notify-format", "json"]);
    sandbox.until_it_runs("web", "slow");
    let next = || received.recv_timeout(WAIT_TIMEOUT).unwrap();
    for _ in 0..2 {
        sandbox.ok(&["agent", "stop"]);
        assert_eq!(next()["event"], "trouble");
        sandbox.start_agent();
        let after = std::iter::repeat_with(next).find(|it| it["event"] != "trouble").unwrap();
        assert_eq!(after["event"], "recovery");
    }
}

#[test]
fn a_hold_that_no_pass_has_told_of_is_posted() {
    let (sandbox, (url, received)) = (Sandbox::new(), receiver(""));
    sandbox.put(service("web", "1"));
    sandbox.ok(&["apply"]);
    let watcher = sandbox.watch_in_sync(&["--notify-url", &url, "--notify-format", "json"]);
    sandbox.put(crashing("web"));
    watcher.until_it_says("web is left alone");
    sandbox.ok(&["rollback", "web"]);
    let mut posts = std::iter::repeat_with(|| received.recv_timeout(WAIT_TIMEOUT).unwrap());
    let hold = posts.find(|it| it.to_string().contains("is left alone")).unwrap();
    assert!(hold["message"].as_str().unwrap().contains("rolled back"), "{hold}");

    sandbox.put(service("other", "1").group("count = 0"));
    let pass = posts.find(|it| it["jobs"][0]["job"] == "other").unwrap();
    assert_eq!(pass["message"], "1 of 1 done, and web is held back");
}

mod gitea {
    use super::*;

    #[test]
    #[ignore = "needs gitea"]
    fn a_push_is_delivered_deployed_and_marked() {
        let (gitea, mut sandbox) = (Gitea::https(), Sandbox::new());
        let (url, authority) = (gitea.repository("jobs", true), gitea.authority.to_str().unwrap());
        let repository = format!("{USER}/jobs");
        let variables = [
            ("GIT_SSL_CAINFO", authority),
            ("SSL_CERT_FILE", authority),
            ("TRUEUP_GIT_TOKEN", &gitea.token),
            ("TRUEUP_WEBHOOK_SECRET", SECRET),
            ("TRUEUP_FORGE", "gitea"),
            ("TRUEUP_FORGE_URL", &gitea.url),
            ("TRUEUP_FORGE_REPOSITORY", &repository),
            ("TRUEUP_FORGE_TOKEN", &gitea.token),
        ];
        sandbox.env.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let push = |version: &str| {
            sandbox.put(service("web", version));
            let commit = sandbox.commit(version);
            sandbox.git(&["push", &gitea.push_url("jobs"), "main"]);
            commit
        };
        push("1");
        let watcher =
            sandbox.watch_in_sync(&[&url, "--webhook-listen", "127.0.0.1:0", "--commit-status"]);
        gitea.webhook(
            "jobs",
            &format!("http://127.0.0.1:{}/", port_after(&watcher, "taking webhooks")),
            SECRET,
        );
        let commit = push("2");
        sandbox.until_it_runs("web", "2");
        until("the commit is marked", || {
            let states: Vec<_> =
                gitea.statuses("jobs", &commit).iter().map(|it| it["status"].clone()).collect();
            (states == ["pending", "success"]).then_some(())
        });
        assert!(!watcher.output().contains(&gitea.token));
    }
}
