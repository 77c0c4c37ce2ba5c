//! A real Nomad agent that stays on loopback and contacts nothing.
//!
//! If the user may make network namespaces, Nomad runs in one that has only loopback, and the
//! thread that started it stays in there until Nomad is dropped. So does whatever that thread
//! starts meanwhile, so start Nomad before the programs that it must reach.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::network::{NetworkNamespace, PrivateNetwork};
use super::ports::PortRange;
use super::process::{Background, CommandOutput, signal};
use super::sandbox::Sandbox;
use super::wait::{WAIT_TIMEOUT, until};

const MANAGEMENT_TOKEN: &str = "7e57ab1e-0000-4000-8000-000000000001";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum NomadKind {
    /// `-dev`: server and client, with the state in memory.
    #[default]
    Dev,
    /// Server and client, with the state on disk. Its node can take 20 s to register.
    Durable,
    /// A server without a client, which accepts jobs and runs nothing.
    ServerOnly,
}

#[derive(Clone, Default)]
pub struct NomadOptions {
    pub kind: NomadKind,
    /// Turns on mutual TLS and ACLs.
    pub secured: bool,
    pub docker: bool,
    /// A settings file that Nomad reads after the built-in one.
    pub settings: String,
}

pub struct Nomad {
    pub address: String,
    options: NomadOptions,
    agent: Child,
    http: reqwest::Client,
    runtime: tokio::runtime::Runtime,
    folder: TempDir,
    namespace: Option<NetworkNamespace>,
    _network: Option<PrivateNetwork>,
    _ports: PortRange,
}

impl Nomad {
    pub fn dev() -> Self {
        Self::start(NomadOptions::default())
    }

    pub fn durable() -> Self {
        Self::start(NomadOptions { kind: NomadKind::Durable, ..NomadOptions::default() })
    }

    pub fn server_only() -> Self {
        Self::start(NomadOptions { kind: NomadKind::ServerOnly, ..NomadOptions::default() })
    }

    pub fn secured() -> Self {
        Self::start(NomadOptions { secured: true, ..NomadOptions::default() })
    }

    /// Starts Nomad, and returns once it has a leader and its node is ready.
    pub fn start(options: NomadOptions) -> Self {
        let namespace = NetworkNamespace::create();
        let network = namespace.as_ref().map(NetworkNamespace::enter);
        let folder = tempfile::Builder::new().prefix("trueup-nomad-").tempdir().unwrap();
        let ports = PortRange::reserve();
        fs::write(folder.path().join("base.hcl"), settings(&options, folder.path(), &ports))
            .unwrap();
        fs::write(folder.path().join("more.hcl"), &options.settings).unwrap();
        let mut http =
            reqwest::Client::builder().no_proxy().timeout(WAIT_TIMEOUT).pool_max_idle_per_host(0);
        http = match options.secured {
            true => write_certificates(folder.path(), http),
            false => http.tls_certs_only([]),
        };
        let mut nomad = Self {
            address: format!(
                "{}://127.0.0.1:{}",
                if options.secured { "https" } else { "http" },
                ports.first()
            ),
            agent: launch(&options, folder.path()),
            http: http.build().unwrap(),
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
            options,
            folder,
            namespace,
            _network: network,
            _ports: ports,
        };
        nomad.until_it_leads();
        if nomad.options.secured {
            nomad.api("POST", "/v1/acl/bootstrap", &json!({"BootstrapSecret": MANAGEMENT_TOKEN}));
        }
        if nomad.options.kind != NomadKind::ServerOnly {
            until("Nomad's node is ready", || {
                let node = &nomad.get("/v1/nodes")[0];
                (node["Status"] == "ready" && node["Drivers"]["raw_exec"]["Healthy"] == true)
                    .then_some(())
            });
        }
        // Nomad refuses variables until it has created its keyring.
        until("Nomad takes variables", || {
            let probe = json!({"Items": {"a": "b"}}).to_string();
            nomad.try_api("PUT", "/v1/var/probe", &probe).filter(|(status, _)| *status == 200)
        });
        nomad.api("DELETE", "/v1/var/probe", &Value::Null);
        nomad
    }

    fn until_it_leads(&mut self) {
        until("Nomad has a leader", || {
            assert!(self.agent.try_wait().unwrap().is_none(), "Nomad has ended");
            self.try_api("GET", "/v1/status/leader", "")
                .filter(|(status, leader)| *status == 200 && leader.contains(':'))
        });
    }

    /// Lets a thread other than the one that started Nomad reach it, until the result is dropped.
    pub fn enter_network(&self) -> Option<PrivateNetwork> {
        self.namespace.as_ref().map(NetworkNamespace::enter)
    }

    pub fn pid(&self) -> i32 {
        self.agent.id() as i32
    }

    /// The folder that holds its settings, certificates, log and data.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Kills Nomad as a crash would. Its tasks keep running.
    pub fn kill(&mut self) {
        self.agent.kill().unwrap();
        self.agent.wait().unwrap();
    }

    /// Starts Nomad after `kill`, and waits until it has a leader.
    pub fn start_again(&mut self) {
        self.agent = launch(&self.options, self.folder.path());
        self.until_it_leads();
    }

    /// The environment variables that point a client at this Nomad, with every permission.
    pub fn env(&self) -> Vec<(String, String)> {
        let file = |name| self.folder().join(name).to_str().unwrap().to_owned();
        let mut env = vec![("NOMAD_ADDR", self.address.clone())];
        if self.options.secured {
            env.extend([
                ("NOMAD_TOKEN", MANAGEMENT_TOKEN.to_owned()),
                ("NOMAD_CACERT", file("ca.pem")),
                ("NOMAD_CLIENT_CERT", file("cli.pem")),
                ("NOMAD_CLIENT_KEY", file("cli-key.pem")),
            ]);
        }
        env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// A sandbox whose commands have this Nomad as their target.
    pub fn sandbox(&self) -> Sandbox {
        let mut sandbox = Sandbox::new();
        sandbox.env = self.env();
        sandbox
    }

    /// Runs Nomad's own CLI against it.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> CommandOutput {
        Background::start(nomad_command(self.folder()).envs(self.env()).args(args)).finish()
    }

    /// Creates a token that has only this ACL policy, and returns its secret.
    pub fn token(&self, name: &str, policy: &str) -> String {
        self.api("PUT", &format!("/v1/acl/policy/{name}"), &json!({"Name": name, "Rules": policy}));
        let token =
            self.api("PUT", "/v1/acl/token", &json!({"Type": "client", "Policies": [name]}));
        token["SecretID"].as_str().unwrap().to_owned()
    }

    /// Sends a request, and returns the status and the body, or `None` if Nomad does not answer.
    pub fn try_api(&self, method: &str, path: &str, body: &str) -> Option<(u16, String)> {
        let mut request =
            self.http.request(method.parse().unwrap(), format!("{}{path}", self.address));
        if self.options.secured && !["/v1/acl/bootstrap", "/v1/status/leader"].contains(&path) {
            request = request.header("X-Nomad-Token", MANAGEMENT_TOKEN);
        }
        self.runtime.block_on(async {
            let response = request.body(body.to_owned()).send().await.ok()?;
            Some((response.status().as_u16(), response.text().await.ok()?))
        })
    }

    /// Sends a request that must succeed.
    #[track_caller]
    pub fn api(&self, method: &str, path: &str, body: &Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (status, text) = self.try_api(method, path, &body).expect("Nomad does not answer");
        assert!(status < 300, "{method} {path}: {status} {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.api("GET", path, &Value::Null)
    }

    /// Lets Nomad take down its own tasks, with their cgroups and containers.
    fn stop_jobs(&self) -> Option<()> {
        let list =
            |path| serde_json::from_str::<Vec<Value>>(&self.try_api("GET", path, "")?.1).ok();
        for job in list("/v1/jobs?namespace=*")? {
            let (id, namespace) = (job["ID"].as_str()?, job["Namespace"].as_str()?);
            let id = percent_encoding::utf8_percent_encode(id, percent_encoding::NON_ALPHANUMERIC);
            self.try_api(
                "DELETE",
                &format!("/v1/job/{id}?namespace={namespace}&no_shutdown_delay=true"),
                "",
            );
        }
        let started = Instant::now();
        let is_live = |alloc: &Value| {
            alloc["ClientStatus"] == "running" || alloc["ClientStatus"] == "pending"
        };
        until("Nomad's tasks have ended", || {
            let any =
                list("/v1/allocations?namespace=*").is_some_and(|all| all.iter().any(is_live));
            (!any || started.elapsed() > WAIT_TIMEOUT / 3).then_some(Some(()))
        })
    }
}

impl Drop for Nomad {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "nomad.log:\n{}",
                fs::read_to_string(self.folder().join("nomad.log")).unwrap_or_default()
            );
        }
        if self.options.kind != NomadKind::ServerOnly {
            self.stop_jobs();
        }
        let _ = self.agent.kill();
        let _ = self.agent.wait();
        // Only Nomad's plugins and tasks have their working folder inside its folder.
        for process in fs::read_dir("/proc").unwrap().flatten() {
            let is_ours = fs::read_link(process.path().join("cwd"))
                .is_ok_and(|cwd| cwd.starts_with(self.folder()));
            if let Some(pid) =
                process.file_name().to_str().and_then(|it| it.parse().ok()).filter(|_| is_ours)
            {
                signal(pid, Signal::KILL);
            }
        }
        let mounts = fs::read_to_string("/proc/thread-self/mounts").unwrap_or_default();
        for point in mounts.lines().rev().filter_map(|line| line.split(' ').nth(1)) {
            if Path::new(point).starts_with(self.folder()) {
                let _ = rustix::mount::unmount(point, rustix::mount::UnmountFlags::DETACH);
            }
        }
    }
}

/// The `nomad` program, in a cleared environment and with its update check off.
pub fn nomad_command(folder: &Path) -> Command {
    let mut command = Command::new("nomad");
    command.current_dir(folder).env_clear().env("HOME", folder).env("TMPDIR", folder);
    command.envs(
        ["PATH", "DOCKER_HOST"].iter().filter_map(|name| Some((name, std::env::var_os(name)?))),
    );
    command.env("CHECKPOINT_DISABLE", "1");
    command
}

fn launch(options: &NomadOptions, folder: &Path) -> Child {
    let log = File::options().create(true).append(true).open(folder.join("nomad.log")).unwrap();
    let mut command = nomad_command(folder);
    command.args(["agent", "-config", "base.hcl", "-config", "more.hcl"]);
    command.args((options.kind == NomadKind::Dev).then_some("-dev"));
    command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
    command.spawn().expect("nomad is not on PATH")
}

/// Returns settings that keep Nomad offline. By default it asks cloud metadata addresses about the
/// machine, and looks for Consul.
fn settings(options: &NomadOptions, folder: &Path, ports: &PortRange) -> String {
    let [http, rpc, serf] = [0, 1, 2].map(|offset| ports.first() + offset);
    let (min_port, max_port) = ports.dynamic().into_inner();
    let data_dir: PathBuf = folder.join("data");
    let has_client = options.kind != NomadKind::ServerOnly;
    let denied_drivers = if options.docker { "java,qemu" } else { "docker,java,qemu" };
    let (secured, folder) = (options.secured, folder.display());
    format!(
        r#"
bind_addr            = "127.0.0.1"
data_dir             = {data_dir:?}
disable_update_check = true
log_level            = "warn"

ports {{
  http = {http}
  rpc  = {rpc}
  serf = {serf}
}}

advertise {{
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}}

consul {{
  address          = "unix://{folder}/no-consul.sock"
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}}

server {{
  enabled          = true
  bootstrap_expect = 1
}}

client {{
  enabled                  = {has_client}
  network_interface        = "lo"
  cpu_total_compute        = 1000000
  memory_total_mb          = 1000000
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100
  # Past 50 allocations, Nomad deletes the logs of ended ones, which a scenario may be reading.
  gc_max_allocs            = 100000
  min_dynamic_port         = {min_port}
  max_dynamic_port         = {max_port}

  options = {{
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.denylist"      = "{denied_drivers}"
  }}
}}

plugin "raw_exec" {{
  config {{
    enabled = true
  }}
}}

# The engine is shared, so Nomad removes nothing that it did not start.
plugin "docker" {{
  config {{
    gc {{
      image = false
      dangling_containers {{
        enabled = false
      }}
    }}
  }}
}}

acl {{
  enabled = {secured}
}}
{}"#,
        if secured { TLS_SETTINGS } else { "" }
    )
}

const TLS_SETTINGS: &str = r#"
tls {
  http                = true
  rpc                 = true
  verify_https_client = true
  ca_file             = "ca.pem"
  cert_file           = "agent.pem"
  key_file            = "agent-key.pem"
}
"#;

/// Writes a certificate authority and the certificates that it signs, and makes `http` use them.
fn write_certificates(folder: &Path, http: reqwest::ClientBuilder) -> reqwest::ClientBuilder {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    fs::write(folder.join("ca.pem"), authority.pem()).unwrap();
    let issue = |file: &str, names: &[&str]| {
        let names: Vec<String> = names.iter().map(|name| name.to_string()).collect();
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new(names).unwrap().signed_by(&key, &authority).unwrap();
        fs::write(folder.join(format!("{file}.pem")), certificate.pem()).unwrap();
        fs::write(folder.join(format!("{file}-key.pem")), key.serialize_pem()).unwrap();
        certificate.pem() + &key.serialize_pem()
    };
    issue("agent", &["server.global.nomad", "client.global.nomad", "127.0.0.1"]);
    let identity =
        reqwest::Identity::from_pem(issue("cli", &["cli.global.nomad"]).as_bytes()).unwrap();
    http.identity(identity)
        .tls_certs_only([reqwest::Certificate::from_pem(authority.pem().as_bytes()).unwrap()])
}
