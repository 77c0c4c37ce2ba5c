//! Obtains, renews and revokes a task's Vault token, and renews the agent's own.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::identity;
use super::stored::Input;
use super::task_inputs::{TaskInputs, Variables};
use super::vault_client::VaultClient;
use crate::agent::node::context::Context;
use crate::agent::node::lifecycle::{StartFailure, StartFailureKind};
use crate::agent::node::retry;
use crate::agent::node::settings::VaultSettings;
use crate::api::QueryError;
use crate::model::{ChangeMode, Nanos, Vault};

/// The lifetime of the identity that is presented at a login. It is used once, immediately.
const LOGIN_TTL: Nanos = Nanos::from_mins(5);
/// How long a task's start or end waits for a call to Vault that it can do without.
const OPTIONAL_CALL_TIMEOUT: Duration = Duration::from_secs(2);
const REVOCATION_TIMEOUT: Duration = Duration::from_secs(3600);
/// Tokens are renewed at least this often, so that one that was revoked by hand is noticed.
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(300);

pub struct VaultToken {
    inputs: Arc<TaskInputs>,
    spec: Vault,
    pub client: VaultClient,
    pub current: watch::Sender<String>,
}

impl VaultToken {
    /// Returns `None` if the task has no `vault` block. The token is empty if none is stored.
    pub fn from_stored(inputs: &Arc<TaskInputs>) -> Option<Self> {
        let spec = inputs.task.vault.clone()?;
        let namespace = spec.namespace.clone().filter(|it| !it.is_empty());
        let current =
            watch::Sender::new(inputs.stored.get().vault_token.clone().unwrap_or_default());
        Some(Self {
            inputs: inputs.clone(),
            client: VaultClient { context: inputs.context.clone(), namespace },
            spec: *spec,
            current,
        })
    }

    /// Logs in unless the stored token is still valid. A task that restarts while Vault is down
    /// keeps its token.
    pub async fn obtain(inputs: &Arc<TaskInputs>) -> Result<Option<Self>, StartFailure> {
        let Some(token) = Self::from_stored(inputs) else { return Ok(None) };
        if let Err(why) = token.client.connection() {
            return Err(StartFailure {
                message: why.to_string(),
                kind: StartFailureKind::NeedsReschedule,
            });
        }
        let is_invalid = matches!(
            tokio::time::timeout(OPTIONAL_CALL_TIMEOUT, token.renew()).await,
            Ok(Err(QueryError::Refused(_)))
        );
        if is_invalid {
            token
                .store(inputs.retry_until_refused("a Vault token", || token.log_in()).await?)
                .await;
        }
        token.write_file().await?;
        Ok(Some(token))
    }

    pub fn variables(&self) -> Variables {
        let namespace =
            self.client.connection().ok().and_then(|(_, settings)| settings.namespace.clone());
        let namespace =
            self.client.namespace.clone().or(namespace).map(|it| ("VAULT_NAMESPACE".into(), it));
        let all =
            [("VAULT_TOKEN".into(), self.current.borrow().clone())].into_iter().chain(namespace);
        all.filter(|_| self.spec.env != Some(false)).collect()
    }

    /// Stores a new token, and forgets the leases, which ended with the old one.
    async fn store(&self, token: String) {
        let store = self.inputs.stored.update(|record| {
            (record.vault_token, record.leases) = (Some(token.clone()), Vec::new());
            record.vault_token_was_confirmed = false;
            record.unannounced.insert(Input::VaultToken);
            // This cannot wait for the disk, or a lease of the old token could be stored meanwhile.
            self.current.send_replace(token);
        });
        store.await;
    }

    async fn write_file(&self) -> Result<(), StartFailure> {
        let token = self.current.borrow().clone();
        match self.spec.disable_file {
            Some(true) => Ok(()),
            _ => self.inputs.write_token("secrets/vault_token", token).await,
        }
    }

    /// Logs in by `policies` if the task has policies and no `role`, and otherwise by its identity.
    /// Granting policies needs the agent's own token.
    async fn log_in(&self) -> Result<String, QueryError> {
        let (_, settings) = self.client.connection()?;
        let reply = match (
            &settings.connection.token,
            self.spec.policies.is_empty(),
            self.spec.role.is_empty(),
        ) {
            (Some(agent_token), false, true) => {
                self.log_in_by_policies(agent_token, settings).await?
            }
            (None, false, true) => {
                let why = "`policies` needs a `token` and `create_from_role` in the agent's \
                           settings; or give a `role`";
                return Err(QueryError::Refused(why.into()));
            }
            _ => self.log_in_by_identity(settings).await?,
        };
        let token = reply["auth"]["client_token"].as_str().map(String::from);
        token.ok_or_else(|| {
            QueryError::Refused("Vault has no such auth method or token role".into())
        })
    }

    /// Requires a token role, because a job could otherwise ask for every policy that the agent
    /// has.
    async fn log_in_by_policies(
        &self,
        agent_token: &str,
        settings: &VaultSettings,
    ) -> Result<Value, QueryError> {
        let no_role = || {
            QueryError::Refused(
                "`policies` needs `create_from_role` in the agent's settings".into(),
            )
        };
        let (role, run) =
            (settings.create_from_role.as_ref().ok_or_else(no_role)?, &self.inputs.handle.run);
        let request = json!({
            "policies": self.spec.policies,
            "display_name": format!("{}-{}", run.alloc, run.task),
            "meta": {"AllocationID": run.alloc, "Task": run.task},
        });
        self.client.post(agent_token, &format!("auth/token/create/{role}"), request).await
    }

    async fn log_in_by_identity(&self, settings: &VaultSettings) -> Result<Value, QueryError> {
        let name = format!(
            "vault_{}",
            if self.spec.cluster.is_empty() { "default" } else { &self.spec.cluster }
        );
        let declared = self
            .inputs
            .task
            .identities
            .iter()
            .find(|it| it.name == name && !it.audience.is_empty());
        let audience =
            declared.map_or_else(|| vec![settings.audience.clone()], |it| it.audience.to_vec());
        let jwt = identity::sign(&self.inputs, &name, &audience, LOGIN_TTL).await?;
        let route = format!("auth/{}/login", settings.jwt_auth_backend_path.trim_matches('/'));
        self.client.post("", &route, json!({"jwt": jwt, "role": self.spec.role})).await
    }

    /// Renews the token, and returns how long it has left. This is refused only if the token is
    /// invalid. A valid token that cannot be renewed is used until it expires.
    async fn renew(&self) -> Result<Duration, QueryError> {
        let token = self.current.borrow().clone();
        if token.is_empty() {
            return Err(QueryError::Refused("there is no token".into()));
        }
        let seconds = match self.client.post(&token, "auth/token/renew-self", json!({})).await {
            Err(QueryError::Refused(why)) if why.contains("invalid token") => {
                return Err(QueryError::Refused(why));
            }
            Err(QueryError::Refused(_)) => {
                match self.client.call(&token, Method::GET, "auth/token/lookup-self", |it| it).await
                {
                    Ok(found) => found["data"]["ttl"]
                        .as_u64()
                        .filter(|_| !found["data"]["expire_time"].is_null()),
                    // OpenBao and older Vaults say only "permission denied", as they do to a token without the
                    // default policy. That one has never been answered.
                    Err(why) if self.inputs.stored.get().vault_token_was_confirmed => {
                        return Err(why);
                    }
                    Err(_) => return Ok(Duration::MAX),
                }
            }
            renewed => renewed?["auth"]["lease_duration"].as_u64(),
        };
        self.inputs.stored.update(|record| record.vault_token_was_confirmed = true).await;
        Ok(seconds.map_or(Duration::MAX, Duration::from_secs))
    }

    pub async fn keep_valid(self) {
        let (mut backoff, mut is_reported) = (retry::backoff(), false);
        if self.inputs.stored.get().unannounced.contains(&Input::VaultToken) {
            self.announce().await;
        }
        while self.spec.allow_token_expiration != Some(true) {
            let outcome = match self.renew().await {
                Err(QueryError::Refused(_)) => self.replace_token().await.and(Ok(Duration::ZERO)),
                outcome => outcome,
            };
            match outcome {
                Ok(left) => {
                    backoff.reset();
                    is_reported = false;
                    tokio::time::sleep(
                        (left / 2).clamp(Duration::from_millis(500), MAX_RENEWAL_INTERVAL),
                    )
                    .await;
                }
                Err(why) => {
                    if !std::mem::replace(&mut is_reported, true) {
                        self.inputs.record_setup_event(format!(
                            "The Vault token cannot be renewed for now: {why}"
                        ));
                    }
                    backoff.wait().await;
                }
            }
        }
        // This never returns, because templates go on reading with the token.
        std::future::pending().await
    }

    async fn replace_token(&self) -> Result<(), QueryError> {
        self.store(self.log_in().await?).await;
        self.announce().await;
        Ok(())
    }

    async fn announce(&self) {
        if let Err(failure) = self.write_file().await {
            self.inputs.record_setup_event(failure.message);
        }
        let Vault { change_mode, change_signal, .. } = &self.spec;
        let (mode, signal) = (
            change_mode.as_ref().unwrap_or(&ChangeMode::Restart),
            change_signal.as_deref().unwrap_or("SIGHUP"),
        );
        let why = "The task has a new Vault token".into();
        self.inputs.announce(&Input::VaultToken, mode, signal, why).await;
    }
}

/// Revokes a token, and with it its leases. If Vault is down, the attempts go on in the background,
/// so that an outage holds up nothing.
pub async fn revoke(context: &Arc<Context>, token: String) {
    let client = VaultClient { context: context.clone(), namespace: None };
    let (done, is_done) = tokio::sync::oneshot::channel::<()>();
    context.spawn(async move {
        let mut backoff = retry::backoff();
        let attempts = async {
            while let Err(QueryError::Unavailable(_)) =
                client.post(&token, "auth/token/revoke-self", json!({})).await
            {
                backoff.wait().await;
            }
        };
        let _ = tokio::time::timeout(REVOCATION_TIMEOUT, attempts).await;
        drop(done);
    });
    let _ = tokio::time::timeout(OPTIONAL_CALL_TIMEOUT, is_done).await;
}

/// Keeps renewing the agent's own token, with which it grants `policies`.
pub async fn renew_agent_token(context: Arc<Context>) {
    let client = VaultClient { context, namespace: None };
    let Some(token) = client.connection().ok().and_then(|(_, it)| it.connection.token.clone())
    else {
        return;
    };
    let mut backoff = retry::backoff();
    loop {
        match client.post(&token, "auth/token/renew-self", json!({})).await {
            Ok(renewed) => {
                let left =
                    Duration::from_secs(renewed["auth"]["lease_duration"].as_u64().unwrap_or(0));
                tokio::time::sleep((left / 2).clamp(Duration::from_secs(1), MAX_RENEWAL_INTERVAL))
                    .await;
            }
            Err(QueryError::Unavailable(_)) => backoff.wait().await,
            Err(why) => return tracing::info!("the agent's Vault token is not renewed: {why}"),
        }
    }
}
