//! Blocking requests with `reqwest`, and the runtime that they and the test servers share.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::Runtime;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn builder() -> reqwest::ClientBuilder {
    // Nothing here uses TLS, and this keeps each client from loading the system's certificates.
    let builder = reqwest::Client::builder().danger_accept_invalid_certs(true);
    builder.no_proxy().pool_max_idle_per_host(0).timeout(Duration::from_secs(120))
}

pub fn client() -> reqwest::Client {
    builder().build().unwrap()
}

/// Sends the request, and returns the body of a successful reply or a description of the failure.
pub fn text(request: reqwest::RequestBuilder) -> Result<String, String> {
    RUNTIME.block_on(async {
        let reply = request.send().await.map_err(|error| format!("{error:?}"))?;
        let (status, body) =
            (reply.status(), reply.text().await.map_err(|error| format!("{error:?}"))?);
        if status.is_success() { Ok(body) } else { Err(format!("{status}: {body}")) }
    })
}

/// Gets a page from a port on loopback.
pub fn fetch(port: u16, path: &str) -> Result<String, String> {
    text(client().get(format!("http://127.0.0.1:{port}{path}")))
}
