//! A small web server for artifacts and checks, and a TLS acceptor.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use trueup::testing::PortRange;

#[derive(Default)]
struct Site {
    /// For each path, what to send, and whether to keep the connection open afterwards.
    replies: BTreeMap<String, (Vec<u8>, bool)>,
    requests: Vec<String>,
}

pub struct WebServer {
    pub port: u16,
    site: Arc<Mutex<Site>>,
    is_stopped: Arc<AtomicBool>,
    _ports: PortRange,
}

impl WebServer {
    pub fn start() -> Self {
        // Some tests stop the server and expect its port to be closed, so nobody else may take it.
        let ports = PortRange::reserve();
        let listener = TcpListener::bind(("127.0.0.1", ports.first())).unwrap();
        let web = Self {
            port: ports.first(),
            site: Arc::default(),
            is_stopped: Arc::default(),
            _ports: ports,
        };
        let (site, is_stopped) = (web.site.clone(), web.is_stopped.clone());
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for mut stream in
                listener.incoming().flatten().take_while(|_| !is_stopped.load(Ordering::Relaxed))
            {
                let head = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|it| !it.is_empty());
                let request = Vec::from_iter(head).join("\n");
                let path = request.split([' ', '?']).nth(1).unwrap_or("");
                let absent = (b"HTTP/1.0 404 Not Found\r\n\r\n".to_vec(), false);
                let (reply, stalls) = site.lock().replies.get(path).cloned().unwrap_or(absent);
                site.lock().requests.push(request);
                let _ = stream.write_all(&reply);
                stalled.extend(stalls.then_some(stream));
            }
        });
        web
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// Sets the reply for a path, and returns its URL. `head` is the status and any headers.
    pub fn reply(&self, path: &str, head: &str, body: &[u8], stalls: bool) -> String {
        let reply = [format!("HTTP/1.0 {head}\r\n\r\n").as_bytes(), body].concat();
        self.site.lock().replies.insert(path.into(), (reply, stalls));
        self.url(path)
    }

    pub fn serve(&self, path: &str, body: impl AsRef<[u8]>) -> String {
        self.reply(path, "200 OK", body.as_ref(), false)
    }

    /// The heads of the requests for this path.
    pub fn requests(&self, path: &str) -> Vec<String> {
        self.site
            .lock()
            .requests
            .iter()
            .filter(|it| it.split([' ', '?']).nth(1) == Some(path))
            .cloned()
            .collect()
    }
}

impl Drop for WebServer {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// The server's side of TLS, with a certificate that nobody trusts.
pub fn self_signed() -> tokio_rustls::TlsAcceptor {
    let own = rcgen::generate_simple_self_signed(["api.test".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    tls_server(own.cert.der().clone(), key.into()).into()
}

pub fn tls_server(
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
) -> Arc<ServerConfig> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let settings = builder.unwrap().with_no_client_auth().with_single_cert(vec![certificate], key);
    Arc::new(settings.unwrap())
}

/// Serves TLS for `name` in front of a port, and returns its own port and its certificate. With `client`, it
/// serves only whoever has that certificate.
pub fn tls_in_front_of(
    port: u16,
    name: &str,
    client: Option<&CertificateDer<'static>>,
) -> (u16, String) {
    // It is its own authority, like one that `openssl req -x509` makes.
    let mut wanted = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
    wanted.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let signing_key = rcgen::KeyPair::generate().unwrap();
    let own = rcgen::CertifiedKey { cert: wanted.self_signed(&signing_key).unwrap(), signing_key };
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap();
    let builder = match client {
        Some(client) => {
            let mut roots = rustls::RootCertStore::empty();
            roots.add(client.clone()).unwrap();
            let verifier =
                rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
            builder.with_client_cert_verifier(verifier.build().unwrap())
        }
        None => builder.with_no_client_auth(),
    };
    let settings = builder.with_single_cert(vec![own.cert.der().clone()], key.into()).unwrap();
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(settings));
    // The shared runtime's threads would connect from outside the test's network namespace.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let own_port = listener.local_addr().unwrap().port();
    let serve = async move {
        while let Ok((stream, _)) = listener.accept().await {
            let accepted = tls.accept(stream);
            tokio::spawn(async move {
                let mut behind = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
                tokio::io::copy_bidirectional(&mut accepted.await?, &mut behind).await
            });
        }
    };
    std::thread::spawn(move || runtime.block_on(serve));
    (own_port, own.cert.pem())
}

pub fn port_of(url: &str) -> u16 {
    url::Url::parse(url).unwrap().port().unwrap()
}
