//! Numbers that one test has to itself, from which it derives its ports or addresses.

use std::collections::BTreeSet;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;

/// The names of this process's leases. The sockets alone would not keep its threads apart, because
/// each network namespace has its own abstract socket names.
static HELD: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// A number that no other lease of the same pool has, in this process or in another.
pub struct Lease {
    pub number: u16,
    name: String,
    _claim: UnixDatagram,
}

impl Lease {
    /// Takes a free number below `size`.
    pub fn take(pool: &str, size: u16) -> Self {
        // The numbers take turns, so that one rests for a while after it was released.
        static TURN: AtomicU32 = AtomicU32::new(0);
        let first = std::process::id() + TURN.fetch_add(1, Ordering::Relaxed);
        let mut numbers = (first..).take(size.into()).map(|turn| (turn % u32::from(size)) as u16);
        let lease = numbers.find_map(|number| Self::try_take(pool, number));
        lease.unwrap_or_else(|| panic!("all {size} {pool} are in use"))
    }

    fn try_take(pool: &str, number: u16) -> Option<Self> {
        let name = format!("trueup-tests/{pool}/{number}");
        let claim = claim(&name).ok()?;
        let is_free = HELD.lock().insert(name.clone());
        is_free.then(|| Self { number, name, _claim: claim })
    }
}

/// An abstract socket of that name. The kernel frees the name however the process ends.
#[cfg(target_os = "linux")]
fn claim(name: &str) -> std::io::Result<UnixDatagram> {
    use std::os::{linux::net::SocketAddrExt, unix::net::SocketAddr};
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

/// Other systems have no abstract sockets, and run no test that listens on a port.
#[cfg(not(target_os = "linux"))]
fn claim(_: &str) -> std::io::Result<UnixDatagram> {
    UnixDatagram::unbound()
}

impl Drop for Lease {
    fn drop(&mut self) {
        HELD.lock().remove(&self.name);
    }
}
