//! The ports that are in use on this machine, read from the kernel's tables. Only a port that is
//! about to be handed to a task is bound to find out, since that could get in another's way.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use procfs::net::{TcpState, UdpState};
use procfs::process::FDTarget;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::model::{AllocatedPort, Capacity};

/// Each listening socket's address and inode.
fn listeners() -> Vec<(SocketAddr, u64)> {
    let tcp = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    let udp = [procfs::net::udp(), procfs::net::udp6()].into_iter().flatten().flatten();
    let tcp = tcp.filter(|it| it.state == TcpState::Listen).map(|it| (it.local_address, it.inode));
    let udp = udp.filter(|it| it.state == UdpState::Close).map(|it| (it.local_address, it.inode));
    // UDP clients come and go in the kernel's own range, and look just like servers.
    let range =
        std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let range: Vec<u16> = range.split_whitespace().filter_map(|bound| bound.parse().ok()).collect();
    let is_fleeting = |port| matches!(range[..], [low, high] if (low..=high).contains(&port));
    tcp.chain(udp.filter(|(address, _)| !is_fleeting(address.port()))).collect()
}

fn overlaps(listener: IpAddr, wanted: &str) -> bool {
    let listener = listener.to_canonical();
    listener.is_unspecified() || wanted.parse() == Ok(listener)
}

/// On any of the node's networks.
pub fn taken(capacity: &Capacity) -> BTreeSet<u16> {
    let matters =
        |at: &SocketAddr| capacity.networks.values().any(|address| overlaps(at.ip(), address));
    listeners()
        .into_iter()
        .map(|(address, _)| address)
        .filter(matters)
        .map(|at| at.port())
        .collect()
}

/// The first of these ports that is taken, and a line that says by whom.
pub fn find_clash(wanted: &[AllocatedPort]) -> Option<(u16, String)> {
    // Reading the tables takes milliseconds, however few sockets there are.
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
