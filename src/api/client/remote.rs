//! Reaching a cluster over the network: TLS and credentials.

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{AUTHORIZATION, HOST, HeaderMap, HeaderName, HeaderValue};
use reqwest::{ClientBuilder, Identity, Url};

use crate::host::Route;
use crate::host::tls::{self, Trust};

/// The address, credentials and TLS settings for a cluster on the network.
#[derive(Default, Clone)]
pub struct RemoteConfig {
    pub address: String,
    pub token: Option<String>,
    /// `user:password`, for a proxy in front of the cluster.
    pub basic_auth: Option<String>,
    pub region: Option<String>,
    /// A namespace that the user named. Listings fail if the token cannot see it.
    pub namespace: Option<String>,
    /// The certificate authorities to trust, in PEM.
    pub authorities: Option<Vec<u8>>,
    /// The client's certificate and its key, in PEM.
    pub identity: Option<Vec<u8>>,
    /// The name that the server's certificate must have, if it differs from the host in `address`.
    pub server_name: Option<String>,
    pub skip_verify: bool,
}

impl RemoteConfig {
    /// Returns a client with these settings, its route, and the base URL for requests.
    pub(super) fn configure(&self) -> Result<(ClientBuilder, Route, String), String> {
        let mut url = Url::parse(&self.address).map_err(|error| error.to_string())?;
        let (route, mut headers) = (Route::to(&url)?, self.credentials()?);
        let mut http = route.client()?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let is_https = url.scheme() == "https";
        let mut name = self.server_name.as_deref().filter(|name| is_https && *name != host);
        // The URL gets the server name, which a load balancer may route by, and a resolver maps that back to the
        // real host. A proxy must be told the real host, so there only the verifier has the name.
        if let Some(name) = name.take_if(|_| route.is_direct()) {
            let authority = &url[url::Position::BeforeHost..url::Position::AfterPort];
            headers.insert(HOST, authority.parse().map_err(|_| "the address has no host")?);
            // An IP address would bypass the resolver.
            if url.set_host(Some(name)).is_err() || url.domain().is_none() {
                return Err(format!("NOMAD_TLS_SERVER_NAME is {name:?}, which is not a host name"));
            }
            http = http.dns_resolver(FixedResolver(host.clone()));
        }
        let (authorities, identity) = (self.authorities.as_deref(), self.identity.as_deref());
        if !self.skip_verify && (authorities.is_some() || name.is_some()) {
            http = http.tls_backend_preconfigured(tls::config(
                authorities.map_or(Trust::SystemAnd(&[]), Trust::Only),
                identity,
                name.map(|it| (&*host, it)),
            )?);
        } else if let Some(pem) = identity {
            http = http
                .identity(Identity::from_pem(pem).map_err(|error| tls::unusable_identity(&error))?);
        }
        let http = http.default_headers(headers).tls_danger_accept_invalid_certs(self.skip_verify);
        Ok((http, route, url.as_str().trim_end_matches('/').to_owned()))
    }

    pub(super) fn credentials(&self) -> Result<HeaderMap, String> {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let basic = self.basic_auth.as_ref().map(|pair| {
            let pair = if pair.contains(':') { pair.clone() } else { format!("{pair}:") };
            format!("Basic {}", BASE64_STANDARD.encode(pair))
        });
        let mut headers = HeaderMap::new();
        for (name, text) in
            [(HeaderName::from_static("x-nomad-token"), &self.token), (AUTHORIZATION, &basic)]
        {
            let Some(text) = text else { continue };
            let mut value = HeaderValue::from_str(text.trim())
                .map_err(|_| "the token is not one line of text")?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(headers)
    }
}

/// Resolves every name to this one host.
struct FixedResolver(String);

impl Resolve for FixedResolver {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((host, 0)).await?) as Addrs) })
    }
}
