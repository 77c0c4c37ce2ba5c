//! A real Gitea on loopback, which contacts nothing else. It has one user, who has a token.
//!
//! Starting it takes a few seconds, so let one test do several things with it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use trueup::testing::{Background, PortRange, Sandbox, WAIT_TIMEOUT, is_alive, until};

pub const USER: &str = "ops";
const PASSWORD: &str = "only-for-these-tests";
/// Gitea refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Gitea {
    // This is the first field, so that the server ends before its folder is deleted.
    server: Option<Background>,
    root: TempDir,
    http: reqwest::Client,
    runtime: tokio::runtime::Runtime,
    /// Its address, such as `https://127.0.0.1:20100`.
    pub url: String,
    /// A token with all the permissions of [`USER`].
    pub token: String,
    /// The PEM file of the authority that signed its certificate, for `SSL_CERT_FILE`.
    pub authority: PathBuf,
    _ports: PortRange,
}

impl Gitea {
    pub fn https() -> Self {
        let root = tempfile::Builder::new().prefix("trueup-gitea-").tempdir().unwrap();
        let ports = PortRange::reserve();
        let port = ports.first();
        let url = format!("https://127.0.0.1:{port}");
        let [authority, certificate, key] = certificates();
        let trusted = reqwest::Certificate::from_pem(authority.as_bytes()).unwrap();
        let files = [
            ("app.ini", settings(root.path().to_str().unwrap(), port)),
            ("authority.pem", authority),
            ("certificate.pem", certificate),
            ("key.pem", key),
        ];
        for (name, text) in &files {
            fs::write(root.path().join(name), text).unwrap();
        }
        // Gitea may be installed in root's home, which the user that it runs as cannot enter.
        let mut copy = Command::new("sh");
        copy.args(["-c", r#"install -m 755 "$(command -v gitea)" gitea"#]).current_dir(root.path());
        Background::start(&mut copy).finish().exits(0);
        if rustix::process::geteuid().is_root() {
            for name in files.iter().map(|(name, _)| *name).chain([""]) {
                std::os::unix::fs::chown(root.path().join(name), Some(NOBODY), Some(NOBODY))
                    .unwrap();
            }
        }
        let http =
            reqwest::Client::builder().no_proxy().tls_certs_only([trusted]).timeout(WAIT_TIMEOUT);
        let mut gitea = Self {
            server: None,
            authority: root.path().join("authority.pem"),
            root,
            http: http.pool_max_idle_per_host(0).build().unwrap(),
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
            url,
            token: String::new(),
            _ports: ports,
        };
        let server = Background::start(gitea.command().arg("web"));
        until("Gitea answers", || {
            assert!(is_alive(server.pid()), "Gitea has ended");
            gitea.try_api("GET", "/version", &Value::Null).filter(|(status, _)| *status == 200)
        });
        gitea.server = Some(server);
        gitea.token = gitea.add_user(USER);
        gitea
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.root.path().join("gitea"));
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.current_dir(self.root.path()).env("HOME", self.root.path());
        command.env("GITEA_WORK_DIR", self.root.path());
        command.arg("--config").arg(self.root.path().join("app.ini"));
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Adds a user whose password is [`PASSWORD`], and returns a token of theirs.
    pub fn add_user(&self, name: &str) -> String {
        let mut create = self.command();
        create.args(["admin", "user", "create", "--username", name, "--password", PASSWORD]);
        create.args(["--email", &format!("{name}@example.invalid")]);
        create.args(["--must-change-password=false", "--access-token"]);
        let said = Background::start(&mut create).finish().exits(0).stdout;
        let is_token = |word: &&str| word.len() == 40 && hex::decode(word).is_ok();
        said.split_whitespace().find(is_token).expect("Gitea printed no token").to_owned()
    }

    /// Sends a request as [`USER`] to a route under `/api/v1`. Returns `None` if Gitea does not
    /// answer.
    pub fn try_api(&self, method: &str, route: &str, body: &Value) -> Option<(u16, String)> {
        let url = format!("{}/api/v1{route}", self.url);
        let mut request = self.http.request(method.parse().unwrap(), url);
        if !self.token.is_empty() {
            request = request.header("Authorization", format!("token {}", self.token));
        }
        if !body.is_null() {
            request = request.json(body);
        }
        self.runtime.block_on(async {
            let response = request.send().await.ok()?;
            Some((response.status().as_u16(), response.text().await.ok()?))
        })
    }

    /// Sends a request that must succeed.
    #[track_caller]
    pub fn api(&self, method: &str, route: &str, body: &Value) -> Value {
        let (status, text) = self.try_api(method, route, body).expect("Gitea does not answer");
        assert!(status < 300, "{method} {route}: {status} {text}");
        serde_json::from_str(&text).unwrap_or(Value::String(text))
    }

    #[track_caller]
    pub fn get(&self, route: &str) -> Value {
        self.api("GET", route, &Value::Null)
    }

    /// Makes an empty repository of [`USER`]'s, and returns the URL to clone it from.
    #[track_caller]
    pub fn repository(&self, name: &str, private: bool) -> String {
        let settings = json!({"name": name, "private": private, "default_branch": "main"});
        self.api("POST", "/user/repos", &settings);
        format!("{}/{USER}/{name}.git", self.url)
    }

    /// Makes the repository `ops/jobs` the sandbox's remote, with a first commit, and sets a pipeline's variables.
    pub fn host(&self, sandbox: &mut Sandbox) {
        let authority = self.authority.to_str().unwrap();
        for (name, value) in [
            ("GIT_SSL_CAINFO", authority),
            ("SSL_CERT_FILE", authority),
            ("TRUEUP_FORGE", "gitea"),
            ("TRUEUP_FORGE_URL", &self.url),
            ("TRUEUP_FORGE_REPOSITORY", "ops/jobs"),
            ("TRUEUP_FORGE_TOKEN", &self.token),
        ] {
            sandbox.set_env(name, value);
        }
        self.repository("jobs", true);
        sandbox.commit("Start");
        sandbox.git(&["remote", "add", "origin", &self.push_url("jobs")]);
        sandbox.git(&["push", "origin", "main"]);
    }

    /// The repository's URL with the token in it, for `git push`.
    pub fn push_url(&self, repository: &str) -> String {
        let host = self.url.replacen("://", &format!("://{USER}:{}@", self.token), 1);
        format!("{host}/{USER}/{repository}.git")
    }

    /// Opens a pull request from a pushed branch into `main`, and returns its number.
    #[track_caller]
    pub fn pull_request(&self, repository: &str, branch: &str) -> u64 {
        let route = format!("/repos/{USER}/{repository}/pulls");
        let request = json!({"title": branch, "head": branch, "base": "main"});
        // Gitea learns of pushed branches a moment after the push has ended.
        until("Gitea opens the pull request", || {
            let (_, reply) = self.try_api("POST", &route, &request)?;
            serde_json::from_str::<Value>(&reply).ok()?["number"].as_u64()
        })
    }

    /// Makes Gitea announce each push to `url`, which must be on loopback, signed with `secret`.
    #[track_caller]
    pub fn webhook(&self, repository: &str, url: &str, secret: &str) {
        let config = json!({"url": url, "content_type": "json", "secret": secret});
        let hook = json!({"type": "gitea", "active": true, "events": ["push"], "config": config});
        self.api("POST", &format!("/repos/{USER}/{repository}/hooks"), &hook);
    }

    /// The statuses of a commit, oldest first.
    #[track_caller]
    pub fn statuses(&self, repository: &str, commit: &str) -> Vec<Value> {
        let statuses = self.get(&format!("/repos/{USER}/{repository}/statuses/{commit}"));
        let mut statuses = statuses.as_array().cloned().unwrap_or_default();
        statuses.sort_by_key(|status| status["id"].as_u64());
        statuses
    }
}

/// Returns an authority, a certificate that it signed for loopback, and that certificate's key.
fn certificates() -> [String; 3] {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "trueup tests");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let names = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()]).unwrap();
    [authority.pem(), names.signed_by(&key, &authority).unwrap().pem(), key.serialize_pem()]
}

fn settings(root: &str, port: u16) -> String {
    format!(
        "RUN_MODE = prod
WORK_PATH = {root}
[server]
PROTOCOL = https
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DOMAIN = 127.0.0.1
ROOT_URL = https://127.0.0.1:{port}/
LOCAL_ROOT_URL = https://127.0.0.1:{port}/
CERT_FILE = {root}/certificate.pem
KEY_FILE = {root}/key.pem
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
PATH = {root}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[repository]
DISABLE_MIGRATIONS = true
[service]
DISABLE_REGISTRATION = true
[webhook]
ALLOWED_HOST_LIST = loopback
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[mirror]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[openid]
ENABLE_OPENID_SIGNIN = false
ENABLE_OPENID_SIGNUP = false
[oauth2]
ENABLED = false
[federation]
ENABLED = false
[actions]
ENABLED = false
[packages]
ENABLED = false
[mailer]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[log]
LEVEL = Warn
"
    )
}
