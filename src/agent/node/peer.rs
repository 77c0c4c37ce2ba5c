//! Calling Consul or Vault, at the address that the agent's settings give.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde_json::Value;

use super::settings::{Connection, PeerSettings};
use crate::api::Unanswered;
use crate::model::Node;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
pub const REPLY_LIMIT: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 64 << 20;

pub struct Peers {
    pub consul: Option<Peer>,
    pub vault: Option<Peer>,
}

impl Peers {
    pub fn new(settings: &PeerSettings) -> Self {
        let peer =
            |name, it: &Connection| Peer { name, connection: it.clone(), http: OnceLock::new() };
        Self {
            consul: settings.consul.as_ref().map(|it| peer("Consul", it)),
            vault: settings.vault.as_ref().map(|it| peer("Vault", &it.connection)),
        }
    }
}

/// The attributes by which plans and the scheduler know what this node is connected to.
pub fn describe(settings: &PeerSettings, node: &mut Node) {
    let vault = settings.vault.as_ref().map(|it| &it.connection);
    for (name, connection) in [("consul", settings.consul.as_ref()), ("vault", vault)] {
        node.attributes
            .extend(connection.map(|it| (format!("{name}.address"), it.address.clone())));
    }
}

pub struct Peer {
    name: &'static str,
    pub connection: Connection,
    http: OnceLock<Client>,
}

pub struct Reply {
    /// `null` for a 404.
    pub body: Value,
    /// Consul's, for a blocking query.
    pub index: u64,
}

impl Peer {
    /// Each part of `route` between slashes is sent as text. A certificate that cannot be read is
    /// tried again by the next call.
    pub fn request(&self, method: Method, route: &str) -> Result<RequestBuilder, Unanswered> {
        if route.split('/').any(|part| part == "." || part == "..") {
            return Err(Unanswered::Refused("a path cannot hold `.` or `..`".into()));
        }
        let http = match self.http.get() {
            Some(http) => http,
            None => {
                let built = self.client().map_err(|error| self.unavailable(&*error))?;
                self.http.get_or_init(|| built)
            }
        };
        let mut url: url::Url =
            self.connection.address.parse().map_err(|error| self.unavailable(&error))?;
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("v1").extend(route.split('/'));
        }
        Ok(http.request(method, url).timeout(REPLY_LIMIT))
    }

    fn client(&self) -> Result<Client, Box<dyn std::error::Error>> {
        let Connection { address, ca_file, identity, skip_verify, .. } = &self.connection;
        let read = |file: &std::path::PathBuf| {
            std::fs::read(file).map_err(|error| format!("{}: {error}", file.display()))
        };
        // A redirect would take a token to a host that nobody named.
        let mut http = Client::builder()
            .no_proxy()
            .connect_timeout(CONNECT_LIMIT)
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

    fn unavailable(&self, error: &(dyn std::error::Error + 'static)) -> Unanswered {
        let (name, address) = (self.name, &self.connection.address);
        Unanswered::Unavailable(format!("cannot reach {name} at {address}: {}", root_cause(error)))
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Reply, Unanswered> {
        let mut response = request.send().await.map_err(|error| self.unavailable(&error))?;
        let index = response.headers().get("X-Consul-Index");
        let index = index.and_then(|it| it.to_str().ok()?.parse().ok()).unwrap_or(0);
        let (status, mut bytes) = (response.status(), Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unavailable(&error))? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_REPLY_BYTES {
                return Err(Unanswered::Refused(format!("{}'s answer is over 64 MiB", self.name)));
            }
        }
        let body = serde_json::from_slice::<Value>(&bytes);
        if status == StatusCode::NOT_FOUND || (status.is_success() && bytes.is_empty()) {
            return Ok(Reply { body: Value::Null, index });
        }
        if status.is_success() {
            return Ok(Reply { body: body.map_err(|error| self.unavailable(&error))?, index });
        }
        let text = String::from_utf8_lossy(&bytes);
        let text = body.as_ref().ok().and_then(|it| it["errors"][0].as_str()).unwrap_or(&text);
        let text: String =
            Vec::from_iter(text.split_whitespace()).join(" ").chars().take(300).collect();
        let why = format!("{} answers {}: {text}", self.name, status.as_u16());
        Err(match status.as_u16() {
            400..=405 => Unanswered::Refused(why),
            _ => Unanswered::Unavailable(why),
        })
    }
}

/// The outer errors only say that a request failed, and may quote its URL.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |it| it.source()).last().unwrap_or(error);
    match root.downcast_ref::<io::Error>().filter(|it| it.raw_os_error().is_some()) {
        Some(error) => error.kind().to_string(),
        None => root.to_string(),
    }
}
