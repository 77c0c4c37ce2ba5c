//! A repository behind a real sshd on loopback, which lets its clients do nothing but fetch it.

use std::fs;
use std::net::TcpStream;

use trueup::testing::{Background, Sandbox, is_alive, until};

use crate::support::repository::{GitSandbox, public_key};

struct Server {
    _process: Background,
    url: String,
    /// The server's name in `known_hosts`.
    host: String,
    /// The paths of its ECDSA key, which a client prefers, and of its Ed25519 key.
    keys: [String; 2],
}

impl Server {
    fn start(sandbox: &Sandbox, allowed: &[&str]) -> Self {
        let port = sandbox.ports.first();
        let keys =
            ["ecdsa", "ed25519"].map(|kind| sandbox.ssh_key(&format!("host/{kind}"), kind, ""));
        let (authorized, settings) =
            (sandbox.path("host/authorized"), sandbox.path("host/settings"));
        fs::write(&authorized, allowed.iter().map(|key| public_key(key)).collect::<String>())
            .unwrap();
        let repository = sandbox.repo.display();
        let lines = [
            format!("ListenAddress 127.0.0.1:{port}\nHostKey {}\nHostKey {}", keys[0], keys[1]),
            format!("AuthorizedKeysFile {}\nStrictModes no\nPidFile none", authorized.display()),
            format!("ForceCommand git upload-pack {repository}\nDisableForwarding yes"),
            "AuthenticationMethods publickey\nUsePAM no\nUseDNS no\n".to_owned(),
        ];
        fs::write(&settings, lines.join("\n")).unwrap();
        if rustix::process::geteuid().is_root() {
            fs::create_dir_all("/run/sshd").unwrap();
        }
        let process =
            Background::start(sandbox.program("/usr/sbin/sshd").arg("-Def").arg(settings));
        until("sshd listens", || {
            assert!(is_alive(process.pid()), "sshd has ended");
            TcpStream::connect(("127.0.0.1", port)).ok()
        });
        let user = Background::start(sandbox.program("id").arg("-un")).finish().stdout;
        let url = format!("ssh://{}@127.0.0.1:{port}{repository}", user.trim());
        Self { _process: process, url, host: format!("[127.0.0.1]:{port}"), keys }
    }

    fn line_for(&self, key: &str) -> String {
        format!("{} {}", self.host, public_key(key))
    }
}

#[test]
#[ignore = "needs sshd"]
fn the_servers_key_must_be_a_known_one() {
    let mut sandbox = Sandbox::with_jobs(&["a"]);
    let key = sandbox.ssh_key(".ssh/id_ed25519", "ed25519", "");
    let server = Server::start(&sandbox, &[&key]);
    let (known_hosts, own) = (sandbox.path(".ssh/known_hosts"), server.line_for(&server.keys[1]));
    let validate = |sandbox: &Sandbox| sandbox.run(&["validate", &server.url]);
    validate(&sandbox).exits(7).says("known_hosts does not list the server's key (SHA256:");
    for (text, code) in [
        (server.line_for(&key), 7),
        (own.replace("127.0.0.1", "other.example"), 7),
        (format!("{own}@revoked * {}", public_key(&server.keys[1])), 7),
        (format!("@cert-authority * {}damaged\n{own}", public_key(&key)), 0),
        (server.line_for(&server.keys[0]), 0),
    ] {
        fs::write(&known_hosts, text).unwrap();
        validate(&sandbox).exits(code);
    }
    Background::start(sandbox.program("ssh-keygen").arg("-Hf").arg(&known_hosts)).finish().exits(0);
    validate(&sandbox).exits(0).says("1 job is valid");

    sandbox.set_env("TRUEUP_GIT_KNOWN_HOSTS", sandbox.path("pinned"));
    validate(&sandbox).exits(7).says("TRUEUP_GIT_KNOWN_HOSTS");
    fs::remove_file(known_hosts).unwrap();
    fs::write(sandbox.path("pinned"), own).unwrap();
    validate(&sandbox).exits(0);
}

#[test]
#[ignore = "needs sshd"]
fn a_key_comes_from_a_named_file_the_agent_or_the_usual_files() {
    let mut sandbox = Sandbox::with_jobs(&["a"]);
    let locked = sandbox.ssh_key(".ssh/id_ed25519", "ed25519", "passphrase");
    sandbox.ssh_key(".ssh/id_ecdsa", "ecdsa", "");
    let deploy = sandbox.ssh_key("deploy", "rsa", "");
    let server = Server::start(&sandbox, &[&deploy]);
    fs::write(sandbox.path(".ssh/known_hosts"), server.line_for(&server.keys[1])).unwrap();
    let validate = |sandbox: &Sandbox| sandbox.run(&["validate", &server.url]);
    validate(&sandbox).exits(7).says("access was refused");

    sandbox.set_env("TRUEUP_GIT_SSH_KEY", &locked);
    validate(&sandbox).exits(7).says("has a passphrase");
    sandbox.set_env("TRUEUP_GIT_SSH_KEY", &deploy);
    validate(&sandbox).exits(0);

    sandbox.env.clear();
    let socket = sandbox.path("agent.sock");
    sandbox.set_env("SSH_AUTH_SOCK", &socket);
    let agent = Background::start(sandbox.program("ssh-agent").arg("-Da").arg(&socket));
    agent.until_it_says("SSH_AUTH_SOCK");
    validate(&sandbox).exits(7).says("access was refused");
    Background::start(sandbox.program("ssh-add").arg(&deploy)).finish().exits(0);
    validate(&sandbox).exits(0);

    drop(agent);
    fs::rename(&deploy, sandbox.path(".ssh/id_rsa")).unwrap();
    validate(&sandbox).exits(0).says("1 job is valid");
}
