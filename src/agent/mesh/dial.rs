//! Calls to other members, over connections that are kept for the next call.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::certificates::{MEMBER_NAME, SERVER_NAME, key_in};
use super::{ADDRESS_HEADER, Mesh, ROUTES, tls};
use crate::api::{Admission, JoinRequest, Member};

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
const JOIN_LIMIT: Duration = Duration::from_secs(15);
/// Well within the time after which the other end closes an idle connection.
const IDLE_LIMIT: Duration = Duration::from_secs(15);
const IDLE_PER_MEMBER: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The machine is there, and its agent is not.
    #[error("nothing listens on {0}")]
    Closed(String),
    #[error("{0}")]
    Failed(String),
    #[error("{1}")]
    Answered(StatusCode, String),
}

impl From<io::Error> for CallError {
    fn from(error: io::Error) -> Self {
        failed(error)
    }
}

fn failed(error: impl ToString) -> CallError {
    CallError::Failed(error.to_string())
}

type Sender = SendRequest<Body>;
/// By key and address.
pub type Pool = Mutex<HashMap<(String, String), Vec<(Sender, Instant)>>>;

/// Without a key to expect, any server of the authority's will do.
async fn connect(
    config: Arc<ClientConfig>,
    address: &str,
    key: Option<&str>,
) -> Result<Sender, CallError> {
    let open = async {
        let stream = TcpStream::connect(address).await?;
        tls::tune(&stream)?;
        let name = ServerName::try_from(if key.is_some() { MEMBER_NAME } else { SERVER_NAME });
        let stream =
            TlsConnector::from(config).connect(name.map_err(io::Error::other)?, stream).await?;
        if key.is_some() && key_in(stream.get_ref().1.peer_certificates()).as_deref() != key {
            return Err(io::Error::other("another machine answers there"));
        }
        http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)
    };
    match tokio::time::timeout(CONNECT_LIMIT, open).await {
        Ok(Ok((sender, connection))) => {
            tokio::spawn(connection.with_upgrades());
            Ok(sender)
        }
        Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
            Err(CallError::Closed(address.to_owned()))
        }
        Ok(Err(error)) => Err(failed(format!("{address}: {error}"))),
        Err(_) => Err(failed(format!("{address} does not answer"))),
    }
}

fn post(route: &str, body: Bytes) -> Result<Request<Body>, CallError> {
    Request::post(format!("{ROUTES}/{route}"))
        .header(header::HOST, MEMBER_NAME)
        .header(header::CONTENT_TYPE, "application/json")
        .body(body.into())
        .map_err(failed)
}

async fn decode<T: DeserializeOwned>(response: Response<Incoming>) -> Result<T, CallError> {
    let status = response.status();
    let body = response.into_body().collect().await.map_err(failed)?.to_bytes();
    if !status.is_success() {
        return Err(CallError::Answered(status, String::from_utf8_lossy(&body).into_owned()));
    }
    serde_json::from_slice(&body).map_err(failed)
}

/// No call has a time limit of its own: the caller owns the deadline.
impl Mesh {
    pub async fn call<T: DeserializeOwned>(
        &self,
        member: &Member,
        route: &str,
        body: &impl Serialize,
    ) -> Result<T, CallError> {
        self.call_with_bytes(member, route, serde_json::to_vec(body).map_err(failed)?.into()).await
    }

    pub async fn call_with_bytes<T: DeserializeOwned>(
        &self,
        member: &Member,
        route: &str,
        body: Bytes,
    ) -> Result<T, CallError> {
        decode(self.send(member, post(route, body)?).await?).await
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        member: &Member,
        path: &str,
    ) -> Result<T, CallError> {
        let request = Request::get(path).header(header::HOST, MEMBER_NAME).body(Body::empty());
        decode(self.send(member, request.map_err(failed)?).await?).await
    }

    pub async fn send(
        &self,
        member: &Member,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, CallError> {
        let address = HeaderValue::try_from(self.me().address).map_err(failed)?;
        request.headers_mut().insert(ADDRESS_HEADER, address);
        let place = (member.key.clone(), member.address.clone());
        let mut sender = match self.take_idle(&place) {
            Some(sender) => sender,
            None => {
                let config = self.0.tls.read().client.clone();
                connect(config, &member.address, Some(&member.key)).await?
            }
        };
        let response = sender.send_request(request).await;
        let response = response.map_err(|error| failed(format!("{}: {error}", member.address)))?;
        let mesh = self.clone();
        tokio::spawn(async move {
            // It is ready again once the body has been read to its end.
            if sender.ready().await.is_ok() {
                let mut pool = mesh.0.idle.lock();
                let idle = pool.entry(place).or_default();
                if idle.len() == IDLE_PER_MEMBER {
                    idle.remove(0);
                }
                idle.push((sender, Instant::now()));
            }
        });
        Ok(response)
    }

    fn take_idle(&self, place: &(String, String)) -> Option<Sender> {
        let mut pool = self.0.idle.lock();
        let idle = pool.get_mut(place)?;
        idle.retain(|(sender, since)| sender.is_ready() && since.elapsed() < IDLE_LIMIT);
        idle.pop().map(|(sender, _)| sender)
    }
}

/// Asks each server in turn, by address and key, until one gives a verdict.
pub async fn ask_to_join(
    authority: &str,
    servers: Vec<(String, Option<String>)>,
    request: &JoinRequest,
) -> Result<Admission, CallError> {
    let config = tls::anonymous(authority)?;
    let body = Bytes::from(serde_json::to_vec(request).map_err(failed)?);
    let mut causes = Vec::new();
    for (address, key) in servers {
        let ask = async {
            let mut sender = connect(config.clone(), &address, key.as_deref()).await?;
            decode(sender.send_request(post("join", body.clone())?).await.map_err(failed)?).await
        };
        match tokio::time::timeout(JOIN_LIMIT, ask).await {
            Ok(Ok(admission)) => return Ok(admission),
            Ok(Err(CallError::Answered(status, why))) if status.is_client_error() => {
                return Err(CallError::Answered(status, why));
            }
            Ok(Err(error)) => causes.push(error.to_string()),
            Err(_) => causes.push(format!("{address} does not answer")),
        }
    }
    Err(failed(causes.join("; ")))
}
