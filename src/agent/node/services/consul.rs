//! Keeping a real Consul's registrations in step with this node's allocations.
//!
//! Consul runs network checks itself, so that they go on while the agent is stopped. Script checks
//! run here, and reach it as TTL checks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::Notify;

use super::Site;
use crate::agent::node::lifecycle::Check;
use crate::agent::node::peer::Peer;
use crate::agent::node::{Backoff, Context};
use crate::api::Unanswered;
use crate::model::{AllocId, Nanos, Service, ServiceHealth, ServiceInstance};

/// Nothing tells us when Consul has restarted, or somebody has removed a service.
const RECHECK: Duration = Duration::from_secs(5);
/// How long a script check's result outlives its interval.
const TTL_MARGIN: Nanos = Nanos::from_secs(30);
/// In a service's meta: a digest of its registration, which Consul does not hand back whole.
const DIGEST_KEY: &str = "trueup-digest";

#[derive(Clone, PartialEq)]
pub struct Entry {
    registration: Value,
    /// By check id.
    script_results: BTreeMap<String, (ServiceHealth, String)>,
}

/// By id. `None`: its address is not known yet, so Consul keeps what it has.
type Entries = BTreeMap<String, Option<Entry>>;

#[derive(Default)]
pub struct Registry {
    wanted: Mutex<BTreeMap<AllocId, Entries>>,
    changed: Notify,
}

impl Registry {
    pub fn set(&self, alloc: &AllocId, entries: Entries) {
        let mut wanted = self.wanted.lock();
        if wanted.get(alloc) != Some(&entries) {
            wanted.insert(alloc.clone(), entries);
            self.changed.notify_one();
        }
    }
}

impl Entry {
    pub fn new(
        it: ServiceInstance,
        site: &Site,
        service: &Service,
        checks: &[Check],
    ) -> Option<Self> {
        let (mut definitions, mut script_results) = (Vec::new(), BTreeMap::new());
        for (nth, check) in checks.iter().enumerate() {
            let id = format!("{}-check-{nth}", it.id);
            definitions.push(definition(&id, check, site)?);
            if check.spec.check_type.eq_ignore_ascii_case("script")
                && let Some((_, result)) = &check.latest
            {
                script_results.insert(id, (super::health(check), result.output.clone()));
            }
        }
        let tagged = service.tagged_addresses.iter().map(|(name, address)| {
            (name.clone(), json!({"Address": site.environment.replace(address), "Port": it.port}))
        });
        let mut registration = json!({
            "ID": it.id,
            "Name": it.name,
            "Tags": it.tags,
            "Meta": it.meta,
            "Address": it.address,
            "Port": it.port,
            "EnableTagOverride": service.enable_tag_override,
            "TaggedAddresses": tagged.collect::<Value>(),
            "Weights": service.weights,
            "Checks": definitions,
        });
        let digest = hex::encode(&Sha256::digest(registration.to_string())[..8]);
        registration["Meta"][DIGEST_KEY] = digest.into();
        Some(Self { registration, script_results })
    }
}

fn definition(id: &str, check: &Check, site: &Site) -> Option<Value> {
    let (spec, replace) = (&check.spec, |text: &String| site.environment.replace(text));
    let kind = spec.check_type.to_lowercase();
    let target = || site.of_check(spec, &check.address).ok().map(|it| it.authority());
    let mut fields = match kind.as_str() {
        "script" => json!({"TTL": (spec.interval + spec.timeout + TTL_MARGIN).to_string()}),
        "tcp" => json!({"TCP": target()?}),
        "grpc" => json!({
            "GRPC": format!("{}/{}", target()?, replace(&spec.grpc_service)).trim_end_matches('/'),
            "GRPCUseTLS": spec.grpc_use_tls,
        }),
        _ => {
            let scheme = if spec.protocol == "https" { "https" } else { "http" };
            let headers = spec
                .header
                .iter()
                .map(|(name, all)| (name, Value::from_iter(all.iter().map(replace))));
            json!({
                "HTTP": format!("{scheme}://{}/{}", target()?, replace(&spec.path).trim_start_matches('/')),
                "Method": spec.method.to_uppercase(),
                "Header": headers.collect::<Value>(),
                "Body": replace(&spec.body),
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
        ("Name", json!(replace(&spec.name))),
        ("Notes", json!(replace(&spec.notes))),
        ("Status", json!(spec.initial_status)),
        ("TLSServerName", json!(replace(&spec.tls_server_name))),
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

pub async fn keep_consul_in_step(context: Arc<Context>) {
    let Some(consul) = &context.peers.consul else { return };
    // Until the server is heard, nothing is known to be stale.
    let _ = context.assignment.subscribe().wait_for(Option::is_some).await;
    let (mut backoff, mut complaint) = (Backoff::new(), None);
    loop {
        let outcome = synchronise(&context, consul).await.err();
        if let Some(error) = outcome.as_ref().filter(|_| outcome != complaint) {
            tracing::warn!("cannot bring Consul's services up to date: {error}");
        }
        complaint = outcome;
        if complaint.is_some() {
            backoff.pause().await;
        } else {
            backoff = Backoff::new();
            let _ = tokio::time::timeout(RECHECK, context.registry.changed.notified()).await;
        }
    }
}

async fn call(
    consul: &Peer,
    method: Method,
    route: &str,
    body: Option<&Value>,
) -> Result<Value, Unanswered> {
    let mut request = consul.request(method, route)?;
    if let Some(token) = &consul.connection.token {
        request = request.header("X-Consul-Token", token);
    }
    if let Some(body) = body {
        request = request.query(&[("replace-existing-checks", true)]).json(body);
    }
    Ok(consul.send(request).await?.body)
}

/// One service that Consul refuses does not hold up the others.
async fn synchronise(context: &Context, consul: &Peer) -> Result<(), Unanswered> {
    let listed = call(consul, Method::GET, "agent/services", None).await?;
    let is_live = |id: &AllocId| context.tracked(id).is_some_and(|it| !it.has_ended());
    context.registry.wanted.lock().retain(|id, entries| !entries.is_empty() || is_live(id));
    let wanted = context.registry.wanted.lock().clone();
    let prefix = super::node_prefix(&context.fingerprint.node().id);
    let mut outcome = Ok(());
    for id in listed.as_object().into_iter().flat_map(|it| it.keys()) {
        let alloc =
            id.strip_prefix(&prefix).and_then(|rest| rest.get(..uuid::fmt::Hyphenated::LENGTH));
        let Some(alloc) = alloc.map(|it| AllocId::from(it.to_owned())) else { continue };
        if !wanted.get(&alloc).map_or_else(|| is_live(&alloc), |entries| entries.contains_key(id)) {
            let route = format!("agent/service/deregister/{id}");
            outcome = outcome.and(call(consul, Method::PUT, &route, None).await.map(drop));
        }
    }
    for (id, entry) in wanted.values().flatten() {
        let Some(Entry { registration, script_results }) = entry else { continue };
        if listed[id]["Meta"][DIGEST_KEY] != registration["Meta"][DIGEST_KEY] {
            let registered =
                call(consul, Method::PUT, "agent/service/register", Some(registration));
            outcome = outcome.and(registered.await.map(drop));
        }
        for (id, (status, output)) in script_results {
            let (route, update) =
                (format!("agent/check/update/{id}"), json!({"Status": status, "Output": output}));
            outcome = outcome.and(call(consul, Method::PUT, &route, Some(&update)).await.map(drop));
        }
    }
    outcome
}
