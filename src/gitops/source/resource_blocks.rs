//! The blocks of `trueup.hcl` that declare anything but a job.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::spanned::{self, Spanned, by_label};
use crate::model::{ClusterObject, DynamicVolume, ResourceKind, Variable};
use crate::spec::jobspec::Reader;

pub type Items = BTreeMap<String, String>;

const BLOCKS: [(&str, ResourceKind); 4] = [
    ("volume", ResourceKind::Volume),
    ("namespace", ResourceKind::Namespace),
    ("node_pool", ResourceKind::NodePool),
    ("acl_policy", ResourceKind::AclPolicy),
];

#[derive(Clone, Debug)]
pub struct ObjectBlock {
    pub file: Spanned,
    pub prune: bool,
    /// What an ACL policy has besides its rules.
    pub settings: Value,
}

/// By kind and label. A CSI volume's block has the kind of a host volume's.
pub type ObjectBlocks = BTreeMap<(ResourceKind, String), ObjectBlock>;

pub fn read_objects(b: &mut Reader) -> ObjectBlocks {
    let mut all = ObjectBlocks::new();
    for (name, kind) in BLOCKS {
        all.extend(
            by_label(b, name, |b| read_block(b, kind))
                .into_iter()
                .map(|(label, it)| ((kind, label), it)),
        );
    }
    all
}

fn read_block(b: &mut Reader, kind: ResourceKind) -> ObjectBlock {
    let (name, file) = (b.label(), b.required("file"));
    let checked = if kind.holds_data() {
        DynamicVolume::check_name(&name)
    } else {
        ClusterObject::check_name(kind, &name)
    };
    if let Err(problem) = checked {
        b.report(b.error_at("", problem));
    }
    let prune = !kind.holds_data() && b.get::<Option<bool>>("prune").unwrap_or(true);
    let job_acl = |b: &mut Reader| {
        json!({
            "Namespace": b.required::<String>("namespace"),
            "JobID": b.get::<String>("job_id"),
            "Group": b.get::<String>("group"),
            "Task": b.get::<String>("task"),
        })
    };
    let settings = match kind {
        ResourceKind::AclPolicy => {
            json!({"Description": b.get::<String>("description"), "JobACL": b.block("job_acl", job_acl)})
        }
        _ => Value::Null,
    };
    ObjectBlock { file: Spanned::find_in(b, "file", file), prune, settings }
}

#[derive(Clone, Debug)]
pub struct VariableBlock {
    pub label: Spanned,
    pub namespace: Option<String>,
    pub path: String,
    pub content: Content,
    pub prune: bool,
}

#[derive(Clone, Debug)]
pub enum Content {
    Encrypted(Spanned),
    File(Spanned),
    Items(Items),
}

pub fn read_variables(b: &mut Reader) -> Vec<VariableBlock> {
    let mut all = Vec::<VariableBlock>::new();
    for kind in ["secret", "variable"] {
        b.labelled(kind, |b| {
            let (path, namespace) = (b.label(), b.get("namespace"));
            let problem = if let Err(problem) = Variable::check_path(&path) {
                Some(problem)
            } else if path.starts_with(Variable::RESERVED_PREFIX) {
                Some(format!(
                    "the variables under `{}` are trueup's own",
                    Variable::RESERVED_PREFIX
                ))
            } else {
                let earlier = all.iter().find(|it| it.path == path && it.namespace == namespace);
                let kind = |it: &VariableBlock| {
                    if matches!(it.content, Content::Encrypted(_)) { "secret" } else { "variable" }
                };
                earlier.map(|it| format!("there is already a block for {} `{path}`", kind(it)))
            };
            if let Some(message) = problem {
                b.report(b.error_at("", message));
            }
            let content = if kind == "secret" {
                let file = b.required("file");
                Content::Encrypted(Spanned::find_in(b, "file", file))
            } else {
                plain_content(b)
            };
            all.push(VariableBlock {
                label: Spanned::find_in(b, "", path.clone()),
                namespace,
                path,
                content,
                prune: b.get::<Option<bool>>("prune").unwrap_or(true),
            });
        });
    }
    all
}

fn plain_content(b: &mut Reader) -> Content {
    let (file, items) = (spanned::optional(b, "file"), b.map_or_attribute("items").into_inner());
    let variable = Variable { items, ..Variable::default() };
    match (file, variable.check_size()) {
        (Some(file), _) if variable.items.is_empty() => return Content::File(file),
        (Some(_), _) => b.report(b.error_at("file", "a variable has either `items` or `file`")),
        (None, Err(why)) => {
            b.report(b.error_at("items", why).help("write items = { name = \"value\" }"))
        }
        (None, Ok(())) => {}
    }
    Content::Items(variable.items)
}
