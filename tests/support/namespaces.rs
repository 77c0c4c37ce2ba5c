//! Temporary network and mount namespaces, for tests that change the network or need DNS of their own.

use std::io::Write;
use std::process::Command;

use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::thread::UnshareFlags;
use trueup::testing::output_of;

use super::http::RUNTIME;

/// The only server in `/etc/resolv.conf` there. It is an address of loopback, and nothing listens on it yet.
pub const NAME_SERVER: &str = "10.99.0.53";

/// Runs the test where only loopback exists, and where `/run` and `/var/lib` are empty.
pub fn in_namespaces_of_its_own(test: fn()) {
    // The runtime's threads serve every test, so they must not be started in these namespaces.
    std::sync::LazyLock::force(&RUNTIME);
    let inside = move || {
        let own = UnshareFlags::NEWNET | UnshareFlags::NEWNS;
        // SAFETY: the table of file descriptors stays shared.
        unsafe { rustix::thread::unshare_unsafe(own) }.unwrap();
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        rustix::mount::mount_change("/", private).unwrap();
        let linked_to = std::fs::canonicalize("/etc/resolv.conf").unwrap();
        for folder in ["/run", "/var/lib"] {
            rustix::mount::mount("tmpfs", folder, "tmpfs", MountFlags::empty(), None).unwrap();
        }
        let mut servers = tempfile::NamedTempFile::new().unwrap();
        writeln!(servers, "nameserver {NAME_SERVER}").unwrap();
        servers
            .as_file()
            .set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))
            .unwrap();
        if linked_to.starts_with("/run") {
            std::fs::create_dir_all(linked_to.parent().unwrap()).unwrap();
            std::fs::write(&linked_to, "").unwrap();
        }
        rustix::mount::mount_bind(servers.path(), linked_to).unwrap();
        output_of(Command::new("ip").args(["link", "set", "lo", "up"]));
        output_of(Command::new("ip").args(["address", "add", NAME_SERVER, "dev", "lo"]));
        test();
    };
    std::thread::spawn(inside).join().unwrap();
}
