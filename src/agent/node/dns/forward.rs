//! Passes a query on, byte for byte, to the servers that the task would have asked by itself.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

pub const PORT: u16 = 53;
pub const MAX_MESSAGE_BYTES: usize = u16::MAX as usize;
/// A client usually waits five seconds, which leaves time for a third server. The last gets longer.
const TIMEOUT: Duration = Duration::from_secs(2);
const LAST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Udp,
    Tcp,
}

pub fn servers_in(resolv_conf: &Path) -> Vec<SocketAddr> {
    let text = std::fs::read_to_string(resolv_conf).unwrap_or_default();
    let named =
        text.lines().filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next());
    // Only the C library knows the interface in `fe80::1%eth0`.
    let literal =
        named.filter(|it| it.split('%').next().is_some_and(|it| it.parse::<IpAddr>().is_ok()));
    literal.filter_map(|it| (it, PORT).to_socket_addrs().ok()?.next()).collect()
}

/// The file is read each time, because DHCP and VPNs rewrite it.
pub fn host_servers() -> Vec<SocketAddr> {
    let listed = servers_in(Path::new("/etc/resolv.conf"));
    if listed.is_empty() { vec![(Ipv4Addr::LOCALHOST, PORT).into()] } else { listed }
}

/// Returns the first real answer, or else the last refusal.
pub async fn ask(servers: &[SocketAddr], query: &[u8], transport: Transport) -> Option<Vec<u8>> {
    const SERVER_FAILURE: u8 = 2;
    const REFUSED: u8 = 5;
    let mut last = None;
    for (nth, server) in servers.iter().enumerate() {
        let limit = if nth + 1 == servers.len() { LAST_TIMEOUT } else { TIMEOUT };
        let Ok(Ok(reply)) = tokio::time::timeout(limit, exchange(*server, query, transport)).await
        else {
            continue;
        };
        if !matches!(reply.get(3).map(|flags| flags & 0xf), Some(SERVER_FAILURE | REFUSED)) {
            return Some(reply);
        }
        last = Some(reply);
    }
    last
}

async fn exchange(server: SocketAddr, query: &[u8], transport: Transport) -> io::Result<Vec<u8>> {
    if transport == Transport::Tcp {
        let mut stream = TcpStream::connect(server).await?;
        write_framed(&mut stream, query).await?;
        return read_framed(&mut stream).await;
    }
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    loop {
        let mut reply = Vec::with_capacity(MAX_MESSAGE_BYTES);
        socket.recv_buf(&mut reply).await?;
        if reply.get(..2) == query.get(..2) {
            return Ok(reply);
        }
    }
}

pub async fn read_framed(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub async fn write_framed(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}
