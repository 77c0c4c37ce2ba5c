//! Network namespaces on a bridge of their own. They have no names, and end with their last user.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::machines::{Cluster, GRACE_SECONDS};
use crate::support::Background;

pub struct Namespace(File);

impl Namespace {
    fn new() -> Self {
        let make = || {
            // SAFETY: no table of descriptors is unshared.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
            File::open("/proc/thread-self/ns/net").unwrap()
        };
        let namespace = Self(std::thread::spawn(make).join().unwrap());
        namespace.ip("link set lo up");
        namespace
    }

    pub fn take_in(&self, command: &mut Command) {
        let file = self.0.try_clone().unwrap();
        let enter =
            move || Ok(move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network))?);
        // SAFETY: it makes one system call, and allocates nothing.
        unsafe { command.pre_exec(enter) };
    }

    fn run(&self, program: &str, arguments: &[&str]) {
        let mut command = Command::new(program);
        self.take_in(&mut command);
        Background::start(command.args(arguments)).finish().exits(0);
    }

    fn ip(&self, words: &str) {
        self.run("ip", &words.split(' ').collect::<Vec<_>>());
    }

    /// Drops, without a word to the sender, what the rule matches among the packets that arrive.
    pub fn drop_incoming(&self, rule: &str) {
        let chain = format!(
            "chain incoming {{ type filter hook input priority 0; iifname eth0 {rule} drop; }}"
        );
        self.run("nft", &[&format!("table inet cut {{ {chain}; }}")]);
    }

    pub fn heal(&self) {
        self.run("nft", &["add table inet cut; delete table inet cut"]);
    }
}

/// Machines that are wired up and not started. The bridge lasts as long as its namespace is kept.
pub fn wired(machines: usize) -> (Cluster, Namespace) {
    let mut cluster = Cluster::empty();
    (cluster.subnet, cluster.grace_seconds) = ("10.77.0".to_owned(), GRACE_SECONDS);
    let hub = Namespace::new();
    hub.ip("link add switch up type bridge");
    for nth in 0..machines {
        let own = Namespace::new();
        let place = format!("/proc/{}/fd/{}", std::process::id(), own.0.as_raw_fd());
        hub.ip(&format!("link add port{nth} type veth peer name eth0 netns {place}"));
        hub.ip(&format!("link set port{nth} master switch up"));
        own.ip(&format!("address add {}/24 dev eth0", cluster.host(nth)));
        own.ip("link set eth0 up");
        cluster.add().namespace = Some(own);
    }
    (cluster, hub)
}

impl Cluster {
    fn host(&self, nth: usize) -> String {
        format!("{}.{}", self.subnet, nth + 1)
    }

    fn namespaces(&self) -> impl Iterator<Item = &Namespace> {
        self.machines.iter().flat_map(|machine| &machine.namespace)
    }

    /// Nothing reaches it.
    pub fn deafen(&self, nth: usize) {
        self[nth].namespace.as_ref().unwrap().drop_incoming("");
    }

    /// Nothing that it sends arrives.
    pub fn mute(&self, nth: usize) {
        self.namespaces().for_each(|it| it.drop_incoming(&format!("ip saddr {}", self.host(nth))));
    }

    /// It can call the others, and they cannot call it.
    pub fn close_port(&self, nth: usize) {
        self[nth].namespace.as_ref().unwrap().drop_incoming("tcp dport 4646");
    }

    pub fn cut_off(&self, nth: usize) {
        self.deafen(nth);
        self.mute(nth);
    }

    pub fn heal(&self) {
        self.namespaces().for_each(Namespace::heal);
    }
}
