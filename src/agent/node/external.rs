//! HTTP clients for the external services, Consul and Vault, at the addresses in the agent's
//! settings.

use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::settings::{ConnectionSettings, ExternalSettings};
use crate::api::QueryError;
use crate::api::root_cause;
use crate::host::read_text;
use crate::model::Node;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 64 << 20;
/// Each request holds a connection, and Consul takes 200 from one address.
const MAX_BLOCKING_QUERIES: usize = 128;
const MAX_OTHER_REQUESTS: usize = 32;

pub struct ExternalClients {
    pub consul: Option<ExternalClient>,
    pub vault: Option<ExternalClient>,
}

impl ExternalClients {
    pub fn new(settings: &ExternalSettings) -> Self {
        let client = |name, it: &ConnectionSettings| ExternalClient {
            name,
            connection: it.clone(),
            http: OnceLock::new(),
            blocking_queries: Semaphore::new(MAX_BLOCKING_QUERIES),
            requests: Semaphore::new(MAX_OTHER_REQUESTS),
        };
        Self {
            consul: settings.consul.as_ref().map(|it| client("Consul", it)),
            vault: settings.vault.as_ref().map(|it| client("Vault", &it.connection)),
        }
    }
}

/// Adds the attributes that tell plans and the scheduler which services this node is connected to.
pub fn describe(settings: &ExternalSettings, node: &mut Node) {
    let vault = settings.vault.as_ref().map(|it| &it.connection);
    for (name, connection) in [("consul", settings.consul.as_ref()), ("vault", vault)] {
        node.attributes
            .extend(connection.map(|it| (format!("{name}.address"), it.address.clone())));
    }
    let audience = settings.vault.as_ref().map(|it| it.audience.clone());
    node.attributes.extend(audience.map(|it| ("vault.audience".to_owned(), it)));
}

/// A client for either Consul or Vault.
pub struct ExternalClient {
    name: &'static str,
    pub connection: ConnectionSettings,
    http: OnceLock<Client>,
    pub blocking_queries: Semaphore,
    requests: Semaphore,
}

pub struct ExternalReply {
    /// This is `null` for a 404 or an empty reply.
    pub body: Value,
    /// Consul's index, which the next blocking query passes back.
    pub index: u64,
}

impl ExternalClient {
    /// Builds a request for `/v1/<route>`, and escapes each segment of the route. If a certificate
    /// cannot be read, the next call tries to read it again.
    pub fn request(&self, method: Method, route: &str) -> Result<RequestBuilder, QueryError> {
        if route.split('/').any(|part| part == "." || part == "..") {
            return Err(QueryError::Refused("a path cannot hold `.` or `..`".into()));
        }
        let http = match self.http.get() {
            Some(http) => http,
            None => {
                let built = self.build_client().map_err(|error| self.unavailable(&*error))?;
                self.http.get_or_init(|| built)
            }
        };
        let mut url: url::Url =
            self.connection.address.parse().map_err(|error| self.unavailable(&error))?;
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("v1").extend(route.split('/'));
        }
        Ok(http.request(method, url).timeout(REPLY_TIMEOUT))
    }

    fn build_client(&self) -> Result<Client, Box<dyn std::error::Error>> {
        let ConnectionSettings { address, ca_file, identity, skip_verify, .. } = &self.connection;
        let read = |file: &std::path::PathBuf| {
            read_text(file)
                .map(String::into_bytes)
                .map_err(|error| format!("{}: {error}", file.display()))
        };
        // Redirects are not followed, because they would take a token to a host that nobody
        // configured.
        let mut http = Client::builder()
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .tls_danger_accept_invalid_certs(*skip_verify);
        if let Some(file) = ca_file {
            http = http.tls_certs_only(reqwest::Certificate::from_pem_bundle(&read(file)?)?);
        } else if address.starts_with("http:") {
            http = http.tls_certs_only([]);
        }
        if let Some([certificate, key]) = identity {
            let pem = [read(certificate)?, read(key)?].join(&b'\n');
            http = http.identity(reqwest::Identity::from_pem(&pem)?);
        }
        Ok(http.build()?)
    }

    fn unavailable(&self, error: &(dyn std::error::Error + 'static)) -> QueryError {
        let (name, address) = (self.name, &self.connection.address);
        QueryError::Unavailable(format!("cannot reach {name} at {address}: {}", root_cause(error)))
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<ExternalReply, QueryError> {
        let _turn = self.requests.acquire().await;
        self.send_blocking(request).await
    }

    /// The caller must hold one of `blocking_queries`.
    pub async fn send_blocking(
        &self,
        request: RequestBuilder,
    ) -> Result<ExternalReply, QueryError> {
        let mut response = request.send().await.map_err(|error| self.unavailable(&error))?;
        let index = response.headers().get("X-Consul-Index");
        let index = index.and_then(|it| it.to_str().ok()?.parse().ok()).unwrap_or(0);
        let (status, mut bytes) = (response.status(), Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unavailable(&error))? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_REPLY_BYTES {
                return Err(QueryError::Refused(format!("{}'s answer is over 64 MiB", self.name)));
            }
        }
        let body = serde_json::from_slice::<Value>(&bytes);
        if status == StatusCode::NOT_FOUND || (status.is_success() && bytes.is_empty()) {
            return Ok(ExternalReply { body: Value::Null, index });
        }
        if status.is_success() {
            return Ok(ExternalReply {
                body: body.map_err(|error| self.unavailable(&error))?,
                index,
            });
        }
        let text = String::from_utf8_lossy(&bytes);
        let text = body.as_ref().ok().and_then(|it| it["errors"][0].as_str()).unwrap_or(&text);
        let text: String =
            Vec::from_iter(text.split_whitespace()).join(" ").chars().take(300).collect();
        let why = format!("{} answers {}: {text}", self.name, status.as_u16());
        Err(match status.as_u16() {
            400..=405 => QueryError::Refused(why),
            _ => QueryError::Unavailable(why),
        })
    }
}
