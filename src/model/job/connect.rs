//! Consul Connect sidecars. Only a Nomad cluster runs them.

use serde::{Deserialize, Serialize};

use super::{Config, Gateway, Identity, List, LogConfig, Map, Resources, VolumeMount};
use crate::model::Nanos;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Connect {
    pub native: bool,
    pub gateway: Option<Gateway>,
    pub sidecar_service: Option<SidecarService>,
    pub sidecar_task: Option<SidecarTask>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SidecarService {
    pub tags: List<String>,
    pub port: String,
    pub proxy: Option<SidecarProxy>,
    #[serde(rename = "DisableDefaultTCPCheck")]
    pub disable_default_tcp_check: bool,
    pub meta: Map<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SidecarProxy {
    pub local_service_address: String,
    pub local_service_port: i64,
    pub expose: Option<Expose>,
    /// The older name of `expose`, in JSON only.
    pub expose_config: Option<Expose>,
    pub upstreams: List<Upstream>,
    pub transparent_proxy: Option<TransparentProxy>,
    pub config: Config,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Expose {
    pub paths: List<ExposePath>,
    /// The older name of `paths`, in JSON only.
    pub path: List<ExposePath>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ExposePath {
    pub path: String,
    pub protocol: String,
    pub local_path_port: i64,
    pub listener_port: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Upstream {
    pub destination_name: String,
    pub destination_namespace: String,
    pub destination_peer: String,
    pub destination_partition: String,
    pub destination_type: String,
    pub local_bind_port: i64,
    pub datacenter: String,
    pub local_bind_address: String,
    pub local_bind_socket_path: String,
    pub local_bind_socket_mode: String,
    pub mesh_gateway: Option<MeshGatewayMode>,
    pub config: Config,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct MeshGatewayMode {
    pub mode: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TransparentProxy {
    #[serde(rename = "UID")]
    pub uid: String,
    pub outbound_port: u16,
    pub exclude_inbound_ports: List<String>,
    pub exclude_outbound_ports: List<u16>,
    #[serde(rename = "ExcludeOutboundCIDRs")]
    pub exclude_outbound_cidrs: List<String>,
    #[serde(rename = "ExcludeUIDs")]
    pub exclude_uids: List<String>,
    #[serde(rename = "NoDNS")]
    pub no_dns: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SidecarTask {
    pub name: String,
    pub driver: String,
    pub user: String,
    pub config: Config,
    pub env: Map<String>,
    pub resources: Option<Resources>,
    pub meta: Map<String>,
    pub kill_timeout: Option<Nanos>,
    pub log_config: Option<LogConfig>,
    pub shutdown_delay: Option<Nanos>,
    pub kill_signal: String,
    pub volume_mounts: List<VolumeMount>,
    pub identities: List<Identity>,
}
