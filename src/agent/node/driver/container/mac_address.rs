//! Sets a container's MAC address on an old engine. Before API 1.44, an engine ignores the address
//! on a network endpoint and reads it from a field of the container. The client library lacks that
//! field, so this sends the request itself.

use bollard::models::ContainerCreateBody;
use serde_json::json;

use super::engine::Engine;
use crate::agent::node::driver::failure::StartResult;
use crate::agent::node::driver::transient;

const FIRST_WITH_ENDPOINT_ADDRESSES: u32 = 44;

impl Engine {
    /// Creates the container if it has a MAC address and the engine is that old. Returns whether it
    /// did.
    pub(super) async fn create_with_legacy_mac_address(
        &self,
        name: &str,
        body: &ContainerCreateBody,
    ) -> StartResult<bool> {
        let endpoints = body.networking_config.iter().flat_map(|it| &it.endpoints_config).flatten();
        let Some(address) = endpoints.filter_map(|(_, it)| it.mac_address.as_ref()).next() else {
            return Ok(false);
        };
        let failed = |why: String| transient(format!("cannot create the container: {why}"));
        let client = self.client().map_err(|error| failed(self.explain(&error)))?;
        let version = client.version().await.map_err(|error| failed(self.explain(&error)))?;
        let minor = version.api_version.and_then(|it| it.strip_prefix("1.")?.parse::<u32>().ok());
        if minor.is_none_or(|minor| minor >= FIRST_WITH_ENDPOINT_ADDRESSES) {
            return Ok(false);
        }

        let mut body = json!(body);
        body["MacAddress"] = json!(address);
        let http =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(client.timeout());
        let (http, host) = match self.endpoint.strip_prefix("unix://") {
            Some(socket) => (http.unix_socket(socket), "engine"),
            None => (http, self.endpoint.trim_start_matches("tcp://")),
        };
        let create = async {
            let request = http.build()?.post(format!("http://{host}/containers/create"));
            let reply = request.query(&[("name", name)]).json(&body).send().await?;
            reqwest::Result::Ok((reply.status(), reply.json::<serde_json::Value>().await?))
        };
        match create.await.map_err(|error| failed(error.to_string()))? {
            (status, _) if status.is_success() => Ok(true),
            (_, reply) => Err(failed(reply["message"].as_str().unwrap_or_default().to_owned())),
        }
    }
}
