//! Reaching a cluster over the network: TLS and credentials.

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{AUTHORIZATION, HOST, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, ClientBuilder, Identity, Url};
use url::Host;

use crate::api::root_cause;

/// The address, credentials and TLS settings for a cluster on the network.
#[derive(Default)]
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
    /// Applies the settings to `http`. Also returns the base URL for requests.
    pub(super) fn configure(
        &self,
        mut http: ClientBuilder,
    ) -> Result<(ClientBuilder, String), String> {
        let mut url = Url::parse(&self.address).map_err(|error| error.to_string())?;
        let mut headers = self.credentials()?;
        let is_loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            name => name == Some(Host::Domain("localhost")),
        };
        if is_loopback {
            http = http.no_proxy();
        }
        let host = url.host_str().unwrap_or_default().to_owned();
        if let Some(name) =
            self.server_name.as_ref().filter(|name| url.scheme() == "https" && **name != host)
        {
            let authority = &url[url::Position::BeforeHost..url::Position::AfterPort];
            headers.insert(HOST, authority.parse().map_err(|_| "the address has no host")?);
            // The URL gets the server name, and a resolver maps that back to the real host. An IP
            // address would bypass the resolver, so it is rejected.
            if url.set_host(Some(name)).is_err() || url.domain().is_none() {
                return Err(format!("NOMAD_TLS_SERVER_NAME is {name:?}, which is not a host name"));
            }
            http = http
                .no_proxy()
                .dns_resolver(FixedResolver(host.trim_matches(['[', ']']).to_owned()));
        }
        if let Some(pem) = &self.authorities {
            let authorities = Certificate::from_pem_bundle(pem).ok().filter(|all| !all.is_empty());
            http = http.tls_certs_only(authorities.ok_or("the CA file holds no PEM certificate")?);
        } else if url.scheme() == "http" {
            // Plain HTTP needs no authorities, and this avoids loading the system's.
            http = http.tls_certs_only([]);
        }
        if let Some(pem) = &self.identity {
            let unusable = |error| {
                format!("the client certificate or its key is unusable: {}", root_cause(&error))
            };
            http = http.identity(Identity::from_pem(pem).map_err(unusable)?);
        }
        let http = http.default_headers(headers).tls_danger_accept_invalid_certs(self.skip_verify);
        Ok((http, url.as_str().trim_end_matches('/').to_owned()))
    }

    fn credentials(&self) -> Result<HeaderMap, String> {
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
