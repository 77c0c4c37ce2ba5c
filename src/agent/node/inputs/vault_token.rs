//! A task's Vault token: getting it, keeping it alive, and revoking it.

use std::sync::Arc;
use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Supply, Variables, identity};
use crate::agent::node::driver::passing;
use crate::agent::node::lifecycle::{Remedy, StartFailure};
use crate::agent::node::peer::Peer;
use crate::agent::node::settings::VaultSettings;
use crate::agent::node::{Backoff, Context};
use crate::api::Unanswered;
use crate::model::{Nanos, Vault};

/// For the identity that a login shows. It is used once, at once.
const LOGIN_TTL: Nanos = Nanos::from_mins(5);
/// How long a task's start or end waits for a Vault that it can do without.
const GLANCE: Duration = Duration::from_secs(2);
const REVOCATION_PATIENCE: Duration = Duration::from_secs(3600);
/// A token that was revoked by hand is noticed this soon.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Vault, in the namespace of one task.
#[derive(Clone)]
pub struct Access {
    context: Arc<Context>,
    namespace: Option<String>,
}

impl Access {
    fn peer(&self) -> Result<(&Peer, &VaultSettings), Unanswered> {
        let both =
            self.context.peers.vault.as_ref().zip(self.context.settings.peers.vault.as_ref());
        both.ok_or_else(|| {
            Unanswered::Refused("the agent's settings give no address for Vault".into())
        })
    }

    pub async fn call(
        &self,
        token: &str,
        method: Method,
        route: &str,
        complete: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Value, Unanswered> {
        let (vault, settings) = self.peer()?;
        let namespace = self.namespace.as_deref().or(settings.namespace.as_deref());
        let headers = [("X-Vault-Token", token), ("X-Vault-Namespace", namespace.unwrap_or(""))];
        let headers = headers.into_iter().filter(|(_, value)| !value.is_empty());
        let request = headers.fold(vault.request(method, route)?, |request, (name, value)| {
            request.header(name, value)
        });
        Ok(vault.send(complete(request)).await?.body)
    }

    pub async fn post(&self, token: &str, route: &str, body: Value) -> Result<Value, Unanswered> {
        self.call(token, Method::POST, route, |request| request.json(&body)).await
    }
}

pub struct VaultToken {
    supply: Arc<Supply>,
    spec: Vault,
    pub access: Access,
    pub current: watch::Sender<String>,
}

impl VaultToken {
    /// With an empty token if none is remembered.
    pub fn remembered(supply: &Arc<Supply>) -> Option<Self> {
        let spec = supply.task.vault.clone()?;
        let namespace = spec.namespace.clone().filter(|it| !it.is_empty());
        let current =
            watch::Sender::new(supply.memory.get().vault_token.clone().unwrap_or_default());
        Some(Self {
            supply: supply.clone(),
            access: Access { context: supply.context.clone(), namespace },
            spec,
            current,
        })
    }

    /// A task that restarts while Vault is away keeps its token.
    pub async fn obtain(supply: &Arc<Supply>) -> Result<Option<Self>, StartFailure> {
        let Some(this) = Self::remembered(supply) else { return Ok(None) };
        if let Err(why) = this.access.peer() {
            return Err(StartFailure { message: why.to_string(), remedy: Remedy::Reschedule });
        }
        let is_void = matches!(
            tokio::time::timeout(GLANCE, this.renew()).await,
            Ok(Err(Unanswered::Refused(_)))
        );
        if is_void {
            this.remember(supply.insist("a Vault token", || this.log_in()).await?);
        }
        this.write_file().map_err(passing)?;
        Ok(Some(this))
    }

    pub fn variables(&self) -> Variables {
        let namespace =
            self.access.peer().ok().and_then(|(_, settings)| settings.namespace.clone());
        let namespace =
            self.access.namespace.clone().or(namespace).map(|it| ("VAULT_NAMESPACE".into(), it));
        let all =
            [("VAULT_TOKEN".into(), self.current.borrow().clone())].into_iter().chain(namespace);
        all.filter(|_| self.spec.env != Some(false)).collect()
    }

    /// The leases of the old token have ended with it.
    fn remember(&self, token: String) {
        self.supply
            .memory
            .change(|given| (given.vault_token, given.leases) = (Some(token.clone()), Vec::new()));
        self.current.send_replace(token);
    }

    fn write_file(&self) -> Result<(), String> {
        match self.spec.disable_file {
            Some(true) => Ok(()),
            _ => self.supply.write_token("secrets/vault_token", &self.current.borrow()),
        }
    }

    /// By `policies` where the agent has a token to grant them with, and otherwise by identity.
    async fn log_in(&self) -> Result<String, Unanswered> {
        let (_, settings) = self.access.peer()?;
        let reply = match (
            &settings.connection.token,
            self.spec.policies.is_empty(),
            self.spec.role.is_empty(),
        ) {
            (Some(own), false, true) => self.by_policies(own, settings).await?,
            (None, false, true) => {
                let why = "`policies` needs a `token` and `create_from_role` in the agent's settings; or give a `role`";
                return Err(Unanswered::Refused(why.into()));
            }
            _ => self.by_identity(settings).await?,
        };
        let token = reply["auth"]["client_token"].as_str().map(String::from);
        token.ok_or_else(|| {
            Unanswered::Refused("Vault has no such auth method or token role".into())
        })
    }

    /// Without a role, a job could ask for every policy that the agent has.
    async fn by_policies(&self, own: &str, settings: &VaultSettings) -> Result<Value, Unanswered> {
        let no_role = || {
            Unanswered::Refused(
                "`policies` needs `create_from_role` in the agent's settings".into(),
            )
        };
        let (role, run) =
            (settings.create_from_role.as_ref().ok_or_else(no_role)?, &self.supply.running.run);
        let request = json!({
            "policies": self.spec.policies,
            "display_name": format!("{}-{}", run.alloc, run.task),
            "meta": {"AllocationID": run.alloc, "Task": run.task},
        });
        self.access.post(own, &format!("auth/token/create/{role}"), request).await
    }

    async fn by_identity(&self, settings: &VaultSettings) -> Result<Value, Unanswered> {
        let name = format!(
            "vault_{}",
            if self.spec.cluster.is_empty() { "default" } else { &self.spec.cluster }
        );
        let own = self
            .supply
            .task
            .identities
            .iter()
            .find(|it| it.name == name && !it.audience.is_empty());
        let audience =
            own.map_or_else(|| vec![settings.audience.clone()], |it| it.audience.to_vec());
        let jwt = identity::sign(&self.supply, &name, &audience, LOGIN_TTL).await?;
        let route = format!("auth/{}/login", settings.jwt_auth_backend_path.trim_matches('/'));
        self.access.post("", &route, json!({"jwt": jwt, "role": self.spec.role})).await
    }

    /// How long the token has left. It is refused only if it is void: one that cannot be renewed
    /// lasts until it expires.
    async fn renew(&self) -> Result<Duration, Unanswered> {
        let token = self.current.borrow().clone();
        if token.is_empty() {
            return Err(Unanswered::Refused("there is no token".into()));
        }
        let seconds = match self.access.post(&token, "auth/token/renew-self", json!({})).await {
            Err(Unanswered::Refused(why)) if why.contains("invalid token") => {
                return Err(Unanswered::Refused(why));
            }
            Err(Unanswered::Refused(_)) => {
                let found = self
                    .access
                    .call(&token, Method::GET, "auth/token/lookup-self", |it| it)
                    .await
                    .ok();
                found
                    .filter(|it| !it["data"]["expire_time"].is_null())
                    .and_then(|it| it["data"]["ttl"].as_u64())
            }
            renewed => renewed?["auth"]["lease_duration"].as_u64(),
        };
        Ok(seconds.map_or(Duration::MAX, Duration::from_secs))
    }

    pub async fn keep_valid(self) {
        let (mut backoff, mut complaint) = (Backoff::new(), None);
        while self.spec.allow_token_expiration != Some(true) {
            let outcome = match self.renew().await {
                Err(Unanswered::Refused(_)) => self.replace().await.and(Ok(Duration::ZERO)),
                outcome => outcome,
            };
            match outcome {
                Ok(left) => {
                    (backoff, complaint) = (Backoff::new(), None);
                    tokio::time::sleep((left / 2).clamp(Duration::from_millis(500), LONGEST_PAUSE))
                        .await;
                }
                Err(why) => {
                    if complaint.replace(()).is_none() {
                        self.supply
                            .note(format!("The Vault token cannot be renewed for now: {why}"));
                    }
                    backoff.pause().await;
                }
            }
        }
        // Templates go on reading with it.
        std::future::pending().await
    }

    async fn replace(&self) -> Result<(), Unanswered> {
        self.remember(self.log_in().await?);
        if let Err(error) = self.write_file() {
            self.supply.note(error);
        }
        let Vault { change_mode, change_signal, .. } = &self.spec;
        let (mode, signal) = (
            change_mode.as_deref().unwrap_or("restart"),
            change_signal.as_deref().unwrap_or("SIGHUP"),
        );
        self.supply.announce(mode, signal, "The task has a new Vault token".into()).await;
        Ok(())
    }
}

/// Vault ends the token's leases with it. An outage holds up nothing.
pub async fn revoke(context: &Arc<Context>, token: String) {
    let access = Access { context: context.clone(), namespace: None };
    let (done, is_done) = tokio::sync::oneshot::channel::<()>();
    context.spawn(async move {
        let mut backoff = Backoff::new();
        let attempts = async {
            while let Err(Unanswered::Unavailable(_)) =
                access.post(&token, "auth/token/revoke-self", json!({})).await
            {
                backoff.pause().await;
            }
        };
        let _ = tokio::time::timeout(REVOCATION_PATIENCE, attempts).await;
        drop(done);
    });
    let _ = tokio::time::timeout(GLANCE, is_done).await;
}

/// The agent's own token, with which it grants `policies`.
pub async fn keep_own_token_valid(context: Arc<Context>) {
    let access = Access { context, namespace: None };
    let Some(token) = access.peer().ok().and_then(|(_, it)| it.connection.token.clone()) else {
        return;
    };
    let mut backoff = Backoff::new();
    loop {
        match access.post(&token, "auth/token/renew-self", json!({})).await {
            Ok(renewed) => {
                let left =
                    Duration::from_secs(renewed["auth"]["lease_duration"].as_u64().unwrap_or(0));
                tokio::time::sleep((left / 2).clamp(Duration::from_secs(1), LONGEST_PAUSE)).await;
            }
            Err(Unanswered::Unavailable(_)) => backoff.pause().await,
            Err(why) => return tracing::info!("the agent's Vault token is not renewed: {why}"),
        }
    }
}
