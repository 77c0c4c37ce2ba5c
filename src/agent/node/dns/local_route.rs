//! Makes an address this machine's own, as `ip route add local ADDRESS dev lo` does. A container
//! reaches it through its gateway. No interface lists it, so nothing takes it for the machine's address.

use std::io;
use std::net::Ipv4Addr;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

pub fn add(address: Ipv4Addr) -> io::Result<()> {
    change(libc::RTM_NEWROUTE, libc::NLM_F_CREATE | libc::NLM_F_REPLACE, address)
}

/// One that is gone already is no error, and nobody could act on any other.
pub fn remove(address: Ipv4Addr) {
    let _ = change(libc::RTM_DELROUTE, 0, address);
}

/// See `rtnetlink(7)`.
fn change(kind: u16, flags: libc::c_int, address: Ipv4Addr) -> io::Result<()> {
    const LOOPBACK_INDEX: u32 = 1;
    const HEADER: usize = 16;
    let mut route = vec![libc::AF_INET as u8, 32, 0, 0];
    route.extend([
        libc::RT_TABLE_LOCAL,
        libc::RTPROT_STATIC,
        libc::RT_SCOPE_HOST,
        libc::RTN_LOCAL,
        0,
        0,
        0,
        0,
    ]);
    for (attribute, value) in
        [(libc::RTA_DST, address.octets()), (libc::RTA_OIF, LOOPBACK_INDEX.to_ne_bytes())]
    {
        route.extend([8, attribute].map(u16::to_ne_bytes).concat());
        route.extend(value);
    }
    let mut request = ((HEADER + route.len()) as u32).to_ne_bytes().to_vec();
    request.extend(
        [kind, (libc::NLM_F_REQUEST | libc::NLM_F_ACK | flags) as u16]
            .map(u16::to_ne_bytes)
            .concat(),
    );
    request.resize(HEADER, 0);
    request.extend(route);
    let kernel = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    rustix::net::send(&kernel, &request, SendFlags::empty())?;
    let mut reply = [0; 256];
    rustix::net::recv(&kernel, &mut reply[..], RecvFlags::empty())?;
    match i32::from_ne_bytes(std::array::from_fn(|nth| reply[HEADER + nth])) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
