//! Requests to an agent's API, as a client on its socket makes them.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use bytes::Bytes;
use http::{Method, Request, StatusCode};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tower::ServiceExt;

use super::agent_process::AgentProcess;
use super::report::{Check, trace, violated};
use crate::agent::simulation::jobs::JobBuilder;
use crate::model::NodeId;

/// This is longer than all the agent's own deadlines for one request together.
const REPLY_DEADLINE: Duration = Duration::from_secs(60);

pub struct Reply {
    pub status: StatusCode,
    /// A body that is not JSON is given as a string.
    pub body: Value,
    pub bytes: Bytes,
}

pub struct Call {
    request: Request<Body>,
    on_reply: Box<dyn FnOnce(&Reply) + Send>,
}

impl Call {
    pub fn new(method: Method, path: impl AsRef<str>, body: Value) -> Self {
        let request = Request::builder().method(method).uri(path.as_ref());
        let request = request.header("content-type", "application/json");
        Self { request: request.body(body.to_string().into()).unwrap(), on_reply: Box::new(|_| ()) }
    }

    pub fn get(path: impl AsRef<str>) -> Self {
        Self::new(Method::GET, path, Value::Null)
    }

    pub fn post(path: impl AsRef<str>, body: Value) -> Self {
        Self::new(Method::POST, path, body)
    }

    pub fn register(job: &JobBuilder) -> Self {
        Self::post("/v1/jobs", json!({"Job": job.json()}))
    }

    pub fn put_volume() -> Self {
        Self::post("/v1/volume/host/create", super::workload::volume())
    }

    /// Ends a node's drain, and lets it take work again.
    pub fn enable(node: &NodeId) -> Self {
        Self::post(format!("/v1/node/{node}/drain"), json!({"MarkEligible": true}))
    }

    /// `on_reply` runs at the very moment of the reply.
    pub fn on_reply(self, on_reply: impl FnOnce(&Reply) + Send + 'static) -> Self {
        Self { on_reply: Box::new(on_reply), ..self }
    }

    /// The channel closes without a reply if the agent has not started yet, or dies first.
    pub fn send(self, process: &AgentProcess) -> oneshot::Receiver<Reply> {
        let (done, replied) = oneshot::channel();
        let Some(routes) = process.socket_routes() else { return replied };
        let (Self { request, on_reply }, machine) = (self, process.machine.clone());
        process.runtime.spawn(async move {
            let (method, uri) = (request.method().clone(), request.uri().clone());
            let Ok(Ok(response)) =
                tokio::time::timeout(REPLY_DEADLINE, routes.oneshot(request)).await
            else {
                violated(Check::RequestIsAnswered, format!("{} hangs on {uri}", machine.name));
            };
            let status = response.status();
            let bytes = to_bytes(response.into_body(), usize::MAX).await.unwrap();
            let body = serde_json::from_slice(&bytes)
                .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
            let reply = Reply { status, body, bytes };
            if !machine.disk.is_detached() {
                if method != Method::GET && !uri.path().starts_with("/v1/var/") {
                    let error = reply.body.as_str().filter(|_| !status.is_success());
                    trace(format_args!("  {method} {uri}: {status} {}", error.unwrap_or_default()));
                }
                on_reply(&reply);
                let _ = done.send(reply);
            }
        });
        replied
    }
}
