//! Health checks, against a server that the test controls.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use axum::http::{HeaderMap, StatusCode};
use tokio_util::task::AbortOnDropHandle;

use crate::support::agent::Agent;
use crate::support::blocks::{HTTP_PORT, QUICK_RESTARTS, checked_service, shell};
use crate::support::http::RUNTIME;
use crate::support::text::assert_has;

/// Answers `POST /health` with `status`, if the request has the header and body of `REQUEST`.
struct Backend {
    port: u16,
    status: Arc<AtomicU16>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

const REQUEST: &str = r#"
    type   = "http"
    method = "POST"
    path   = "/health"
    body   = "ping"
    header { X-Job = ["${NOMAD_JOB_NAME}"] }"#;

impl Backend {
    fn answering(status: u16) -> Self {
        let status = Arc::new(AtomicU16::new(status));
        let own = status.clone();
        let answer =
            async move |headers: HeaderMap, body: String| match (headers.get("X-Job"), &*body) {
                (Some(job), "ping") if job == "web" => {
                    (StatusCode::from_u16(own.load(Ordering::SeqCst)).unwrap(), "no database")
                }
                _ => (StatusCode::BAD_REQUEST, ""),
            };
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = axum::serve(
            listener,
            axum::Router::new().route("/health", axum::routing::post(answer)),
        );
        Self { port, status, _server: AbortOnDropHandle::new(RUNTIME.spawn(server.into_future())) }
    }

    /// Returns a `network` block that gives the group the port which this server holds.
    fn network(&self) -> String {
        format!(
            "network {{\n port \"http\" {{\n static = {}\n ignore_collision = true\n}}\n}}",
            self.port
        )
    }
}

#[test]
fn an_allocation_is_healthy_only_once_its_check_passes_and_says_so_meanwhile() {
    let (backend, agent) = (Backend::answering(503), Agent::start());
    agent.service(
        "web",
        &[
            &backend.network(),
            &checked_service("nomad", REQUEST),
            &shell("t", "exec sleep 600", ""),
        ],
    );
    let alloc = agent
        .alloc("web", |it| it.description() == "waiting for check ready of service shop: HTTP 503");
    assert_eq!(alloc.healthy(), None);
    let result = || {
        let all = agent.get(&format!("/v1/client/allocation/{}/checks", alloc.id()));
        let check = all.as_object().unwrap().values().next().unwrap().clone();
        format!("{} {} {}", check["Check"], check["Status"], check["StatusCode"])
    };
    assert_eq!(result(), r#""ready" "failure" 503"#);

    backend.status.store(200, Ordering::SeqCst);
    agent.healthy("web");
    assert_eq!(result(), r#""ready" "success" 200"#);
}

#[test]
fn a_check_that_never_passes_fails_apply_with_its_answer() {
    let (backend, agent) = (Backend::answering(500), Agent::start());
    let update = "update {\n min_healthy_time = \"0s\"\n healthy_deadline = \"2s\"\n progress_deadline = \"6s\"\n}";
    let task = shell("t", "exec sleep 600", &checked_service("consul", REQUEST));
    let apply = agent.trueup(&[
        "apply",
        "--local",
        &agent.write("web", update, &[&backend.network(), &task]),
    ]);
    apply.says("check ready of service shop: HTTP 500 (no database)").exits(5);
}

#[test]
fn a_tcp_check_passes_once_something_listens() {
    let agent = Agent::start();
    agent.service(
        "web",
        &[
            HTTP_PORT,
            &checked_service("consul", "type = \"tcp\""),
            &shell("t", "exec sleep 600", ""),
        ],
    );
    let alloc =
        agent.alloc("web", |it| it.description().contains("connection refused at 127.0.0.1"));
    let _listener = std::net::TcpListener::bind(("127.0.0.1", agent.port(&alloc))).unwrap();
    agent.healthy("web");
}

#[test]
fn check_restart_restarts_a_task_whose_check_has_begun_to_fail() {
    let (backend, agent) = (Backend::answering(200), Agent::start());
    let check = format!("{REQUEST}\n check_restart {{\n limit = 2\n grace = \"0s\"\n}}");
    agent.service(
        "web",
        &[
            QUICK_RESTARTS,
            &backend.network(),
            &shell("t", "exec sleep 600", &checked_service("nomad", &check)),
        ],
    );
    agent.healthy("web");
    backend.status.store(500, Ordering::SeqCst);
    let alloc = agent.alloc("web", |it| it.task("t")["Restarts"] != 0);
    assert_has(alloc.events("t"), "Restarting because of check ready of service shop: HTTP 500");
}

#[test]
fn an_update_in_place_is_judged_anew_on_the_same_process() {
    let (backend, agent) = (Backend::answering(503), Agent::start());
    let (network, task) = (backend.network(), shell("t", "exec sleep 600", ""));
    agent.service("web", &[&network, &task]);
    let before = agent.healthy("web");

    agent.service("web", &[&network, &checked_service("nomad", REQUEST), &task]);
    assert_eq!(agent.alloc("web", |it| it.description().contains("HTTP 503")).healthy(), None);
    backend.status.store(200, Ordering::SeqCst);
    let after = agent.healthy("web");
    assert_eq!(
        (after.id(), &after.task("t")["StartedAt"]),
        (before.id(), &before.task("t")["StartedAt"])
    );
}
