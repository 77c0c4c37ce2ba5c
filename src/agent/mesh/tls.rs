//! TLS 1.3 that trusts the cluster's authority and nothing else.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt;
use rustls::client::{Resumption, WantsClientCert};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig};
use tokio::net::TcpStream;

use super::certificates::{self, Key};
use super::membership::Membership;

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEPALIVE_PROBES: u32 = 3;

pub struct Configs {
    pub client: Arc<ClientConfig>,
    pub server: Arc<ServerConfig>,
}

impl Configs {
    pub fn new(key: &Key, membership: &Membership) -> io::Result<Self> {
        let roots = roots(&membership.authority)?;
        let own = CertificateDer::from_pem_slice(membership.certificate.pem.as_bytes());
        let chain = vec![own.map_err(io::Error::other)?];
        // Clients of the API have a token instead of a certificate.
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider())
            .allow_unauthenticated()
            .build()
            .map_err(io::Error::other)?;
        let build = || {
            let mut server = ServerConfig::builder_with_provider(provider())
                .with_protocol_versions(&[&TLS13])?
                .with_client_cert_verifier(clients)
                .with_single_cert(chain.clone(), key.to_der())?;
            // A resumed session would outlive the certificate that began it.
            server.send_tls13_tickets = 0;
            let mut client = client(roots)?.with_client_auth_cert(chain, key.to_der())?;
            client.resumption = Resumption::disabled();
            Ok::<_, rustls::Error>(Self { client: Arc::new(client), server: Arc::new(server) })
        };
        build().map_err(io::Error::other)
    }
}

/// Builds the client configuration of a machine that has no certificate, or an expired one.
pub fn anonymous(authority: &str) -> io::Result<Arc<ClientConfig>> {
    Ok(Arc::new(client(roots(authority)?).map_err(io::Error::other)?.with_no_client_auth()))
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn roots(authority: &str) -> io::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add(certificates::root(authority)?).map_err(io::Error::other)?;
    Ok(Arc::new(roots))
}

fn client(
    roots: Arc<RootCertStore>,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(provider());
    Ok(builder.with_protocol_versions(&[&TLS13])?.with_root_certificates(roots))
}

/// Sends small messages without delay, and uses keepalives to close a connection to a machine that
/// has vanished.
pub fn configure_socket(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(stream, KEEPALIVE_INTERVAL)?;
    Ok(sockopt::set_tcp_keepcnt(stream, KEEPALIVE_PROBES)?)
}
