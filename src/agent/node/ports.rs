//! Finds the ports that are in use on this machine, from the kernel's tables. Binding a port to
//! test it could get in another program's way, so that is done only for a port that is about to be
//! handed to a task.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use procfs::net::{TcpState, UdpState};
use procfs::process::FDTarget;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

#[cfg(test)]
use crate::agent::simulation::seams;
use crate::model::{AllocatedPort, Capacity};

/// Each listening socket's address and inode.
fn listeners() -> Vec<(SocketAddr, u64)> {
    #[cfg(test)]
    if seams::is_active() {
        return Vec::new();
    }
    let udp = [procfs::net::udp(), procfs::net::udp6()].into_iter().flatten().flatten();
    let tcp = query_tcp_listeners().unwrap_or_else(read_tcp_listeners).into_iter();
    let udp = udp.filter(|it| it.state == UdpState::Close).map(|it| (it.local_address, it.inode));
    // UDP clients look just like servers, so UDP ports in the kernel's ephemeral range are ignored.
    let range =
        std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let range: Vec<u16> = range.split_whitespace().filter_map(|bound| bound.parse().ok()).collect();
    let is_ephemeral = |port| matches!(range[..], [low, high] if (low..=high).contains(&port));
    tcp.chain(udp.filter(|(address, _)| !is_ephemeral(address.port()))).collect()
}

/// Reads the listeners from `/proc`. This takes over 10 ms however few sockets there are, because
/// the kernel walks its whole table of connections.
fn read_tcp_listeners() -> Vec<(SocketAddr, u64)> {
    let all = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    all.filter(|it| it.state == TcpState::Listen).map(|it| (it.local_address, it.inode)).collect()
}

/// Gets the listeners through `sock_diag(7)`, which is quick. Returns `None` where the kernel does
/// not offer it.
fn query_tcp_listeners() -> Option<Vec<(SocketAddr, u64)>> {
    const HEADER: usize = 16;
    const REQUEST: usize = HEADER + 56;
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const LISTENING: u32 = 1 << 10;
    fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
        bytes.get(at..)?.first_chunk().copied()
    }

    let (kind, flags) = (SocketType::DGRAM, SocketFlags::CLOEXEC);
    let kernel =
        rustix::net::socket_with(AddressFamily::NETLINK, kind, flags, Some(netlink::SOCK_DIAG))
            .ok()?;
    let (mut found, mut buffer) = (Vec::new(), vec![0; 32 * 1024]);
    for family in [libc::AF_INET, libc::AF_INET6] {
        let mut request = (REQUEST as u32).to_ne_bytes().to_vec();
        request.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
        request.extend(((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
        request.resize(HEADER, 0);
        request.extend([family as u8, libc::IPPROTO_TCP as u8, 0, 0]);
        request.extend(LISTENING.to_ne_bytes());
        request.resize(REQUEST, 0);
        rustix::net::send(&kernel, &request, SendFlags::empty()).ok()?;
        'replies: loop {
            let (count, _) =
                rustix::net::recv(&kernel, &mut buffer[..], RecvFlags::empty()).ok()?;
            let mut rest = &buffer[..count];
            while !rest.is_empty() {
                let length = (u32::from_ne_bytes(field(rest, 0)?) as usize).next_multiple_of(4);
                let body = rest.get(HEADER..length.min(rest.len()))?;
                match u16::from_ne_bytes(field(rest, 4)?) {
                    SOCK_DIAG_BY_FAMILY => {}
                    kind if i32::from(kind) == libc::NLMSG_DONE && field(body, 0)? == [0; 4] => {
                        break 'replies;
                    }
                    _ => return None,
                }
                let address = match family {
                    libc::AF_INET => IpAddr::from(field::<4>(body, 8)?),
                    _ => IpAddr::from(field::<16>(body, 8)?),
                };
                let (port, inode) =
                    (u16::from_be_bytes(field(body, 4)?), u32::from_ne_bytes(field(body, 68)?));
                found.push((SocketAddr::new(address, port), inode.into()));
                rest = rest.get(length..).unwrap_or_default();
            }
        }
    }
    Some(found)
}

fn overlaps(listener: IpAddr, wanted: &str) -> bool {
    let listener = listener.to_canonical();
    listener.is_unspecified() || wanted.parse() == Ok(listener)
}

/// Returns the ports that are in use on any of the node's networks.
pub fn in_use(capacity: &Capacity) -> BTreeSet<u16> {
    let is_on_our_networks =
        |at: &SocketAddr| capacity.networks.values().any(|address| overlaps(at.ip(), address));
    listeners()
        .into_iter()
        .map(|(address, _)| address)
        .filter(is_on_our_networks)
        .map(|at| at.port())
        .collect()
}

/// Returns the first of these ports that is in use, and a message that says which program has it.
pub fn find_conflict(wanted: &[AllocatedPort]) -> Option<(u16, String)> {
    if wanted.iter().all(|port| can_bind(port).is_some()) {
        return None;
    }
    let listeners = listeners();
    wanted.iter().find_map(|AllocatedPort { label, value, host_ip, .. }| {
        let (_, inode) =
            listeners.iter().find(|(at, _)| at.port() == *value && overlaps(at.ip(), host_ip))?;
        let holder = holder_of(*inode).unwrap_or_else(|| "another program".into());
        Some((*value, format!("port {value} (`{label}`) on {host_ip} is in use by {holder}")))
    })
}

fn can_bind(port: &AllocatedPort) -> Option<()> {
    let address = SocketAddr::new(port.host_ip.parse().ok()?, port.value);
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    [SocketType::STREAM, SocketType::DGRAM].into_iter().try_for_each(|kind| {
        let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None).ok()?;
        rustix::net::sockopt::set_socket_reuseaddr(&socket, kind == SocketType::STREAM).ok()?;
        rustix::net::bind(&socket, &address).ok()
    })
}

fn holder_of(socket: u64) -> Option<String> {
    procfs::process::all_processes().ok()?.flatten().find_map(|process| {
        process
            .fd()
            .ok()?
            .flatten()
            .find(|open| matches!(open.target, FDTarget::Socket(it) if it == socket))?;
        Some(format!("{} (pid {})", process.stat().ok()?.comm, process.pid))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_find_a_listener_and_its_inode() {
        let bound = ["127.0.0.1:0", "[::1]:0"].map(std::net::TcpListener::bind);
        for listener in bound.iter().flatten() {
            let own = (listener.local_addr().unwrap(), rustix::fs::fstat(listener).unwrap().st_ino);
            assert!(read_tcp_listeners().contains(&own));
            assert!(query_tcp_listeners().is_none_or(|found| found.contains(&own)));
        }
    }
}
