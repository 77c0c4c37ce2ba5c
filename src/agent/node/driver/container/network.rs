//! Published ports, and the network that the tasks of a `bridge` group share.
//!
//! That network belongs to a pause container, which only sleeps. Its image is built here from a
//! program of a few instructions, so no registry is needed.

use ipnet::IpNet;
use std::collections::HashMap;
use std::path::PathBuf;

use bollard::Docker;
use bollard::errors::Error;
use bollard::models::{ContainerCreateBody, ContainerInspectResponse, HostConfig, PortBinding};
use bollard::query_parameters::{CreateImageOptions, RemoveContainerOptions};
use futures_util::TryStreamExt;

use super::engine::{Engine, non_empty};
use super::labels::IPV6_LABEL;
use super::replies;
use crate::agent::node::driver::failure::StartResult;
use crate::agent::node::driver::{Endpoint, GroupNetwork, Run, permanent, transient};
use crate::model::{AllocId, AllocatedPort, Dns};

const PAUSE_IMAGE: &str = "localhost/trueup-network:1";

#[derive(Clone, Debug, Default)]
pub struct NetworkSpec {
    pub ports: Vec<AllocatedPort>,
    pub hostname: String,
    pub dns: Dns,
    pub extra_hosts: Vec<String>,
}

/// A container that only sleeps, for trying out what a task on its network can reach.
pub struct TrialNetwork {
    pub namespace: PathBuf,
    /// It is `None` on the host's network.
    pub subnet: Option<IpNet>,
    /// The `resolv.conf` that the engine gives a container there.
    pub resolver: PathBuf,
}

impl Engine {
    /// Returns `None` unless the group's pause container is running.
    pub async fn find_network(&self, alloc: &AllocId) -> Option<GroupNetwork> {
        let name = pause_container_name(alloc);
        let pause_container = replies::inspect(&self.client().ok()?, &name).await.ok()?;
        let pid = pause_container.state.as_ref().filter(|state| state.running == Some(true))?.pid?;
        Some(GroupNetwork {
            container: name,
            namespace: format!("/proc/{pid}/ns/net").into(),
            endpoint: endpoint_of(&pause_container),
            resolver: pause_container.resolv_conf_path.unwrap_or_default().into(),
        })
    }

    /// Creates and starts the group's pause container.
    pub async fn open_network(
        &self,
        alloc: &AllocId,
        spec: NetworkSpec,
    ) -> StartResult<GroupNetwork> {
        let labels = self.labels(Some(alloc), Some(""));
        self.start_pause_container(pause_container_name(alloc), labels, "bridge", spec).await?;
        self.find_network(alloc)
            .await
            .ok_or_else(|| transient("the group's network did not stay up"))
    }

    /// Runs `test` while a container sleeps on this network. The container has the run's labels, so it goes
    /// with the run if this is cancelled.
    pub async fn try_network<T>(
        &self,
        run: &Run,
        mode: &str,
        test: impl AsyncFnOnce(TrialNetwork) -> T,
    ) -> Result<T, String> {
        let (name, labels) = (
            format!("trial-{}", uuid::Uuid::new_v4()),
            self.labels(Some(&run.alloc), Some(&run.task)),
        );
        let trial = async {
            self.start_pause_container(name.clone(), labels, mode, NetworkSpec::default())
                .await
                .map_err(|it| it.message)?;
            let inspected = async { replies::inspect(&self.client()?, &name).await };
            let container = inspected.await.map_err(|error| self.explain(&error))?;
            let process = PathBuf::from(format!(
                "/proc/{}",
                container.state.and_then(|it| it.pid).unwrap_or(0)
            ));
            if !process.join("root/idle").exists() {
                return Err("the container engine is on another machine".to_owned());
            }
            let networks =
                container.network_settings.and_then(|it| it.networks).unwrap_or_default();
            let subnet = networks.into_values().find_map(|it| {
                IpNet::new(it.ip_address?.parse().ok()?, it.ip_prefix_len?.try_into().ok()?).ok()
            });
            let resolver = container.resolv_conf_path.unwrap_or_default().into();
            Ok(test(TrialNetwork {
                namespace: process.join("ns/net"),
                subnet: subnet.map(|it| it.trunc()),
                resolver,
            })
            .await)
        };
        let result = trial.await;
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let _ = async { self.client()?.remove_container(&name, Some(options)).await }.await;
        result
    }

    async fn start_pause_container(
        &self,
        name: String,
        labels: HashMap<String, String>,
        network_mode: &str,
        spec: NetworkSpec,
    ) -> StartResult<()> {
        let failed =
            |error| transient(format!("cannot make the group's network: {}", self.explain(&error)));
        let client = self.client().map_err(failed)?;
        let _image_in_use = match self.lease_image(&client, PAUSE_IMAGE).await? {
            Some(lease) => Some(lease),
            None => {
                let program =
                    idle_program().ok_or_else(|| permanent("bridge mode needs x86-64 or ARM64"))?;
                import(&client, &program).await.map_err(failed)?;
                self.lease_image(&client, PAUSE_IMAGE).await?
            }
        };
        let mut body = ContainerCreateBody {
            image: Some(PAUSE_IMAGE.into()),
            cmd: Some(vec!["/idle".into()]),
            user: Some("65534".into()),
            hostname: Some(spec.hostname),
            stop_signal: Some("SIGKILL".into()),
            labels: Some(labels),
            host_config: Some(HostConfig {
                network_mode: Some(network_mode.into()),
                dns: non_empty(spec.dns.servers.into_inner()),
                dns_search: non_empty(spec.dns.searches.into_inner()),
                dns_options: non_empty(spec.dns.options.into_inner()),
                extra_hosts: non_empty(spec.extra_hosts),
                ..Default::default()
            }),
            ..Default::default()
        };
        publish(&mut body, &spec.ports);
        if replies::inspect(&client, &name).await.is_err() {
            self.create_named(name.clone(), body).await?;
        }
        client.start_container(&name, None).await.map(drop).map_err(failed)
    }

    /// Removes whatever the allocation still has on the engine.
    pub async fn close_network(&self, alloc: &AllocId) {
        self.remove_labelled(self.labels(Some(alloc), None)).await;
    }
}

fn pause_container_name(alloc: &AllocId) -> String {
    format!("network-{alloc}")
}

/// Publishes each port for both TCP and UDP, as Nomad does.
pub fn publish(body: &mut ContainerCreateBody, ports: &[AllocatedPort]) {
    let mut bindings: HashMap<String, Option<Vec<PortBinding>>> = HashMap::new();
    for port in ports {
        let inside = if port.to > 0 { port.to } else { port.value.into() };
        let binding = PortBinding {
            host_ip: Some(port.host_ip.clone()),
            host_port: Some(port.value.to_string()),
        };
        for protocol in ["tcp", "udp"] {
            let list = bindings.entry(format!("{inside}/{protocol}")).or_default();
            list.get_or_insert_default().push(binding.clone());
        }
    }
    body.exposed_ports = non_empty(bindings.keys().cloned().collect());
    body.host_config.get_or_insert_default().port_bindings = Some(bindings);
}

pub fn endpoint_of(container: &ContainerInspectResponse) -> Option<Endpoint> {
    let settings = container.network_settings.as_ref()?;
    let mut networks = settings.networks.iter().flat_map(HashMap::values);
    let labels = container.config.as_ref().and_then(|config| config.labels.as_ref());
    let wants_ipv6 = labels.is_some_and(|labels| labels.contains_key(IPV6_LABEL));
    let address = networks.find_map(|network| {
        let address = if wants_ipv6 { &network.global_ipv6_address } else { &network.ip_address };
        address.as_ref()?.parse().ok()
    })?;
    let ports = settings.ports.iter().flatten().flat_map(|(inside, bindings)| {
        bindings.iter().flatten().filter_map(|binding| {
            Some((
                binding.host_port.as_ref()?.parse().ok()?,
                inside.strip_suffix("/tcp")?.parse().ok()?,
            ))
        })
    });
    Some(Endpoint { address, ports: ports.collect() })
}

async fn import(client: &Docker, program: &[u8]) -> Result<(), Error> {
    let archive = archive_of("idle", program)?;
    let options = CreateImageOptions {
        from_src: Some("-".into()),
        repo: Some(PAUSE_IMAGE.into()),
        ..Default::default()
    };
    let messages =
        client.create_image(Some(options), Some(bollard::body_full(archive.into())), None);
    let import = tokio::time::timeout(client.timeout(), messages.try_collect::<Vec<_>>());
    import.await.unwrap_or(Err(Error::RequestTimeoutError)).map(drop)
}

/// Builds a 64-bit ELF executable that sleeps for ever. Returns `None` on an unsupported CPU.
fn idle_program() -> Option<Vec<u8>> {
    const BASE: u64 = 0x40_0000;
    const HEADERS: u64 = 64 + 56;
    let (machine, code): (u16, Vec<u8>) = match std::env::consts::ARCH {
        // again: mov eax, SYS_pause; syscall; jmp again
        "x86_64" => (62, vec![0xb8, 34, 0, 0, 0, 0x0f, 0x05, 0xeb, 0xf7]),
        // again: mov x0..x3, #0; mov x8, SYS_ppoll; svc #0; b again
        "aarch64" => {
            let words = [
                0xd280_0000,
                0xd280_0001,
                0xd280_0002,
                0xd280_0003,
                0xd280_0928,
                0xd400_0001,
                0x17ff_fffa,
            ];
            (183, words.into_iter().flat_map(u32::to_le_bytes).collect())
        }
        _ => return None,
    };
    let size = HEADERS + code.len() as u64;
    let mut elf = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    // The ELF header: type and machine, version, entry point and table offsets, flags, and table
    // sizes.
    elf.extend([2, machine].map(u16::to_le_bytes).concat());
    elf.extend(1_u32.to_le_bytes());
    elf.extend([BASE + HEADERS, 64, 0].map(u64::to_le_bytes).concat());
    elf.extend(0_u32.to_le_bytes());
    elf.extend([64, 56, 1, 0, 0, 0].map(u16::to_le_bytes).concat());
    // The program header: one readable and executable segment that maps the whole file.
    elf.extend([1, 5].map(u32::to_le_bytes).concat());
    elf.extend([0, BASE, BASE, size, size, 0x1_0000].map(u64::to_le_bytes).concat());
    elf.extend(code);
    Some(elf)
}

fn archive_of(name: &str, program: &[u8]) -> std::io::Result<Vec<u8>> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_mode(0o555);
    header.set_size(program.len() as u64);
    archive.append_data(&mut header, name, program)?;
    archive.into_inner()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_ipv6_address_is_the_endpoint_only_where_the_task_asks() {
        let address = |label: &str| {
            let network = json!({"IPAddress": "172.17.0.2", "GlobalIPv6Address": "fd00::2"});
            let container = json!({
                "Config": {"Labels": {label: "1"}},
                "NetworkSettings": {"Networks": {"bridge": network}},
            });
            endpoint_of(&serde_json::from_value(container).unwrap()).unwrap().address.to_string()
        };
        assert_eq!([address("other"), address(IPV6_LABEL)], ["172.17.0.2", "fd00::2"]);
    }
}
