//! Reads a file in Nomad's format for dynamic host volumes and CSI volumes.

use std::sync::Arc;

use bytesize::ByteSize;
use serde_json::{Value, json};

use super::blocks::constraint;
use super::diagnostic::Diagnostic;
use super::object_file::check_name;
use super::reader::{Reader, read_specification};
use super::source_file::SourceFile;
use crate::model::{AccessMode, Capability, DynamicVolume, Map};
use crate::model::{ClusterObject, ResourceKey, ResourceKind};

const ATTACHMENT_MODES: [&str; 2] = ["file-system", "block-device"];

const CSI_ACCESS_MODES: [&str; 5] = [
    "single-node-reader-only",
    "single-node-writer",
    "multi-node-reader-only",
    "multi-node-single-writer",
    "multi-node-multi-writer",
];

pub enum VolumeSpec {
    Host(Box<DynamicVolume>),
    Csi(ClusterObject),
}

/// `name` is the label of the block that names the file. `namespace` is for a file that has none.
pub fn read_volume(
    file: &Arc<SourceFile>,
    name: &str,
    namespace: &str,
) -> Result<VolumeSpec, Vec<Diagnostic>> {
    read_specification(file, |b| {
        let namespace = Some(b.get::<String>("namespace"))
            .filter(|it| !it.is_empty())
            .unwrap_or(namespace.to_owned());
        match b.required::<Option<String>>("type").as_deref() {
            Some("csi") => return VolumeSpec::Csi(csi_volume(b, name, namespace)),
            Some("host") | None => {}
            Some(_) => b.report(b.error_at("type", "`type` must be \"host\" or \"csi\"")),
        }
        check_name(b, "name", name);
        let parameters = texts(b, "parameters");
        let mut capabilities =
            b.blocks("capability", |b| capability(b, &AccessMode::NAMES)).into_inner();
        if capabilities.is_empty() {
            capabilities.push(Capability {
                access_mode: "single-node-writer".into(),
                attachment_mode: ATTACHMENT_MODES[0].into(),
            });
        }
        let volume = DynamicVolume {
            name: name.to_owned(),
            namespace,
            plugin_id: b.required("plugin_id"),
            node_pool: b.get("node_pool"),
            node_id: b.get::<String>("node_id").into(),
            constraints: b.blocks("constraint", constraint).into_inner(),
            requested_capabilities: capabilities,
            requested_capacity_min_bytes: bytes(b, "capacity_min"),
            requested_capacity_max_bytes: bytes(b, "capacity_max"),
            parameters,
            ..DynamicVolume::default()
        };
        if let (DynamicVolume::MKDIR, Err(why)) = (&*volume.plugin_id, volume.folder_settings()) {
            b.report(b.error_at("parameters", why));
        }
        if volume.constraints.iter().any(|it| it.operand.starts_with("distinct_")) {
            b.report(b.error_at(
                "constraint",
                "a volume is on one node, so it takes no `distinct_` constraint",
            ));
        }
        VolumeSpec::Host(volume.into())
    })
}

/// Jobs name a CSI volume by its `id`.
fn csi_volume(b: &mut Reader, id: &str, namespace: String) -> ClusterObject {
    check_name(b, "id", id);
    let capabilities = b.blocks("capability", |b| capability(b, &CSI_ACCESS_MODES));
    if capabilities.is_empty() {
        b.report(b.error_at("type", "a CSI volume needs at least one `capability` block"));
    }
    let topologies =
        |b: &mut Reader| b.blocks("topology", |b| json!({"Segments": texts(b, "segments")}));
    let body: Value = json!({
        "ID": id,
        "Name": b.get::<Option<String>>("name").unwrap_or(id.to_owned()),
        "Namespace": namespace,
        "PluginID": b.required::<String>("plugin_id"),
        "ExternalID": b.get::<String>("external_id"),
        "SnapshotID": b.get::<String>("snapshot_id"),
        "CloneID": b.get::<String>("clone_id"),
        "RequestedCapacityMin": bytes(b, "capacity_min"),
        "RequestedCapacityMax": bytes(b, "capacity_max"),
        "RequestedCapabilities": capabilities,
        "MountOptions": b.block("mount_options", |b| json!({"FSType": b.get::<String>("fs_type"), "MountFlags": b.get::<Vec<String>>("mount_flags")})),
        "RequestedTopologies": b.block("topology_request", |b| json!({"Required": b.block("required", topologies), "Preferred": b.block("preferred", topologies)})),
        "Secrets": texts(b, "secrets"),
        "Parameters": texts(b, "parameters"),
        "Context": texts(b, "context"),
    });
    ClusterObject::new(
        ResourceKey { kind: ResourceKind::CsiVolume, namespace, name: id.to_owned() },
        body,
    )
}

/// A map may be written as a setting, or as any number of blocks.
fn texts(b: &mut Reader, name: &'static str) -> std::collections::BTreeMap<String, String> {
    let mut all = b.get::<Map<String>>(name).into_inner();
    all.extend(b.blocks(name, |b| b.entries()).into_inner().into_iter().flat_map(Map::into_inner));
    all
}

fn capability(b: &mut Reader, access_modes: &[&str]) -> Capability {
    let mut one_of = |name, known: &[&str]| {
        let value: Option<String> = b.required(name);
        if value.as_ref().is_some_and(|it| !known.contains(&it.as_str())) {
            b.report(b.error_at(name, format!("`{name}` must be one of {}", known.join(", "))));
        }
        value.unwrap_or_default()
    };
    Capability {
        access_mode: one_of("access_mode", access_modes),
        attachment_mode: one_of("attachment_mode", &ATTACHMENT_MODES),
    }
}

fn bytes(b: &mut Reader, name: &'static str) -> u64 {
    let Some(text) = b.get::<Option<String>>(name) else { return 0 };
    let size = text.parse::<ByteSize>().ok().map(|it| it.0).filter(|it| i64::try_from(*it).is_ok());
    if size.is_none() {
        b.report(b.error_at(name, format!("`{name}` must be a size, such as \"10GiB\"")));
    }
    size.unwrap_or(0)
}
