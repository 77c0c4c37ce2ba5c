//! The agent's one port. It speaks TLS only, and a client's certificate decides which routes exist.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use super::certificates::key_in;
use super::{ADDRESS_HEADER, Mesh, tls};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// For a request's head, and so for an idle connection.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// Accepting fails when the process is out of descriptors, and nothing says when that ends.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Without a certificate. Members are not counted, so clients cannot crowd them out.
const MOST_CLIENTS: usize = 512;
const FIRST_BYTE_OF_TLS: u8 = 0x16;
/// In the words of Go's server, which clients look for.
const NOT_TLS: &[u8] =
    b"HTTP/1.0 400 Bad Request\r\n\r\nClient sent an HTTP request to an HTTPS server.\n";

#[derive(Clone)]
pub struct Routers {
    /// For connections with a certificate. Its requests carry a [`Caller`].
    pub members: Router,
    pub others: Router,
}

/// The public key that the other end has shown to be its own.
#[derive(Clone)]
pub struct Caller(pub String);

impl Mesh {
    pub async fn serve(self, listener: TcpListener, routers: Routers) {
        let seats = Arc::new(Semaphore::new(MOST_CLIENTS));
        loop {
            let Ok((stream, from)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let acceptor = TlsAcceptor::from(self.0.tls.read().server.clone());
            let (routers, seats) = (routers.clone(), seats.clone());
            tokio::spawn(async move {
                if let Err(error) = converse(stream, acceptor, routers, &seats).await {
                    tracing::debug!("the connection from {from} ended: {error}");
                }
            });
        }
    }

    /// The other end of [`Mesh::greet`].
    pub fn greeting_route(&self) -> Router {
        let hello = async |State(mesh): State<Self>, Json(roster)| {
            mesh.adopt(roster);
            Json(mesh.roster())
        };
        Router::new().route("/v1/trueup/member/hello", post(hello)).with_state(self.clone())
    }

    /// Closes these routes to all but the servers on the roster.
    pub fn for_servers(&self, routes: Router) -> Router {
        routes.route_layer(axum::middleware::from_fn_with_state(self.clone(), admit_servers))
    }
}

async fn converse(
    mut stream: TcpStream,
    acceptor: TlsAcceptor,
    routers: Routers,
    seats: &Semaphore,
) -> io::Result<()> {
    tls::tune(&stream)?;
    let handshake = async {
        let mut first = [0];
        stream.peek(&mut first).await?;
        if first != [FIRST_BYTE_OF_TLS] {
            // Closing with the request unread would reset the connection before the answer is read.
            let _request = stream.read(&mut [0; 4096]).await?;
            stream.write_all(NOT_TLS).await?;
            return Err(io::Error::other("it does not speak TLS"));
        }
        acceptor.accept(stream).await
    };
    let stream = tokio::time::timeout(HANDSHAKE_LIMIT, handshake).await??;
    let caller = key_in(stream.get_ref().1.peer_certificates()).map(Caller);
    let seat = caller.is_none().then(|| seats.try_acquire());
    let router = match seat {
        None => routers.members,
        Some(Ok(_)) => routers.others,
        Some(Err(_)) => Router::new().fallback(async || {
            (StatusCode::TOO_MANY_REQUESTS, [("connection", "close")], "too many connections")
        }),
    };
    let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        if let Some(caller) = &caller {
            request.extensions_mut().insert(caller.clone());
        }
        router.clone().oneshot(request)
    });
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(SILENCE_LIMIT)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await
        .map_err(io::Error::other)
}

async fn admit_servers(
    State(mesh): State<Mesh>,
    Extension(Caller(key)): Extension<Caller>,
    request: Request,
    next: Next,
) -> Response {
    let Some(server) = mesh.other_servers().into_iter().find(|server| server.key == key) else {
        return (StatusCode::FORBIDDEN, "only the cluster's servers may ask this").into_response();
    };
    let announced = request.headers().get(ADDRESS_HEADER).and_then(|it| it.to_str().ok());
    if let Some(address) = announced.filter(|address| *address != server.address) {
        tracing::info!("server {} is now at {address}", server.id);
        mesh.0.announced.lock().insert(server.id, address.to_owned());
    }
    next.run(request).await
}
