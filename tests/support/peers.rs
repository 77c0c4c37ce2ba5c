//! Real Consul and Vault on loopback, and a small web server for artifacts and checks.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde_json::Value;

use crate::support::{Background, PATIENCE, Sandbox, exchange, until};

/// A program with an HTTP API. It is killed when this is dropped.
pub struct Peer {
    pub process: Background,
    port: u16,
    token_header: &'static str,
}

impl Peer {
    /// With its state in memory, on the first of the sandbox's ports that it takes.
    pub fn consul(sandbox: &Sandbox) -> Self {
        let port = sandbox.first_port + 5;
        let settings = format!(
            "node_name = \"consul-node\"\ndisable_update_check = true\nlog_level = \"warn\"\nconnect {{ enabled = false }}\n\
             ports {{ http = {port}, server = {}, serf_lan = {}, serf_wan = -1, dns = -1, grpc = -1 }}",
            port + 1,
            port + 2
        );
        let args =
            ["agent", "-dev", "-bind", "127.0.0.1", "-client", "127.0.0.1", "-hcl", &settings];
        let process =
            Background::start(sandbox.program("consul").env("CHECKPOINT_DISABLE", "1").args(args));
        let consul = Self { process, port, token_header: "X-Consul-Token:" };
        until("Consul lists itself", || {
            consul.send("GET", "health/service/consul", "").filter(|(_, it)| it.contains("passing"))
        });
        consul
    }

    /// With the root token `root`, and KV version 2 at `secret/`.
    pub fn vault(sandbox: &Sandbox, flags: &[&str]) -> Self {
        let port = sandbox.first_port + 5;
        let listen = format!("-dev-listen-address=127.0.0.1:{port}");
        let args = [
            "server",
            "-dev",
            "-dev-root-token-id=root",
            "-dev-no-store-token",
            "-log-level=warn",
            &listen,
        ];
        let process = Background::start(
            sandbox.program("vault").env("CHECKPOINT_DISABLE", "1").args(args).args(flags),
        );
        let vault = Self { process, port, token_header: "X-Vault-Token: root" };
        until("Vault is ready", || vault.process.output().contains("Root Token").then_some(()));
        vault
    }

    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn send(&self, method: &str, route: &str, body: &str) -> Option<(u16, String)> {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        exchange(
            stream,
            method,
            &format!("/v1/{route} HTTP/1.0\r\n{}\r\nX-Rest:", self.token_header),
            body,
        )
    }

    #[track_caller]
    pub fn call(&self, method: &str, route: &str, body: impl ToString) -> Value {
        let (status, text) = self.send(method, route, &body.to_string()).unwrap();
        assert!(status < 300, "{method} {route}: {status} {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    #[track_caller]
    pub fn get(&self, route: &str) -> Value {
        self.call("GET", route, "")
    }
}

#[derive(Default)]
struct Site {
    /// By path: what to send, and whether to keep the connection open afterwards.
    replies: BTreeMap<String, (Vec<u8>, bool)>,
    requests: Vec<String>,
}

pub struct Web {
    pub port: u16,
    site: Arc<Mutex<Site>>,
    is_over: Arc<AtomicBool>,
}

impl Web {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let web = Self {
            port: listener.local_addr().unwrap().port(),
            site: Arc::default(),
            is_over: Arc::default(),
        };
        let (site, is_over) = (web.site.clone(), web.is_over.clone());
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for mut stream in
                listener.incoming().flatten().take_while(|_| !is_over.load(Ordering::Relaxed))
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

    /// `head` is the status, and any headers.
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

impl Drop for Web {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// The server's side of TLS, with a certificate that nobody trusts.
pub fn self_signed() -> tokio_rustls::TlsAcceptor {
    let own = rcgen::generate_simple_self_signed(["api.test".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let settings = builder
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], key.into());
    Arc::new(settings.unwrap()).into()
}
