//! A real image registry on loopback, which serves test images.

use std::fs;
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use trueup::testing::{image_layer, remove_image, until};

use super::fault_proxy::FaultProxy;
use super::http::{self, RUNTIME};

const CONFIG: &str = "application/vnd.docker.container.image.v1+json";
pub const LOGIN: (&str, &str) = ("tester", "not-a-secret");

/// Engines reach the registry through `proxy`. Create it before the agent, so that its images are
/// removed after the agent has stopped.
pub struct Registry {
    pub proxy: FaultProxy,
    address: SocketAddr,
    process: Child,
    folder: TempDir,
    /// The ids of the images that were pushed.
    pushed: Vec<String>,
}

impl Registry {
    pub fn start() -> Self {
        Self::start_with(false)
    }

    pub fn start_with_login() -> Self {
        Self::start_with(true)
    }

    fn start_with(needs_login: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = |name| folder.path().join(name);
        let mut settings = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": file("store")}},
            "http": {"addr": "127.0.0.1:0", "secret": "none"},
        });
        if needs_login {
            fs::write(
                file("logins"),
                format!("{}:{}\n", LOGIN.0, bcrypt::hash(LOGIN.1, 4).unwrap()),
            )
            .unwrap();
            settings["auth"] = json!({"htpasswd": {"realm": "test", "path": file("logins")}});
        }
        fs::write(file("settings.yml"), settings.to_string()).unwrap();
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(file("settings.yml")).stdout(Stdio::null());
        let process = command.stderr(fs::File::create(file("log")).unwrap()).spawn().unwrap();
        let address = until("the registry listens", || {
            let log = fs::read_to_string(file("log")).ok()?;
            log.split_once("listening on ")?.1.split_once('"')?.0.parse().ok()
        });
        Self {
            proxy: FaultProxy::in_front_of_port(address),
            address,
            process,
            folder,
            pushed: Vec::new(),
        }
    }

    pub fn name(&self, tag: &str) -> String {
        format!("{}/app:{tag}", self.proxy.address)
    }

    /// Publishes a new image, whose file `/version` holds `version`. Returns its name by digest.
    pub fn push(&mut self, tag: &str, version: &str) -> String {
        self.push_with_command(tag, version, &["cat", "/version"])
    }

    /// The images' name without a tag, for an engine that cannot reach the proxy.
    pub fn direct_repository(&self) -> String {
        format!("{}/app", self.address)
    }

    pub fn push_with_command(&mut self, tag: &str, version: &str, command: &[&str]) -> String {
        let layer = fs::read(image_layer(self.folder.path(), version)).unwrap();
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "config": {"Env": ["PATH=/bin"], "Cmd": command},
            "rootfs": {"type": "layers", "diff_ids": [digest(&layer)]},
        });
        let config = config.to_string().into_bytes();
        self.pushed.push(digest(&config));
        let config = self.upload("app", config, CONFIG);
        let layer = self.upload("app", layer, "application/vnd.docker.image.rootfs.diff.tar.gzip");
        format!("{}/app@{}", self.proxy.address, self.put_manifest("app", tag, &config, &[layer]))
    }

    /// Gives a tag in any repository a manifest that no engine could run. Returns its digest.
    pub fn tag(&self, repository: &str, tag: &str, content: &str) -> String {
        let config =
            self.upload(repository, json!({"comment": content}).to_string().into_bytes(), CONFIG);
        self.put_manifest(repository, tag, &config, &[])
    }

    fn put_manifest(
        &self,
        repository: &str,
        tag: &str,
        config: &Value,
        layers: &[Value],
    ) -> String {
        let kind = "application/vnd.docker.distribution.manifest.v2+json";
        let manifest =
            json!({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": layers});
        let url = format!("http://{}/v2/{repository}/manifests/{tag}", self.address);
        send(http::client().put(url).header("Content-Type", kind).body(manifest.to_string()));
        digest(manifest.to_string().as_bytes())
    }

    /// The lines of its log about the requests that it has answered.
    pub fn requests(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// Returns the part of a URL that names the newest image's layer.
    pub fn layer(&self) -> String {
        format!("/blobs/{}", digest(&fs::read(self.folder.path().join("layer.tar")).unwrap()))
    }

    fn upload(&self, repository: &str, blob: Vec<u8>, kind: &str) -> Value {
        let description = json!({"mediaType": kind, "size": blob.len(), "digest": digest(&blob)});
        let begun = send(
            http::client().post(format!("http://{}/v2/{repository}/blobs/uploads/", self.address)),
        );
        let place = begun.headers()["Location"].to_str().unwrap();
        send(http::client().put(format!("{place}&digest={}", digest(&blob))).body(blob));
        description
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        self.pushed.iter().for_each(|id| remove_image(id));
    }
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

fn send(request: reqwest::RequestBuilder) -> reqwest::Response {
    let request = request.basic_auth(LOGIN.0, Some(LOGIN.1));
    RUNTIME.block_on(async { request.send().await?.error_for_status() }).unwrap()
}
