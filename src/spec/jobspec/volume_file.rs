//! Reads a file in Nomad's format for dynamic host volumes.

use std::sync::Arc;

use bytesize::ByteSize;

use super::blocks::constraint;
use super::diagnostic::Diagnostic;
use super::reader::{Reader, read_specification};
use super::source_file::SourceFile;
use crate::model::{AccessMode, Capability, DynamicVolume, Map};

const ATTACHMENT_MODES: [&str; 2] = ["file-system", "block-device"];

/// `name` is the label of the block that names the file. The namespace is empty if the file has none.
pub fn read_volume(file: &Arc<SourceFile>, name: &str) -> Result<DynamicVolume, Vec<Diagnostic>> {
    read_specification(file, |b| {
        if b.get::<Option<String>>("name").is_some_and(|it| it != name) {
            b.report(b.error_at(
                "name",
                format!("trueup.hcl calls this volume `{name}`; make the two names the same"),
            ));
        }
        if b.required::<Option<String>>("type").is_some_and(|it| it != "host") {
            b.report(b.error_at("type", "`type` must be \"host\"; trueup makes no CSI volume"));
        }
        let mut parameters = b.get::<Map<String>>("parameters").into_inner();
        parameters.extend(
            b.blocks("parameters", |b| b.entries())
                .into_inner()
                .into_iter()
                .flat_map(Map::into_inner),
        );
        let mut capabilities = b.blocks("capability", capability).into_inner();
        if capabilities.is_empty() {
            capabilities.push(Capability {
                access_mode: "single-node-writer".into(),
                attachment_mode: ATTACHMENT_MODES[0].into(),
            });
        }
        let volume = DynamicVolume {
            name: name.to_owned(),
            namespace: b.get("namespace"),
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
        volume
    })
}

fn capability(b: &mut Reader) -> Capability {
    let mut one_of = |name, known: &[&str]| {
        let value: Option<String> = b.required(name);
        if value.as_ref().is_some_and(|it| !known.contains(&it.as_str())) {
            b.report(b.error_at(name, format!("`{name}` must be one of {}", known.join(", "))));
        }
        value.unwrap_or_default()
    };
    Capability {
        access_mode: one_of("access_mode", &AccessMode::NAMES),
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
