//! A client of an agent's port, with whatever credentials a test chooses.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::Value;

use crate::machines::Machine;
use crate::support::PATIENCE;

/// A certificate and its key, as PEM.
pub struct Identity(pub String, pub String);

impl Machine {
    pub fn membership(&self) -> Value {
        serde_json::from_slice(&fs::read(self.data_dir.join("member.json")).unwrap()).unwrap()
    }

    pub fn identity(&self) -> Identity {
        let certificate = self.membership()["certificate"]["pem"].as_str().unwrap().to_owned();
        Identity(certificate, fs::read_to_string(self.data_dir.join("member.key")).unwrap())
    }

    #[track_caller]
    pub fn token(&self, role: &str) -> String {
        self.ok(&["token", "create", "--role", role, "--name", role]).stdout.trim().to_owned()
    }
}

pub struct Https {
    config: Arc<ClientConfig>,
    token: String,
}

impl Https {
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

    /// The status and the body; `None` if TLS refuses the connection.
    pub fn ask(
        &self,
        machine: &Machine,
        method: &str,
        path: &str,
        body: &str,
    ) -> Option<(u16, String)> {
        let socket = TcpStream::connect(&machine.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        let tls = ClientConnection::new(self.config.clone(), "member.trueup".try_into().unwrap());
        let mut stream = StreamOwned::new(tls.unwrap(), socket);
        let (token, length) = (&self.token, body.len());
        let head = format!(
            "X-Nomad-Token: {token}\r\nContent-Type: application/json\r\nContent-Length: {length}"
        );
        let request =
            format!("{method} {path} HTTP/1.0\r\nHost: localhost\r\n{head}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).ok()?;
        let mut reply = String::new();
        let _ = stream.read_to_string(&mut reply);
        Some((reply.split(' ').nth(1)?.parse().ok()?, reply.split_once("\r\n\r\n")?.1.to_owned()))
    }

    pub fn status(&self, machine: &Machine, method: &str, path: &str) -> Option<u16> {
        self.ask(machine, method, path, "").map(|(status, _)| status)
    }
}
