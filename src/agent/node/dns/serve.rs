//! Serves DNS on one address, over UDP and TCP.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Edns, Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::RData;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::files::Files;
use super::forward::{self, MAX_MESSAGE_BYTES, Transport, read_framed, write_framed};
use super::zone::Zone;

/// Each takes a socket. Names of the catalogue are still answered when these are used up.
static FORWARDS: Semaphore = Semaphore::const_new(512);
const MAX_CONNECTIONS: usize = 128;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// The largest datagram that is not split on usual networks.
const MAX_DATAGRAM_BYTES: u16 = 1232;

pub struct Listeners {
    address: IpAddr,
    udp: Arc<UdpSocket>,
    tcp: TcpListener,
}

/// Who is answered, and from what.
struct Responder {
    files: Arc<Files>,
    address: IpAddr,
    /// It is `None` for the host's programs, whose other names are never passed on.
    namespace: Option<String>,
}

impl Listeners {
    /// With `is_shared`, the next resolver can bind the address before this one lets go of it.
    pub fn bind(address: SocketAddr, is_shared: bool) -> io::Result<Self> {
        let open = |kind| {
            let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
            let socket = rustix::net::socket_with(
                family,
                kind,
                SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
                None,
            )?;
            sockopt::set_socket_reuseaddr(&socket, kind == SocketType::STREAM)?;
            sockopt::set_socket_reuseport(&socket, is_shared)?;
            rustix::net::bind(&socket, &address).map(|()| socket)
        };
        let (udp, tcp) = (open(SocketType::DGRAM)?, open(SocketType::STREAM)?);
        rustix::net::listen(&tcp, 128)?;
        Ok(Self {
            address: address.ip(),
            udp: UdpSocket::from_std(udp.into())?.into(),
            tcp: TcpListener::from_std(tcp.into())?,
        })
    }

    /// Never returns.
    pub(super) async fn serve(self, files: Arc<Files>, namespace: Option<String>) {
        let responder = Arc::new(Responder { files, address: self.address, namespace });
        let (mut queries, mut connections) = (JoinSet::new(), JoinSet::new());
        let mut buffer = vec![0; MAX_MESSAGE_BYTES];
        loop {
            tokio::select! {
                biased;
                Some(_) = queries.join_next() => {}
                Some(_) = connections.join_next() => {}
                accepted = self.tcp.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, client)) => drop(connections.spawn(responder.clone().converse(stream, client.ip()))),
                    // Out of descriptors, most likely.
                    Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
                },
                received = self.udp.recv_from(&mut buffer) => {
                    let Ok((length, client)) = received else { continue };
                    let (responder, udp, query) = (responder.clone(), self.udp.clone(), buffer[..length].to_vec());
                    queries.spawn(async move {
                        if let Some(reply) = responder.respond(&query, client.ip(), Transport::Udp).await {
                            let _ = udp.send_to(&reply, client).await;
                        }
                    });
                }
            }
        }
    }
}

impl Responder {
    async fn converse(self: Arc<Self>, mut stream: TcpStream, client: IpAddr) {
        while let Ok(Ok(query)) = timeout(IDLE_TIMEOUT, read_framed(&mut stream)).await
            && let Some(reply) = self.respond(&query, client, Transport::Tcp).await
            && let Ok(Ok(())) = timeout(IDLE_TIMEOUT, write_framed(&mut stream, &reply)).await
        {
        }
    }

    /// The servers that a task's other names go to, or `None` if this is no task of this machine.
    fn servers_for(&self, client: IpAddr) -> Option<Vec<SocketAddr>> {
        let is_on_host = client == self.address || client.is_loopback();
        Some(if is_on_host {
            Vec::new()
        } else {
            self.files.settings.read()?.servers_for(client)?.to_vec()
        })
    }

    async fn respond(&self, bytes: &[u8], client: IpAddr, transport: Transport) -> Option<Vec<u8>> {
        let request = Message::from_vec(bytes)
            .ok()
            .filter(|it| it.metadata.message_type == MessageType::Query)?;
        let servers = self.namespace.as_ref().and_then(|_| self.servers_for(client));
        let mut reply = Message::query();
        reply.metadata = Metadata::response_from_request(&request.metadata);
        reply.metadata.recursion_available = servers.is_some();
        reply.queries.clone_from(&request.queries);
        if request.edns.is_some() {
            reply.edns.insert(Edns::new()).set_max_payload(MAX_DATAGRAM_BYTES);
        }
        let directory = self.files.directory.read();
        let is_stranger = self.namespace.is_some() && servers.is_none();
        match &request.queries[..] {
            _ if is_stranger => reply.metadata.response_code = ResponseCode::Refused,
            _ if request.metadata.op_code != OpCode::Query => {
                reply.metadata.response_code = ResponseCode::NotImp
            }
            [query] => match (
                Zone::of(&query.name, directory.as_deref(), self.namespace.as_deref()),
                servers,
            ) {
                (Some(zone), servers) => {
                    zone.answer(query, &mut reply);
                    self.follow_alias(query, &mut reply, servers).await;
                }
                (None, Some(servers)) => match pass_on(servers, bytes, transport).await {
                    Some(answer) => return Some(answer),
                    None => reply.metadata.response_code = ResponseCode::ServFail,
                },
                (None, None) => reply.metadata.response_code = ResponseCode::Refused,
            },
            _ => reply.metadata.response_code = ResponseCode::FormErr,
        }
        let room = match transport {
            Transport::Udp => request.max_payload().min(MAX_DATAGRAM_BYTES).into(),
            Transport::Tcp => MAX_MESSAGE_BYTES,
        };
        encode_within(reply, room)
    }

    /// A C library does not ask again for the target of a CNAME.
    async fn follow_alias(
        &self,
        query: &Query,
        reply: &mut Message,
        servers: Option<Vec<SocketAddr>>,
    ) -> Option<()> {
        let RData::CNAME(target) = &reply.answers.first()?.data else { return None };
        let (query, directory) =
            (Query::query(target.0.clone(), query.query_type), self.files.directory.read());
        let mut message = Message::query();
        if let Some(zone) = Zone::of(&query.name, directory.as_deref(), self.namespace.as_deref()) {
            zone.answer(&query, &mut message);
        } else {
            message.metadata.recursion_desired = true;
            let request = message.add_query(query).to_vec().ok()?;
            message =
                Message::from_vec(&pass_on(servers?, &request, Transport::Udp).await?).ok()?;
        }
        reply.answers.extend(message.answers);
        Some(())
    }
}

async fn pass_on(servers: Vec<SocketAddr>, query: &[u8], transport: Transport) -> Option<Vec<u8>> {
    let _permit = FORWARDS.try_acquire().ok()?;
    forward::ask(
        &if servers.is_empty() { forward::host_servers() } else { servers },
        query,
        transport,
    )
    .await
}

/// A reply that is too large keeps some answers, for a client that cannot turn to TCP.
fn encode_within(mut reply: Message, room: usize) -> Option<Vec<u8>> {
    loop {
        let bytes = reply.to_vec().ok()?;
        if bytes.len() <= room {
            return Some(bytes);
        } else if !reply.additionals.is_empty() {
            reply.additionals.clear();
        } else if reply.answers.is_empty() {
            return reply.truncate().to_vec().ok();
        } else {
            reply.answers.truncate(reply.answers.len() * room / bytes.len());
            reply.metadata.truncation = true;
        }
    }
}
