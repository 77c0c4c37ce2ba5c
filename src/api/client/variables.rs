//! The routes for variables. Every write is a compare-and-set.

use reqwest::Method;

use super::errors::{ClientResult, optional};
use super::transport::Client;
use crate::api::Listing;
use crate::model::Variable;

impl Client {
    /// Lists the variables under `prefix` in every namespace. Nomad leaves out the items even when
    /// they are asked for.
    pub async fn variables(&self, prefix: &str, items: bool) -> ClientResult<Vec<Variable>> {
        self.list(self.variables_request(prefix, items)).await
    }

    pub async fn variables_changed_after(
        &self,
        index: u64,
        prefix: &str,
        items: bool,
    ) -> ClientResult<Listing<Variable>> {
        self.list_changes(self.variables_request(prefix, items), index).await
    }

    fn variables_request(&self, prefix: &str, items: bool) -> reqwest::RequestBuilder {
        self.request(Method::GET, "vars", "*")
            .query(&[("prefix", prefix)])
            .query(&[("items", items)])
    }

    fn variable_request(&self, method: Method, variable: &Variable) -> reqwest::RequestBuilder {
        self.request(method, &format!("var/{}", variable.path), &variable.namespace)
    }

    /// Reads the variable that has the namespace and path of `named`.
    pub async fn variable(&self, named: &Variable) -> ClientResult<Option<Variable>> {
        optional(self.call(self.variable_request(Method::GET, named)).await)
    }

    /// Nomad leaves out of a listing what the token may not see.
    pub async fn may_hide(&self, named: &Variable) -> ClientResult<bool> {
        if !self.is_nomad() {
            return Ok(false);
        }
        match self.variable(named).await {
            Err(super::ClientError::Denied { .. }) => Ok(true),
            read => read.map(|_| false),
        }
    }

    /// Writes the variable, provided that it is still at `variable.modify_index`. Returns the new
    /// index.
    pub async fn put_variable(&self, variable: &Variable) -> ClientResult<u64> {
        let request =
            self.variable_request(Method::PUT, variable).query(&[("cas", variable.modify_index)]);
        Ok(self.call::<Variable>(request.json(variable)).await?.modify_index)
    }

    /// Deletes the variable, provided that it is still at `variable.modify_index`.
    pub async fn delete_variable(&self, variable: &Variable) -> ClientResult<()> {
        self.call_ignoring_reply(
            self.variable_request(Method::DELETE, variable)
                .query(&[("cas", variable.modify_index)]),
        )
        .await
    }
}
