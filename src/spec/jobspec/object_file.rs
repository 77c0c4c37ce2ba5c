//! Reads the files in Nomad's formats for namespaces, node pools, ACL policies and variables.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::diagnostic::either_of;
use super::reader::{Reader, read_settings};
use super::syntax::{self, JsonStrings};
use super::{Diagnostic, SourceFile, Span};
use crate::model::{ClusterObject, Nanos, ResourceKey, ResourceKind, Variable};

const POLICIES: [&str; 5] = ["read", "write", "deny", "list", "scale"];
const RULES: [&str; 9] = [
    "namespace",
    "node_pool",
    "host_volume",
    "agent",
    "node",
    "operator",
    "quota",
    "plugin",
    "sentinel",
];

type ReadResult<T> = Result<T, Vec<Diagnostic>>;

/// `name` is the label of the block that names the file.
pub fn read_namespace(file: &Arc<SourceFile>, name: &str) -> ReadResult<ClusterObject> {
    read_object(file, ResourceKind::Namespace, name, |b| {
        check_name(b, "name", name);
        let choice = |b: &mut Reader| json!({"Default": b.get::<String>("default"), "Allowed": list(b, "allowed"), "Denied": list(b, "denied")});
        json!({
            "Description": b.get::<String>("description"),
            "Quota": b.get::<String>("quota"),
            "Meta": b.map_or_attribute::<String>("meta"),
            "Capabilities": b.block("capabilities", |b| json!({
                "EnabledTaskDrivers": list(b, "enabled_task_drivers"),
                "DisabledTaskDrivers": list(b, "disabled_task_drivers"),
                "EnabledNetworkModes": list(b, "enabled_network_modes"),
                "DisabledNetworkModes": list(b, "disabled_network_modes"),
            })),
            "NodePoolConfiguration": b.block("node_pool_config", choice),
            "VaultConfiguration": b.block("vault", choice),
            "ConsulConfiguration": b.block("consul", choice),
        })
    })
}

pub fn read_node_pool(file: &Arc<SourceFile>, name: &str) -> ReadResult<ClusterObject> {
    read_object(file, ResourceKind::NodePool, name, |b| {
        let mut pools = b.labelled("node_pool", |b| {
            if b.label() != name {
                b.report(b.error_at("", other_name(name)));
            }
            json!({
                "Description": b.get::<String>("description"),
                "Meta": b.map_or_attribute::<String>("meta"),
                "NodeIdentityTTL": b.get::<Option<Nanos>>("node_identity_ttl").map(|it| it.0),
                "SchedulerConfiguration": b.block("scheduler_config", |b| json!({
                    "SchedulerAlgorithm": b.get::<String>("scheduler_algorithm"),
                    "MemoryOversubscriptionEnabled": b.get::<Option<bool>>("memory_oversubscription_enabled"),
                })),
            })
        });
        if pools.len() != 1 {
            b.report(b.error_at(
                "node_pool",
                format!("this file must hold one block: node_pool \"{name}\" {{ … }}"),
            ));
        }
        pools.pop().unwrap_or_else(|| json!({}))
    })
}

/// The file holds only the rules, which Nomad stores as text. `settings` has the rest of the policy.
pub fn read_acl_policy(
    file: &Arc<SourceFile>,
    name: &str,
    mut settings: Value,
) -> ReadResult<ClusterObject> {
    let body =
        syntax::parse(file, JsonStrings::Plain, &mut Vec::new()).map_err(|error| vec![error])?;
    let names = Vec::from_iter(
        body.blocks.iter().map(|it| &it.name).chain(body.attributes.iter().map(|it| &it.name)),
    );
    let unknown = names.iter().filter(|it| !RULES.contains(&&*it.text)).map(|it| {
        let error =
            Diagnostic::error(format!("a policy has no rule `{}`", it.text)).at(file, it.span);
        error.suggest(&it.text, RULES).help(format!("here there can be: {}", RULES.join(", ")))
    });
    let empty = names
        .is_empty()
        .then(|| Diagnostic::error("this policy has no rules").at(file, Span::default()));
    let policies =
        body.blocks.iter().flat_map(|it| &it.body.attributes).filter(|it| it.name.text == "policy");
    let misspelt = policies.filter_map(|it| {
        let word = file.text[it.value.span.range()].trim_matches('"');
        let error = Diagnostic::error(format!("`policy` must be {}", either_of(&POLICIES)))
            .at(file, it.value.span);
        (!word.is_empty() && !POLICIES.contains(&word)).then(|| error.suggest(word, POLICIES))
    });
    let errors = Vec::from_iter(unknown.chain(misspelt).chain(empty));
    (settings["Name"], settings["Rules"]) = (name.into(), file.text.replace("\r\n", "\n").into());
    let key = ResourceKey::cluster_wide(ResourceKind::AclPolicy, name);
    if errors.is_empty() { Ok(ClusterObject::new(key, settings)) } else { Err(errors) }
}

/// The namespace is empty if the file has none.
pub fn read_variable(file: &Arc<SourceFile>, path: &str) -> ReadResult<Variable> {
    let variable = match api_json(file, "Items") {
        Some(json) => serde_json::from_value(json)
            .map_err(|_| vec![at_start(file, "each of `Items` must be a string".into())])?,
        None => read_settings(file, |b| {
            check_name(b, "path", path);
            let items: BTreeMap<_, _> = b.map_or_attribute("items").into_inner();
            Variable { namespace: b.get("namespace"), items, ..Variable::default() }
        })?,
    };
    let is_named = variable.path.is_empty() || variable.path == path;
    if is_named { Ok(variable) } else { Err(vec![at_start(file, other_name(path))]) }
}

fn read_object(
    file: &Arc<SourceFile>,
    kind: ResourceKind,
    name: &str,
    read: impl FnOnce(&mut Reader) -> Value,
) -> ReadResult<ClusterObject> {
    let mut body = match api_json(file, "Name") {
        Some(json) if json["Name"] != name => return Err(vec![at_start(file, other_name(name))]),
        Some(json) => json,
        None => read_settings(file, read)?,
    };
    body["Name"] = name.into();
    Ok(ClusterObject::new(ResourceKey::cluster_wide(kind, name), body))
}

/// The file's JSON if it is in the form of Nomad's API, which has this key with a capital.
fn api_json(file: &SourceFile, key: &str) -> Option<Value> {
    serde_json::from_str::<Value>(&file.text).ok().filter(|it| it.get(key).is_some())
}

fn at_start(file: &Arc<SourceFile>, message: String) -> Diagnostic {
    Diagnostic::error(message).at(file, Span::default())
}

fn other_name(name: &str) -> String {
    format!("trueup.hcl calls this `{name}`; make the two names the same")
}

pub(super) fn check_name(b: &mut Reader, setting: &'static str, name: &str) {
    if b.get::<Option<String>>(setting).is_some_and(|it| it != name) {
        b.report(b.error_at(setting, other_name(name)));
    }
}

fn list(b: &mut Reader, name: &'static str) -> Option<Vec<String>> {
    b.get(name)
}
