//! The `Client` itself: how it connects, builds and sends requests, retries, and follows pages. The
//! files beside this one add a method for each route.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, Response};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::sync::Semaphore;

use super::errors::{Answer, ClientError, Refusal, cause};
use super::remote::Remote;
use crate::api::NEXT_PAGE_HEADER;
use crate::model::{DEFAULT_NAMESPACE, JobKey};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
pub const REPLY_LIMIT: Duration = Duration::from_secs(30);
/// Nomad closes the 101st connection from one address, and counts blocking queries.
const REQUESTS_AT_ONCE: usize = 16;
const BLOCKING_QUERIES_ON_NETWORK: usize = 30;
const BLOCKING_QUERIES_ON_SOCKET: usize = 256;
/// Rides out an election, or a burst that met the connection limit.
const PAUSES_WHEN_BUSY_MS: [u64; 6] = [100, 200, 400, 800, 1600, 3200];
const KEPT_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone)]
pub struct Client(pub(super) Arc<Connection>);

pub(super) struct Connection {
    http: reqwest::Client,
    base: String,
    pub name: String,
    pub region: Option<String>,
    pub namespace: Option<String>,
    has_token: bool,
    /// Known once it has been asked for the agent's own route.
    pub is_nomad: OnceLock<bool>,
    requests: Semaphore,
    pub blocking_queries: Semaphore,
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
        Self::new(
            (http, "http://agent".to_owned()),
            name,
            &Remote::default(),
            BLOCKING_QUERIES_ON_SOCKET,
        )
    }

    pub fn on_network(remote: &Remote, name: &str) -> Result<Self, String> {
        Self::new(remote.configure(builder())?, name, remote, BLOCKING_QUERIES_ON_NETWORK)
    }

    fn new(
        (http, base): (reqwest::ClientBuilder, String),
        name: &str,
        remote: &Remote,
        blocking_queries: usize,
    ) -> Result<Self, String> {
        Ok(Self(Arc::new(Connection {
            http: http.build().map_err(|error| cause(&error))?,
            base,
            name: name.to_owned(),
            region: remote.region.clone(),
            namespace: remote.namespace.clone(),
            has_token: remote.token.is_some(),
            is_nomad: OnceLock::new(),
            requests: Semaphore::new(REQUESTS_AT_ONCE),
            blocking_queries: Semaphore::new(blocking_queries),
        })))
    }

    pub(super) fn is_nomad(&self) -> bool {
        self.0.is_nomad.get() == Some(&true)
    }

    pub(super) fn request(&self, method: Method, route: &str, namespace: &str) -> RequestBuilder {
        let request = self.0.http.request(method, format!("{}/v1/{route}", self.0.base));
        request.query(&[("namespace", Some(namespace)), ("region", self.0.region.as_deref())])
    }

    /// `rest` is empty, or starts with a slash.
    pub(super) fn job_request(&self, method: Method, job: &JobKey, rest: &str) -> RequestBuilder {
        self.request(
            method,
            &format!("job/{}{rest}", utf8_percent_encode(&job.id, KEPT_IN_PATHS)),
            &job.namespace,
        )
    }

    /// To a route that only the embedded agent has.
    pub(super) fn own(&self, method: Method, route: &str) -> RequestBuilder {
        self.request(method, &format!("trueup/{route}"), DEFAULT_NAMESPACE)
    }

    pub(super) async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Answer<T> {
        let _turn = self.0.requests.acquire().await;
        self.decode(self.send(request.timeout(REPLY_LIMIT)).await?).await
    }

    pub(super) async fn perform(&self, request: RequestBuilder) -> Answer<()> {
        self.call::<IgnoredAny>(request).await.map(drop)
    }

    /// All of a listing. Pages are not asked for, but followed where the target makes them.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Answer<Vec<T>> {
        let _turn = self.0.requests.acquire().await;
        let (mut items, mut tokens, mut next) = (Vec::new(), BTreeSet::new(), None);
        loop {
            let response = self
                .send(copy(&request)?.query(&[("next_token", next)]).timeout(REPLY_LIMIT))
                .await?;
            let token = response.headers().get(NEXT_PAGE_HEADER).filter(|token| !token.is_empty());
            next = token.map(|token| String::from_utf8_lossy(token.as_bytes()).into_owned());
            if next.as_ref().is_some_and(|token| !tokens.insert(token.clone())) {
                let (route, text) =
                    (response.url().path().to_owned(), "its pages go in a circle".to_owned());
                return Err(ClientError::Unexpected { route, text });
            }
            items.extend(self.decode::<Option<Vec<T>>>(response).await?.into_iter().flatten());
            if next.is_none() {
                return Ok(items);
            }
        }
    }

    async fn decode<T: DeserializeOwned>(&self, response: Response) -> Answer<T> {
        let route = response.url().path().to_owned();
        let body = response.bytes().await.map_err(|error| self.unreachable(&error))?;
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body }).map_err(|error| {
            ClientError::Unexpected { route, text: format!("it is not Nomad's JSON ({error})") }
        })
    }

    /// Sends it again only where nothing was done, or doing it twice is harmless.
    pub(super) async fn send(&self, request: RequestBuilder) -> Answer<Response> {
        let mut pauses = PAUSES_WHEN_BUSY_MS.into_iter();
        loop {
            let attempt = copy(&request)?.build().map_err(|error| self.unreachable(&error))?;
            let method = attempt.method().clone();
            let response = match self.0.http.execute(attempt).await {
                Ok(response) => response,
                Err(error) => {
                    // Over TLS, Nomad answers one connection too many by closing it.
                    let may_repeat =
                        (method == Method::GET || error.is_connect()) && was_dropped(&error);
                    let pause = pauses
                        .next()
                        .filter(|_| may_repeat)
                        .ok_or_else(|| self.unreachable(&error))?;
                    tokio::time::sleep(Duration::from_millis(pause)).await;
                    continue;
                }
            };
            let (status, url) = (response.status(), response.url().clone());
            if status.is_success() || status == reqwest::StatusCode::SWITCHING_PROTOCOLS {
                return Ok(response);
            }
            let text =
                response.text().await.unwrap_or_default().trim().chars().take(2000).collect();
            let refusal = Refusal { method, url, status, text };
            match pauses.next().filter(|_| refusal.invites_retry()) {
                Some(pause) => tokio::time::sleep(Duration::from_millis(pause)).await,
                None => return Err(refusal.into_error(&self.0.name, self.0.has_token)),
            }
        }
    }

    pub(super) fn unreachable(&self, error: &reqwest::Error) -> ClientError {
        let mut cause =
            if error.is_timeout() { "it did not answer in time".to_owned() } else { cause(error) };
        for (symptom, remedy) in [
            ("UnknownIssuer", "NOMAD_CACERT names the file of an authority to trust"),
            ("CertificateRequired", "it wants NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY"),
            ("not valid for name", "NOMAD_TLS_SERVER_NAME sets the name to expect"),
            ("InvalidContentType", "it does not speak TLS, so its address starts with http://"),
        ] {
            if cause.contains(symptom) {
                cause += &format!("; {remedy}");
            }
        }
        ClientError::Unreachable { target: self.0.name.clone(), cause }
    }
}

fn copy(request: &RequestBuilder) -> Answer<RequestBuilder> {
    request.try_clone().ok_or_else(|| ClientError::Rejected("the address is not a URL".into()))
}

/// The other end took the connection, and closed it without an answer.
fn was_dropped(error: &(dyn Error + 'static)) -> bool {
    use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    if let Some(io) = error.downcast_ref::<std::io::Error>() {
        return matches!(io.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
            || io.get_ref().is_some_and(|inner| was_dropped(inner));
    }
    // A server that closes in the middle of its handshake may do so under keys that we lack.
    matches!(error.downcast_ref(), Some(rustls::Error::DecryptError))
        || error.downcast_ref().is_some_and(hyper::Error::is_incomplete_message)
        || error.source().is_some_and(was_dropped)
}
