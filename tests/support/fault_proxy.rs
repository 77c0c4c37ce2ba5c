//! An HTTP proxy that injects faults, in front of a registry or an engine's socket.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, copy_bidirectional, sink,
};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::http::RUNTIME;

#[derive(Clone, Copy)]
pub enum Fault {
    Reply(u16, &'static str),
    /// Passes the request on, but gives this reply instead of the real one.
    ForwardAndReply(u16, &'static str),
    /// Sends this many bytes of the reply, and never the rest.
    StallAfter(u64),
    /// Sends this many bytes of the reply, and the rest after `heal`.
    PauseAfter(u64),
    HangUp,
}

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

#[derive(Clone)]
enum Upstream {
    Port(SocketAddr),
    Socket(PathBuf),
}

#[derive(Default)]
struct ProxyState {
    /// Each fault applies to the requests whose first line contains its text.
    faults: Mutex<Vec<(String, Fault)>>,
    /// Each request's first line. Its reference count is 2 while the request is open.
    requests: Mutex<Vec<Arc<String>>>,
    connections: Mutex<CancellationToken>,
    healed: Notify,
}

pub struct FaultProxy {
    /// `127.0.0.1:PORT` or `unix://PATH`.
    pub address: String,
    state: Arc<ProxyState>,
    _listener: AbortOnDropHandle<()>,
}

impl FaultProxy {
    pub fn in_front_of_port(upstream: SocketAddr) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, state) =
            (listener.local_addr().unwrap().to_string(), Arc::<ProxyState>::default());
        let own = state.clone();
        let listening = RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                own.serve(Box::new(client), Upstream::Port(upstream));
            }
        });
        Self { address, state, _listener: AbortOnDropHandle::new(listening) }
    }

    pub fn in_front_of_engine(at: &Path) -> Self {
        let named = std::env::var("DOCKER_HOST").unwrap_or_default();
        let upstream = Upstream::Socket(
            named.strip_prefix("unix://").unwrap_or("/var/run/docker.sock").into(),
        );
        let listener = RUNTIME.block_on(async { UnixListener::bind(at) }).unwrap();
        let state = Arc::<ProxyState>::default();
        let own = state.clone();
        let listening = RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                own.serve(Box::new(client), upstream.clone());
            }
        });
        Self {
            address: format!("unix://{}", at.display()),
            state,
            _listener: AbortOnDropHandle::new(listening),
        }
    }

    pub fn inject(&self, request: &str, fault: Fault) {
        self.state.faults.lock().push((request.to_owned(), fault));
    }

    /// Breaks every connection, and hangs up on new ones until `heal`.
    pub fn cut(&self) {
        self.state.faults.lock().insert(0, (String::new(), Fault::HangUp));
        std::mem::take(&mut *self.state.connections.lock()).cancel();
    }

    pub fn heal(&self) {
        self.state.faults.lock().clear();
        self.state.healed.notify_waiters();
    }

    pub fn seen(&self, request: &str) -> usize {
        self.state.requests.lock().iter().filter(|line| line.contains(request)).count()
    }

    pub fn open(&self, request: &str) -> usize {
        let is_open = |line: &&Arc<String>| line.contains(request) && Arc::strong_count(line) > 1;
        self.state.requests.lock().iter().filter(is_open).count()
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        self.state.connections.lock().cancel();
    }
}

impl ProxyState {
    fn serve(self: &Arc<Self>, client: Box<dyn Socket>, upstream: Upstream) {
        let cut = self.connections.lock().clone();
        tokio::spawn(cut.run_until_cancelled_owned(self.clone().relay(client, upstream)));
    }

    async fn relay(
        self: Arc<Self>,
        mut client: Box<dyn Socket>,
        upstream: Upstream,
    ) -> std::io::Result<()> {
        let mut head = vec![client.read_u8().await?];
        // An engine tries TLS first.
        if !head[0].is_ascii_uppercase() {
            return reply(client, 400, "").await;
        }
        while !head.ends_with(b"\r\n\r\n") {
            head.push(client.read_u8().await?);
        }
        let head = String::from_utf8_lossy(&head);
        let line = Arc::new(head.lines().next().unwrap().to_owned());
        self.requests.lock().push(line.clone());
        let healed = self.healed.notified();
        let fault = self.faults.lock().iter().find(|(text, _)| line.contains(text)).map(|it| it.1);
        match fault {
            Some(Fault::HangUp) => return Ok(()),
            Some(Fault::Reply(status, body)) => return reply(client, status, body).await,
            _ => {}
        }

        let mut server: Box<dyn Socket> = match upstream {
            Upstream::Port(address) => Box::new(TcpStream::connect(address).await?),
            Upstream::Socket(path) => Box::new(UnixStream::connect(path).await?),
        };
        // Each connection carries only one request, so that the proxy sees every request.
        let close = if head.to_lowercase().contains("\r\nconnection:") {
            ""
        } else {
            "Connection: close\r\n"
        };
        server.write_all(format!("{}\r\n{close}\r\n", head.trim_end()).as_bytes()).await?;
        match fault {
            Some(Fault::ForwardAndReply(status, body)) => {
                copy(&mut server, &mut sink()).await?;
                return reply(client, status, body).await;
            }
            Some(Fault::StallAfter(count) | Fault::PauseAfter(count)) => {
                copy(&mut (&mut server).take(count), &mut client).await?;
                tokio::select! {
                    () = healed, if matches!(fault, Some(Fault::PauseAfter(_))) => {}
                    _ = client.read_u8() => return Ok(()),
                }
            }
            _ => {}
        }
        copy_bidirectional(&mut client, &mut server).await.map(drop)
    }
}

async fn reply(mut client: Box<dyn Socket>, status: u16, body: &str) -> std::io::Result<()> {
    let status = reqwest::StatusCode::from_u16(status).unwrap();
    let headers = format!(
        "Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    client.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes()).await?;
    client.shutdown().await?;
    copy(&mut client, &mut sink()).await.map(drop)
}
