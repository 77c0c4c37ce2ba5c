//! Watches one secret in Vault, by reading it again from time to time or by renewing its lease.

use std::sync::Arc;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::lease::{Lease, after_two_thirds_of};
use super::task_inputs::TaskInputs;
use super::vault_client::VaultClient;
use crate::agent::node::retry;
use crate::api::QueryError;
use crate::model::{Nanos, Query, QueryKind};

pub struct SecretWatcher {
    pub inputs: Arc<TaskInputs>,
    pub client: VaultClient,
    pub query: Query,
}

impl SecretWatcher {
    /// Passes each answer to `on_answer`, and starts over whenever the task gets a new token.
    pub async fn run(
        self,
        mut tokens: watch::Receiver<String>,
        on_answer: impl Fn(Result<Value, QueryError>),
    ) {
        loop {
            let token = tokens.borrow_and_update().clone();
            tokio::select! {
                biased;
                Ok(()) = tokens.changed() => {}
                () = self.follow(&token, &on_answer) => return,
            }
        }
    }

    async fn follow(&self, token: &str, on_answer: &impl Fn(Result<Value, QueryError>)) {
        let mut backoff = retry::backoff();
        loop {
            let held =
                self.inputs.stored.get().leases.iter().find(|it| it.query == self.query).cloned();
            if let Some(lease) = held {
                on_answer(Ok(lease.answer.clone()));
                self.renew_lease(token, lease).await;
                self.store_lease(None).await;
            }
            let answer = self.fetch(token).await;
            if let Some(lease) = answer
                .as_ref()
                .ok()
                .and_then(|it| Lease::from_answer(&self.query, it, self.inputs.stored.clock.now()))
            {
                self.store_lease(Some(lease)).await;
                continue;
            }
            let pause =
                answer.as_ref().ok().filter(|it| !it.is_null()).map(|it| self.refresh_interval(it));
            on_answer(answer);
            match pause {
                Some(pause) => tokio::time::sleep(pause.to_std()).await,
                None => backoff.wait().await,
            }
        }
    }

    /// A secret may ask to be read sooner, as a static role does before its rotation.
    fn refresh_interval(&self, answer: &Value) -> Nanos {
        let configured = self
            .inputs
            .context
            .settings
            .external
            .vault
            .as_ref()
            .map_or(Nanos::ZERO, |it| it.refresh_interval);
        let ttl = &answer["data"]["ttl"];
        let requested = ttl.as_i64().map(|it| Nanos::from_secs(it.clamp(0, u32::MAX.into()) + 1));
        let requested = requested.or_else(|| ttl.as_str()?.parse().ok());
        requested.map_or(configured, |requested| requested.max(Nanos::from_secs(1)).min(configured))
    }

    async fn store_lease(&self, lease: Option<Lease>) {
        let store = self.inputs.stored.update(|record| {
            record.leases.retain(|it| it.query != self.query);
            record.leases.extend(lease);
        });
        store.await;
    }

    /// Renews the lease for as long as possible, and returns when it is time to fetch a new secret.
    async fn renew_lease(&self, token: &str, mut lease: Lease) {
        let (mut backoff, clock) = (retry::backoff(), self.inputs.stored.clock);
        loop {
            let Some(due) = lease.due else { return std::future::pending().await };
            clock.sleep_until(due).await;
            if !lease.is_renewable {
                return;
            }
            let full = lease.answer["lease_duration"].as_i64().unwrap_or(0);
            let request = json!({"lease_id": lease.answer["lease_id"], "increment": full});
            match self.client.post(token, "sys/leases/renew", request).await {
                Ok(renewed) => {
                    let granted = renewed["lease_duration"].as_i64().unwrap_or(0);
                    // If Vault grants less than was asked for, the lease is near its maximum
                    // lifetime.
                    (lease.due, lease.is_renewable) =
                        (Some(after_two_thirds_of(granted, clock.monotonic())), granted >= full);
                    self.store_lease(Some(lease.clone())).await;
                }
                Err(QueryError::Unavailable(_)) => backoff.wait().await,
                Err(QueryError::Refused(_)) => return,
            }
        }
    }

    async fn fetch(&self, token: &str) -> Result<Value, QueryError> {
        let Query { subject, name, options } = &self.query;
        let (path, parameters) = name.split_once('?').unwrap_or((name, ""));
        let mut parameters: Vec<_> = url::form_urlencoded::parse(parameters.as_bytes()).collect();
        let is_list = *subject == QueryKind::Secrets;
        parameters.extend(is_list.then_some(("list".into(), "true".into())));
        let versioned =
            self.kv2_path(token, path, if is_list { "metadata" } else { "data" }).await?;
        let route = versioned.as_deref().unwrap_or(path);
        let mut answer = match (options.is_empty(), &versioned) {
            (true, _) => {
                self.client.call(token, Method::GET, route, |it| it.query(&parameters)).await?
            }
            (false, Some(_)) => self.client.post(token, route, json!({"data": options})).await?,
            (false, None) => self.client.post(token, route, json!(options)).await?,
        };
        if answer.is_null() && !options.is_empty() {
            answer = json!({"data": {}});
        }
        // The request id differs each time, and would make every read look like a change.
        answer.as_object_mut().map(|it| it.remove("request_id"));
        Ok(answer)
    }

    /// If the path leads into a KV version 2 store, returns it in the form that such a store
    /// expects.
    async fn kv2_path(
        &self,
        token: &str,
        path: &str,
        part: &str,
    ) -> Result<Option<String>, QueryError> {
        let mount = match self
            .client
            .call(token, Method::GET, &format!("sys/internal/ui/mounts/{path}"), |it| it)
            .await
        {
            Err(QueryError::Refused(_)) => return Ok(None),
            mount => mount?,
        };
        let root =
            mount["data"]["path"].as_str().filter(|_| mount["data"]["options"]["version"] == "2");
        Ok(root.and_then(|root| {
            let rest = format!("{path}/").strip_prefix(root)?.to_owned();
            let is_spelled_out =
                ["data/", "metadata/", "subkeys/"].iter().any(|it| rest.starts_with(it));
            Some(if is_spelled_out {
                path.into()
            } else {
                format!("{root}{part}/{rest}").trim_end_matches('/').into()
            })
        }))
    }
}
