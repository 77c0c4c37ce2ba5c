//! Calls to Vault with a token, in the namespace of one task.

use std::sync::Arc;

use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use crate::agent::node::context::Context;
use crate::agent::node::external::ExternalClient;
use crate::agent::node::settings::VaultSettings;
use crate::api::QueryError;

#[derive(Clone)]
pub struct VaultClient {
    pub context: Arc<Context>,
    /// `None` stands for the namespace in the agent's settings.
    pub namespace: Option<String>,
}

impl VaultClient {
    pub fn connection(&self) -> Result<(&ExternalClient, &VaultSettings), QueryError> {
        let both =
            self.context.external.vault.as_ref().zip(self.context.settings.external.vault.as_ref());
        both.ok_or_else(|| {
            QueryError::Refused("the agent's settings give no address for Vault".into())
        })
    }

    pub async fn call(
        &self,
        token: &str,
        method: Method,
        route: &str,
        complete: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Value, QueryError> {
        let (vault, settings) = self.connection()?;
        let namespace = self.namespace.as_deref().or(settings.namespace.as_deref());
        // A Vault Proxy may demand the first.
        let headers = [
            ("X-Vault-Request", "true"),
            ("X-Vault-Token", token),
            ("X-Vault-Namespace", namespace.unwrap_or("")),
        ];
        let headers = headers.into_iter().filter(|(_, value)| !value.is_empty());
        let request = headers.fold(vault.request(method, route)?, |request, (name, value)| {
            request.header(name, value)
        });
        Ok(vault.send(complete(request)).await?.body)
    }

    pub async fn post(&self, token: &str, route: &str, body: Value) -> Result<Value, QueryError> {
        self.call(token, Method::POST, route, |request| request.json(&body)).await
    }
}
