//! Builds the registration that Consul gets for one service.
//!
//! Consul runs network checks itself, so they go on while the agent is stopped. Script checks run
//! on the node, and Consul sees them as TTL checks.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::address::AddressResolver;
use super::consul_registry::{ConsulEntry, DIGEST_KEY};
use super::health::health;
use crate::agent::node::lifecycle::Check;
use crate::model::{Nanos, Service, ServiceInstance};

/// How long a script check's result outlives its interval.
const TTL_MARGIN: Nanos = Nanos::from_secs(30);

/// Returns `None` while the address of a check is unknown.
pub fn build(
    instance: ServiceInstance,
    resolver: &AddressResolver,
    service: &Service,
    checks: &[Check],
) -> Option<ConsulEntry> {
    let (mut definitions, mut script_results) = (Vec::new(), BTreeMap::new());
    for (nth, check) in checks.iter().enumerate() {
        let id = format!("{}-check-{nth}", instance.id);
        definitions.push(check_definition(&id, check, resolver)?);
        if check.spec.check_type.eq_ignore_ascii_case("script")
            && let Some((_, result)) = &check.latest
        {
            script_results.insert(id, (health(check), result.output.clone()));
        }
    }
    let tagged = service.tagged_addresses.iter().map(|(name, address)| {
        (
            name.clone(),
            json!({"Address": resolver.environment.interpolate(address), "Port": instance.port}),
        )
    });
    let mut registration = json!({
        "ID": instance.id,
        "Name": instance.name,
        "Tags": instance.tags,
        "Meta": instance.meta,
        "Address": instance.address,
        "Port": instance.port,
        "EnableTagOverride": service.enable_tag_override,
        "TaggedAddresses": tagged.collect::<Value>(),
        "Weights": service.weights,
        "Checks": definitions,
    });
    let digest = hex::encode(&Sha256::digest(registration.to_string())[..8]);
    registration["Meta"][DIGEST_KEY] = digest.into();
    Some(ConsulEntry { registration, script_results })
}

fn check_definition(id: &str, check: &Check, resolver: &AddressResolver) -> Option<Value> {
    let (spec, interpolate) = (&check.spec, |text: &String| resolver.environment.interpolate(text));
    let kind = spec.check_type.to_lowercase();
    let target = || resolver.check_address(spec, &check.address).ok().map(|it| it.authority());
    let mut fields = match kind.as_str() {
        "script" => json!({"TTL": (spec.interval + spec.timeout + TTL_MARGIN).to_string()}),
        "tcp" => json!({"TCP": target()?}),
        "grpc" => {
            let address = format!("{}/{}", target()?, interpolate(&spec.grpc_service));
            json!({"GRPC": address.trim_end_matches('/'), "GRPCUseTLS": spec.grpc_use_tls})
        }
        _ => {
            let scheme = if spec.protocol == "https" { "https" } else { "http" };
            let headers = spec
                .header
                .iter()
                .map(|(name, all)| (name, Value::from_iter(all.iter().map(interpolate))));
            let path = interpolate(&spec.path);
            json!({
                "HTTP": format!("{scheme}://{}/{}", target()?, path.trim_start_matches('/')),
                "Method": spec.method.to_uppercase(),
                "Header": headers.collect::<Value>(),
                "Body": interpolate(&spec.body),
            })
        }
    };
    if kind != "script" {
        fields["Interval"] = spec.interval.to_string().into();
        fields["Timeout"] = spec.timeout.to_string().into();
    }
    let mut fields = std::mem::take(fields.as_object_mut()?);
    let common = [
        ("CheckID", json!(id)),
        ("Name", json!(interpolate(&spec.name))),
        ("Notes", json!(interpolate(&spec.notes))),
        ("Status", json!(spec.initial_status)),
        ("TLSServerName", json!(interpolate(&spec.tls_server_name))),
        ("TLSSkipVerify", json!(spec.tls_skip_verify)),
        ("SuccessBeforePassing", json!(spec.success_before_passing)),
        ("FailuresBeforeCritical", json!(spec.failures_before_critical)),
        ("FailuresBeforeWarning", json!(spec.failures_before_warning)),
    ];
    fields.extend(common.map(|(name, value)| (name.to_owned(), value)));
    // An older Consul refuses a field that it does not know.
    fields.retain(|_, value| *value != json!("") && *value != json!(0) && *value != json!(false));
    Some(fields.into())
}
