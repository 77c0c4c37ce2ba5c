//! A client of an agent's port, with whatever credentials a test chooses.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::Value;
use trueup::testing::{Cluster, Sandbox};
use trueup::testing::{Machine, WAIT_TIMEOUT};

/// A certificate and its key, as PEM.
pub struct Identity(pub String, pub String);

/// Reads or makes the credentials of a cluster's machine.
pub trait MachineCredentials {
    fn membership(&self) -> Value;

    fn identity(&self) -> Identity;

    fn token(&self, role: &str) -> String;
}

impl MachineCredentials for Machine {
    fn membership(&self) -> Value {
        serde_json::from_slice(&fs::read(self.data_dir.join("member.json")).unwrap()).unwrap()
    }

    fn identity(&self) -> Identity {
        let certificate = self.membership()["certificate"]["pem"].as_str().unwrap().to_owned();
        Identity(certificate, fs::read_to_string(self.data_dir.join("member.key")).unwrap())
    }

    #[track_caller]
    fn token(&self, role: &str) -> String {
        self.ok(&["token", "create", "--role", role, "--name", role]).stdout.trim().to_owned()
    }
}

pub struct HttpsClient {
    config: Arc<ClientConfig>,
    token: String,
}

impl HttpsClient {
    pub fn new(authority: &str, identity: Option<&Identity>, token: &str) -> Self {
        let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate(authority)).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.unwrap().with_root_certificates(roots);
        let config = match identity {
            Some(Identity(pem, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
                builder.with_client_auth_cert(vec![certificate(pem)], key).unwrap()
            }
            None => builder.with_no_client_auth(),
        };
        Self { config: Arc::new(config), token: token.to_owned() }
    }

    /// Returns the status and the body, or `None` if the machine refused the certificate with a TLS
    /// alert. Any other lack of a reply fails the test, so that it cannot pass for a refusal.
    #[track_caller]
    pub fn request(
        &self,
        machine: &Machine,
        method: &str,
        path: &str,
        body: &str,
    ) -> Option<(u16, String)> {
        let socket = TcpStream::connect(&machine.address).unwrap();
        socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        socket.set_nodelay(true).unwrap();
        let tls = ClientConnection::new(self.config.clone(), "member.trueup".try_into().unwrap());
        let mut stream = StreamOwned::new(tls.unwrap(), socket);
        let (token, length) = (&self.token, body.len());
        let head = format!(
            "X-Nomad-Token: {token}\r\nContent-Type: application/json\r\nContent-Length: {length}"
        );
        let request =
            format!("{method} {path} HTTP/1.0\r\nHost: localhost\r\n{head}\r\n\r\n{body}");
        let mut reply = Vec::new();
        let result =
            stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_end(&mut reply));
        if let Some((head, body)) = String::from_utf8_lossy(&reply).split_once("\r\n\r\n") {
            return Some((head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned()));
        }
        // If the write failed because the connection was closed, the alert has not been read yet.
        stream.sock.set_nonblocking(true).unwrap();
        let _ = stream.conn.read_tls(&mut stream.sock);
        let is_refused =
            matches!(stream.conn.process_new_packets(), Err(rustls::Error::AlertReceived(_)));
        assert!(is_refused, "no reply to {method} {path}: {result:?}");
        None
    }

    /// Opens a connection, and sends no request on it.
    pub fn idle_connection(&self, machine: &Machine) -> TcpStream {
        let mut socket = TcpStream::connect(&machine.address).unwrap();
        socket.set_nodelay(true).unwrap();
        let tls = ClientConnection::new(self.config.clone(), "member.trueup".try_into().unwrap());
        let mut tls = tls.unwrap();
        while tls.is_handshaking() || tls.wants_write() {
            tls.complete_io(&mut socket).unwrap();
        }
        socket
    }

    #[track_caller]
    pub fn status(&self, machine: &Machine, method: &str, path: &str) -> Option<u16> {
        self.request(machine, method, path, "").map(|(status, _)| status)
    }
}

/// Makes a client outside the cluster, as a CI runner is.
pub fn outsider(cluster: &Cluster, server: usize, token: &str) -> Sandbox {
    let mut client = Sandbox::new();
    fs::write(client.path("ca.pem"), cluster[server].ok(&["cluster", "ca"]).stdout).unwrap();
    client.env = vec![
        ("TRUEUP_ADDR".into(), format!("https://{}", cluster[server].address)),
        ("TRUEUP_CACERT".into(), client.path("ca.pem").to_str().unwrap().into()),
        ("TRUEUP_TOKEN".into(), token.into()),
    ];
    client
}
