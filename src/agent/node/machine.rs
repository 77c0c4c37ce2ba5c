//! The facts about the machine that are read once, when the agent starts: its size, system and
//! addresses.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs::read_to_string;
use std::net::{IpAddr, Ipv4Addr};

use nix::ifaddrs::{InterfaceAddress, getifaddrs};

use super::error::StartError;
use super::settings::{HostNetwork, Settings};
use crate::model::Capacity;

/// The speed that is assumed for a processor that does not report one.
const ASSUMED_MHZ: u64 = 2_000;
/// The version whose job specification the agent runs, for the jobs that ask for one.
const NOMAD_VERSION: &str = "1.11.3";

pub struct Machine {
    pub hostname: String,
    pub attributes: BTreeMap<String, String>,
    pub capacity: Capacity,
}

impl Machine {
    /// Fails if the `network_interface` has no address, because tasks would then listen somewhere
    /// else.
    pub fn read(settings: &Settings) -> Result<Self, StartError> {
        match &settings.network_interface {
            Some(name) if !addresses().iter().any(|(interface, _)| interface == name) => {
                Err(StartError::Network(format!("the network_interface `{name}` has no address")))
            }
            _ => Ok(Self::read_best_effort(settings)),
        }
    }

    pub fn read_best_effort(settings: &Settings) -> Self {
        let system = rustix::system::uname();
        let text = |field: &CStr| field.to_string_lossy().into_owned();
        let allowed = rustix::thread::sched_getaffinity(None);
        let is_allowed =
            |core: &u16| allowed.as_ref().map_or(*core == 0, |set| set.is_set((*core).into()));
        let cores: Vec<_> =
            (0..rustix::thread::CpuSet::MAX_CPU as u16).filter(is_allowed).collect();

        let number =
            |text: String| text.split_whitespace().next()?.parse::<f64>().ok().map(|it| it as u64);
        let top_khz = read_to_string("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq").ok();
        let mhz = top_khz.and_then(number).map(|khz| khz / 1000);
        let mhz = mhz
            .or_else(|| field("/proc/cpuinfo", "cpu MHz", ':').and_then(number))
            .unwrap_or(ASSUMED_MHZ);
        let memory_mb = field("/proc/meminfo", "MemTotal", ':').and_then(number).unwrap_or(0) >> 10;
        let capacity = Capacity {
            cpu_mhz: settings.cpu_total_compute.unwrap_or(mhz * cores.len() as u64),
            memory_mb: settings.memory_total_mb.unwrap_or(memory_mb),
            networks: networks(settings),
            min_dynamic_port: settings.min_dynamic_port,
            max_dynamic_port: settings.max_dynamic_port,
            cores,
            ..Capacity::default()
        };
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "x86" => "386",
            other => other,
        };
        let has_cgroup_v2 = std::path::Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
        let attributes = [
            ("cpu.arch", Some(architecture.to_owned())),
            ("cpu.frequency", Some(mhz.to_string())),
            ("cpu.modelname", field("/proc/cpuinfo", "model name", ':')),
            ("cpu.numcores", Some(capacity.cores.len().to_string())),
            ("cpu.reservablecores", Some(capacity.cores.len().to_string())),
            ("cpu.totalcompute", Some(capacity.cpu_mhz.to_string())),
            ("cpu.usablecompute", Some(capacity.cpu_mhz.to_string())),
            ("kernel.arch", Some(text(system.machine()))),
            ("kernel.name", Some("linux".to_owned())),
            ("kernel.version", Some(text(system.release()))),
            ("memory.totalbytes", Some((capacity.memory_mb << 20).to_string())),
            ("nomad.service_discovery", Some("true".to_owned())),
            ("nomad.version", Some(NOMAD_VERSION.to_owned())),
            ("os.cgroups.version", Some(if has_cgroup_v2 { "2" } else { "1" }.to_owned())),
            ("os.name", field("/etc/os-release", "ID", '=')),
            ("os.version", field("/etc/os-release", "VERSION_ID", '=')),
            ("trueup.version", Some(env!("CARGO_PKG_VERSION").to_owned())),
            ("unique.hostname", Some(text(system.nodename()))),
            ("unique.network.ip-address", capacity.networks.get("default").cloned()),
        ];
        let attributes =
            attributes.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
        Self { hostname: text(system.nodename()), attributes: attributes.collect(), capacity }
    }
}

fn field(file: &str, name: &str, separator: char) -> Option<String> {
    let text = read_to_string(file).ok()?;
    let (_, value) = text
        .lines()
        .filter_map(|line| line.split_once(separator))
        .find(|(key, _)| key.trim() == name)?;
    Some(value.trim().trim_matches('"').to_owned())
}

/// Returns the address of each network. A host network that matches no address is left out, and a
/// placement that needs it fails with its name.
fn networks(settings: &Settings) -> BTreeMap<String, String> {
    let addresses = addresses();
    let find = |wanted: &HostNetwork| {
        let is_match = |(interface, address): &&(String, IpAddr)| {
            wanted.interface.as_ref().is_none_or(|name| name == interface)
                && wanted.cidr.is_none_or(|range| range.contains(address))
        };
        addresses.iter().filter(is_match).map(|(_, address)| *address).min_by_key(IpAddr::is_ipv6)
    };
    let interface = settings.network_interface.clone().or_else(default_route_interface);
    let default =
        interface.and_then(|name| find(&HostNetwork { interface: Some(name), cidr: None }));
    let mut networks = BTreeMap::from([(
        "default".into(),
        default.unwrap_or(Ipv4Addr::LOCALHOST.into()).to_string(),
    )]);
    let named = settings.host_networks.iter();
    networks
        .extend(named.filter_map(|(name, wanted)| Some((name.clone(), find(wanted)?.to_string()))));
    networks
}

fn default_route_interface() -> Option<String> {
    let routes = procfs::net::route().ok()?.into_iter();
    routes
        .filter(|route| route.mask.is_unspecified())
        .min_by_key(|route| route.metrics)
        .map(|route| route.iface)
}

/// Lists each interface's addresses, except IPv6 link-local ones.
pub(super) fn addresses() -> Vec<(String, IpAddr)> {
    let with_ip = |entry: InterfaceAddress| {
        let address = entry.address?;
        let ip = match address.as_sockaddr_in() {
            Some(v4) => IpAddr::V4(v4.ip()),
            None => IpAddr::V6(address.as_sockaddr_in6()?.ip()),
        };
        Some((entry.interface_name, ip))
    };
    let is_link_local = |ip: &IpAddr| matches!(ip, IpAddr::V6(v6) if v6.is_unicast_link_local());
    let all = getifaddrs().into_iter().flatten().filter_map(with_ip);
    all.filter(|(_, ip)| !is_link_local(ip)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loopback_interface_is_listed_with_its_address() {
        assert!(addresses().contains(&("lo".into(), Ipv4Addr::LOCALHOST.into())));
    }
}
