//! The loop that makes Consul's registrations match the `ConsulRegistry`.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use super::consul_registry::{ConsulEntry, DIGEST_KEY};
use super::ids::node_prefix;
use crate::agent::node::context::Context;
use crate::agent::node::external::ExternalClient;
use crate::agent::node::retry;
use crate::api::QueryError;
use crate::model::AllocId;

/// No event says that Consul has restarted or that somebody has removed a service, so it is polled.
const RESYNC_INTERVAL: Duration = Duration::from_secs(5);

pub async fn keep_consul_in_sync(context: Arc<Context>) {
    let Some(consul) = &context.external.consul else { return };
    // Until the first assignment arrives, no registration is known to be stale.
    let _ = context.assignment.subscribe().wait_for(Option::is_some).await;
    let (mut backoff, mut last_error) = (retry::backoff(), None);
    loop {
        let outcome = sync_once(&context, consul).await.err();
        if let Some(error) = outcome.as_ref().filter(|_| outcome != last_error) {
            tracing::warn!("cannot bring Consul's services up to date: {error}");
        }
        last_error = outcome;
        if last_error.is_some() {
            backoff.wait().await;
        } else {
            backoff.reset();
            let _ = tokio::time::timeout(RESYNC_INTERVAL, context.consul_registry.until_changed())
                .await;
        }
    }
}

async fn call(
    consul: &ExternalClient,
    method: Method,
    route: &str,
    body: Option<&Value>,
) -> Result<Value, QueryError> {
    let mut request = consul.request(method, route)?;
    if let Some(token) = &consul.connection.token {
        request = request.header("X-Consul-Token", token);
    }
    if let Some(body) = body {
        request = request.query(&[("replace-existing-checks", true)]).json(body);
    }
    Ok(consul.send(request).await?.body)
}

/// Deregisters stale services, registers new and changed ones, and passes on the results of script
/// checks. A service that Consul refuses does not hold up the others.
async fn sync_once(context: &Context, consul: &ExternalClient) -> Result<(), QueryError> {
    let is_live = |id: &AllocId| context.tracked(id).is_some_and(|it| !it.has_ended());
    context.consul_registry.forget_ended(is_live);
    let listed = call(consul, Method::GET, "agent/services", None).await?;
    let wanted = context.consul_registry.wanted();
    let prefix = node_prefix(&context.fingerprint.node().id);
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
        let Some(ConsulEntry { registration, script_results }) = entry else { continue };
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
