//! Following one secret in Vault: reading it again from time to time, or renewing its lease.

use std::sync::Arc;

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::Supply;
use super::vault_token::Access;
use crate::agent::node::Backoff;
use crate::api::Unanswered;
use crate::model::{Nanos, Query, Subject, Time};

/// An answer that asking again would not repeat, such as credentials made for this task.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    query: Query,
    answer: Value,
    /// When to renew it, or else to get another. `None`: never.
    due: Option<Time>,
    is_renewable: bool,
}

fn after_two_thirds_of(seconds: i64) -> Time {
    Time::now() + Nanos::from_millis(seconds.clamp(1, u32::MAX.into()) * 667)
}

impl Lease {
    fn of(query: &Query, answer: &Value) -> Option<Self> {
        let is_leased = answer["lease_id"].as_str().is_some_and(|it| !it.is_empty());
        // A certificate and a token have an end, though no lease.
        let expiry = answer["data"]["expiration"]
            .as_i64()
            .filter(|_| answer["data"]["certificate"].is_string());
        let seconds = (answer["lease_duration"].as_i64().filter(|_| is_leased))
            .or(answer["auth"]["lease_duration"].as_i64())
            .or(expiry.map(|it| it.saturating_sub(Time::now().to_timestamp().as_second())));
        let is_special = seconds.is_some() || !query.options.is_empty();
        (is_special && !answer.is_null()).then(|| Self {
            query: query.clone(),
            answer: answer.clone(),
            due: seconds.filter(|it| *it > 0).map(after_two_thirds_of),
            is_renewable: is_leased && answer["renewable"] == true,
        })
    }
}

pub struct SecretWatcher {
    pub supply: Arc<Supply>,
    pub access: Access,
    pub query: Query,
}

impl SecretWatcher {
    /// Starts over with each new token.
    pub async fn run(
        self,
        mut tokens: watch::Receiver<String>,
        tell: impl Fn(Result<Value, Unanswered>),
    ) {
        loop {
            let token = tokens.borrow_and_update().clone();
            tokio::select! {
                biased;
                Ok(()) = tokens.changed() => {}
                () = self.follow(&token, &tell) => return,
            }
        }
    }

    async fn follow(&self, token: &str, tell: &impl Fn(Result<Value, Unanswered>)) {
        let mut backoff = Backoff::new();
        loop {
            let held =
                self.supply.memory.get().leases.iter().find(|it| it.query == self.query).cloned();
            if let Some(lease) = held {
                tell(Ok(lease.answer.clone()));
                self.hold(token, lease).await;
                self.keep(None);
            }
            let answer = self.fetch(token).await;
            if let Some(lease) = answer.as_ref().ok().and_then(|it| Lease::of(&self.query, it)) {
                self.keep(Some(lease));
                continue;
            }
            let pause =
                answer.as_ref().ok().filter(|it| !it.is_null()).map(|it| self.refresh_interval(it));
            tell(answer);
            match pause {
                Some(pause) => tokio::time::sleep(pause.to_std()).await,
                None => backoff.pause().await,
            }
        }
    }

    /// A secret may ask to be read sooner, as a static role does before its rotation.
    fn refresh_interval(&self, answer: &Value) -> Nanos {
        let usual = self
            .supply
            .context
            .settings
            .peers
            .vault
            .as_ref()
            .map_or(Nanos::ZERO, |it| it.refresh_interval);
        let ttl = &answer["data"]["ttl"];
        let own = ttl.as_i64().map(|it| Nanos::from_secs(it.clamp(0, u32::MAX.into()) + 1));
        let own = own.or_else(|| ttl.as_str()?.parse().ok());
        own.map_or(usual, |own| own.max(Nanos::from_secs(1)).min(usual))
    }

    fn keep(&self, lease: Option<Lease>) {
        self.supply.memory.change(|given| {
            given.leases.retain(|it| it.query != self.query);
            given.leases.extend(lease);
        });
    }

    /// Returns when it is time for a new secret.
    async fn hold(&self, token: &str, mut lease: Lease) {
        let mut backoff = Backoff::new();
        loop {
            let Some(due) = lease.due else { return std::future::pending().await };
            tokio::time::sleep((due - Time::now()).to_std()).await;
            if !lease.is_renewable {
                return;
            }
            let full = lease.answer["lease_duration"].as_i64().unwrap_or(0);
            let request = json!({"lease_id": lease.answer["lease_id"], "increment": full});
            match self.access.post(token, "sys/leases/renew", request).await {
                Ok(renewed) => {
                    let granted = renewed["lease_duration"].as_i64().unwrap_or(0);
                    // Less than was asked for means that the lease nears its longest life.
                    (lease.due, lease.is_renewable) =
                        (Some(after_two_thirds_of(granted)), granted >= full);
                    self.keep(Some(lease.clone()));
                }
                Err(Unanswered::Unavailable(_)) => backoff.pause().await,
                Err(Unanswered::Refused(_)) => return,
            }
        }
    }

    async fn fetch(&self, token: &str) -> Result<Value, Unanswered> {
        let Query { subject, name, options } = &self.query;
        let (path, parameters) = name.split_once('?').unwrap_or((name, ""));
        let mut parameters: Vec<_> = url::form_urlencoded::parse(parameters.as_bytes()).collect();
        let is_list = *subject == Subject::Secrets;
        parameters.extend(is_list.then_some(("list".into(), "true".into())));
        let versioned =
            self.in_versioned_store(token, path, if is_list { "metadata" } else { "data" }).await?;
        let route = versioned.as_deref().unwrap_or(path);
        let mut answer = match (options.is_empty(), &versioned) {
            (true, _) => {
                self.access.call(token, Method::GET, route, |it| it.query(&parameters)).await?
            }
            (false, Some(_)) => self.access.post(token, route, json!({"data": options})).await?,
            (false, None) => self.access.post(token, route, json!(options)).await?,
        };
        if answer.is_null() && !options.is_empty() {
            answer = json!({"data": {}});
        }
        // It differs each time, and would make every reading look like a change.
        answer.as_object_mut().map(|it| it.remove("request_id"));
        Ok(answer)
    }

    /// The path as KV version 2 wants it, if that is where it leads.
    async fn in_versioned_store(
        &self,
        token: &str,
        path: &str,
        part: &str,
    ) -> Result<Option<String>, Unanswered> {
        let mount = match self
            .access
            .call(token, Method::GET, &format!("sys/internal/ui/mounts/{path}"), |it| it)
            .await
        {
            Err(Unanswered::Refused(_)) => return Ok(None),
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
