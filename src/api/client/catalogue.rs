//! What the embedded agent does with Consul's services.

use reqwest::Method;

use super::Client;

impl Client {
    /// False for Nomad, and where the agent does not say.
    pub async fn stands_in_for_consul(&self) -> bool {
        self.call(self.own(Method::GET, "stands-in-for-consul")).await.unwrap_or(false)
    }
}
