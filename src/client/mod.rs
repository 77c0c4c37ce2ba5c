//! Speaks Nomad's HTTP API, to the embedded agent on its socket or to a cluster over the network.

mod calls;
mod changes;
mod logs;

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::HeaderValue;
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

pub use changes::Changes;
pub use logs::{LogRequest, LogStream};

use crate::model::JobKey;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const REPLY_LIMIT: Duration = Duration::from_secs(30);
/// Nomad closes the 101st connection from one address, and counts blocking queries.
const REQUESTS_AT_ONCE: usize = 16;
const BLOCKING_QUERIES_ON_NETWORK: usize = 36;
const BLOCKING_QUERIES_ON_SOCKET: usize = 256;
/// Rides out an election, or a burst that met the connection limit.
const PAUSES_WHEN_BUSY_MS: [u64; 6] = [100, 200, 400, 800, 1600, 3200];
const KEPT_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot reach {target}: {cause}")]
    Unreachable { target: String, cause: String },
    #[error("{target} refused access to {route}: {text}")]
    Denied { target: String, route: String, text: String },
    #[error("{0}")]
    NotFound(String),
    #[error("it was changed by someone else meanwhile")]
    Conflict,
    /// The request itself is at fault, so sending it again would not help.
    #[error("{0}")]
    Rejected(String),
    #[error("unexpected answer to {route}: {text}")]
    Unexpected { route: String, text: String },
}

pub type Answer<T> = Result<T, ClientError>;

/// How to reach a cluster over the network.
#[derive(Default)]
pub struct Remote {
    pub address: String,
    pub token: Option<String>,
    pub region: Option<String>,
    /// PEM.
    pub authorities: Option<Vec<u8>>,
    /// PEM: the certificate and its key.
    pub identity: Option<Vec<u8>>,
    pub skip_verify: bool,
}

#[derive(Clone)]
pub struct Client(Arc<Connection>);

struct Connection {
    http: reqwest::Client,
    base: String,
    name: String,
    region: Option<String>,
    requests: Semaphore,
    blocking_queries: Semaphore,
}

fn builder() -> reqwest::ClientBuilder {
    // A redirect would take the token to a host that nobody named.
    reqwest::Client::builder()
        .connect_timeout(CONNECT_LIMIT)
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("trueup/", env!("CARGO_PKG_VERSION")))
}

impl Client {
    pub fn on_socket(socket: &Path, name: &str) -> Result<Self, String> {
        let http = builder().unix_socket(socket).no_proxy().tls_certs_only([]);
        Self::new(http, "http://agent", name, None, BLOCKING_QUERIES_ON_SOCKET)
    }

    pub fn on_network(remote: &Remote, name: &str) -> Result<Self, String> {
        let mut http = builder().tls_danger_accept_invalid_certs(remote.skip_verify);
        if let Some(token) = &remote.token {
            let mut value = HeaderValue::from_str(token.trim())
                .map_err(|_| "the token is not one line of text")?;
            value.set_sensitive(true);
            http = http.default_headers(
                [(reqwest::header::HeaderName::from_static("x-nomad-token"), value)]
                    .into_iter()
                    .collect(),
            );
        }
        if let Some(pem) = &remote.authorities {
            http = http.tls_certs_only(
                reqwest::Certificate::from_pem_bundle(pem).map_err(|error| cause(&error))?,
            );
        } else if remote.address.starts_with("http:") {
            http = http.tls_certs_only([]);
        }
        if let Some(pem) = &remote.identity {
            http = http.identity(reqwest::Identity::from_pem(pem).map_err(|error| cause(&error))?);
        }
        Self::new(http, &remote.address, name, remote.region.clone(), BLOCKING_QUERIES_ON_NETWORK)
    }

    fn new(
        http: reqwest::ClientBuilder,
        base: &str,
        name: &str,
        region: Option<String>,
        blocking_queries: usize,
    ) -> Result<Self, String> {
        Ok(Self(Arc::new(Connection {
            http: http.build().map_err(|error| cause(&error))?,
            base: base.to_owned(),
            name: name.to_owned(),
            region,
            requests: Semaphore::new(REQUESTS_AT_ONCE),
            blocking_queries: Semaphore::new(blocking_queries),
        })))
    }

    fn request(&self, method: Method, route: &str, namespace: &str) -> RequestBuilder {
        let request = self.0.http.request(method, format!("{}/v1/{route}", self.0.base));
        request.query(&[("namespace", Some(namespace)), ("region", self.0.region.as_deref())])
    }

    /// `rest` is empty, or starts with a slash.
    fn job_request(&self, method: Method, job: &JobKey, rest: &str) -> RequestBuilder {
        self.request(
            method,
            &format!("job/{}{rest}", utf8_percent_encode(&job.id, KEPT_IN_PATHS)),
            &job.namespace,
        )
    }

    async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Answer<T> {
        let _turn = self.0.requests.acquire().await;
        self.decode(self.send(request.timeout(REPLY_LIMIT)).await?).await
    }

    async fn decode<T: DeserializeOwned>(&self, response: Response) -> Answer<T> {
        let route = response.url().path().to_owned();
        let body = response.bytes().await.map_err(|error| self.unreachable(&error))?;
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body }).map_err(|error| {
            ClientError::Unexpected { route, text: format!("it is not Nomad's JSON ({error})") }
        })
    }

    /// Sends it again only where the answer says that nothing was done.
    async fn send(&self, request: RequestBuilder) -> Answer<Response> {
        let mut pauses = PAUSES_WHEN_BUSY_MS.into_iter();
        loop {
            let attempt = request
                .try_clone()
                .ok_or_else(|| ClientError::Rejected("the address is not a URL".into()))?;
            let response = attempt.send().await.map_err(|error| self.unreachable(&error))?;
            let (status, route) = (response.status(), response.url().path().to_owned());
            if status.is_success() {
                return Ok(response);
            }
            let text: String =
                response.text().await.unwrap_or_default().trim().chars().take(2000).collect();
            let is_busy =
                status == StatusCode::TOO_MANY_REQUESTS || text.contains("No cluster leader");
            match pauses.next().filter(|_| is_busy) {
                Some(pause) => tokio::time::sleep(Duration::from_millis(pause)).await,
                None => return Err(self.classify(status, route, text)),
            }
        }
    }

    /// Nomad answers 500 for much that is permanent, so the text decides.
    fn classify(&self, status: StatusCode, route: String, text: String) -> ClientError {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        let target = self.0.name.clone();
        match status.as_u16() {
            401 | 403 => ClientError::Denied { target, route, text },
            500 if says(&["Permission denied", "ACL token"]) => {
                ClientError::Denied { target, route, text }
            }
            404 => ClientError::NotFound(if text.is_empty() {
                format!("{route} not found")
            } else {
                text
            }),
            409 => ClientError::Conflict,
            500 if says(&["Enforcing job modify index"]) => ClientError::Conflict,
            400 if says(&["HTTP request to an HTTPS server"]) => {
                ClientError::Unreachable { target, cause: text }
            }
            400 | 413 => ClientError::Rejected(text),
            500 if says(&[
                "error occurred",
                "errors occurred",
                "nonexistent",
                "cannot update",
                "No path to region",
                "terminal deployment",
            ]) =>
            {
                ClientError::Rejected(text)
            }
            429 | 502..=504 => {
                ClientError::Unreachable { target, cause: format!("{status}: {text}") }
            }
            500 if says(&["No cluster leader", "rpc error"]) => {
                ClientError::Unreachable { target, cause: text }
            }
            _ => ClientError::Unexpected { route, text: format!("{status}: {text}") },
        }
    }

    fn unreachable(&self, error: &reqwest::Error) -> ClientError {
        let cause =
            if error.is_timeout() { "it did not answer in time".to_owned() } else { cause(error) };
        ClientError::Unreachable { target: self.0.name.clone(), cause }
    }
}

/// The innermost cause; the outer ones only say that a request failed.
fn cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

fn optional<T>(answer: Answer<T>) -> Answer<Option<T>> {
    match answer {
        Err(ClientError::NotFound(_)) => Ok(None),
        answer => answer.map(Some),
    }
}
