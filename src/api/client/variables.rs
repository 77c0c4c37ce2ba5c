//! The routes for variables. Every write is a compare-and-set.

use reqwest::Method;

use super::errors::{Answer, optional};
use super::transport::Client;
use crate::model::Variable;

impl Client {
    /// In every namespace. Nomad leaves the items out even when they are asked for.
    pub async fn variables(&self, prefix: &str, items: bool) -> Answer<Vec<Variable>> {
        let request = self.request(Method::GET, "vars", "*").query(&[("prefix", prefix)]);
        self.list(request.query(&[("items", items)])).await
    }

    fn variable_request(&self, method: Method, variable: &Variable) -> reqwest::RequestBuilder {
        self.request(method, &format!("var/{}", variable.path), &variable.namespace)
    }

    /// The variable with this namespace and path.
    pub async fn variable(&self, named: &Variable) -> Answer<Option<Variable>> {
        optional(self.call(self.variable_request(Method::GET, named)).await)
    }

    /// Succeeds only if it is still at `variable.modify_index`. Returns the new index.
    pub async fn put_variable(&self, variable: &Variable) -> Answer<u64> {
        let request =
            self.variable_request(Method::PUT, variable).query(&[("cas", variable.modify_index)]);
        Ok(self.call::<Variable>(request.json(variable)).await?.modify_index)
    }

    /// Succeeds only if it is still at `variable.modify_index`.
    pub async fn delete_variable(&self, variable: &Variable) -> Answer<()> {
        self.perform(
            self.variable_request(Method::DELETE, variable)
                .query(&[("cas", variable.modify_index)]),
        )
        .await
    }
}
