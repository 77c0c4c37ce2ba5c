//! The agent's settings, from `agent.hcl`. `docs/agent-settings.md` describes each.

mod block;
mod external;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use block::{Block, Read, Source};
pub use external::{ArtifactLimits, ConnectionSettings, ExternalSettings, VaultSettings};

use crate::agent::node::driver::EngineSettings;
use crate::model::{HostVolume, Nanos};

const MAX_BYTES: usize = 1 << 20;
/// The parser recurses, and its own limit on nesting assumes this much stack.
const PARSER_STACK: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{}:{line}: {message}", file.display())]
pub struct SettingsError {
    pub file: PathBuf,
    pub line: usize,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// `None`: the host name.
    pub name: Option<String>,
    pub datacenter: String,
    pub node_class: String,
    pub node_pool: String,
    pub meta: BTreeMap<String, String>,
    pub host_volumes: BTreeMap<String, HostVolume>,
    pub host_networks: BTreeMap<String, HostNetwork>,
    pub network_interface: Option<String>,
    pub min_dynamic_port: u16,
    pub max_dynamic_port: u16,
    pub cpu_total_compute: Option<u64>,
    pub memory_total_mb: Option<u64>,
    pub gc_interval: Nanos,
    pub gc_disk_usage_threshold: f64,
    pub gc_inode_usage_threshold: f64,
    pub raw_exec_enabled: bool,
    pub exec_allow_privileged: bool,
    pub docker: EngineSettings,
    pub podman: EngineSettings,
    pub external: ExternalSettings,
    /// This and those below are the server's, which has their defaults.
    pub gc_max_allocs: Option<usize>,
    pub job_gc_threshold: Option<Nanos>,
    pub heartbeat_grace: Option<Nanos>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HostNetwork {
    pub interface: Option<String>,
    pub cidr: Option<ipnet::IpNet>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: None,
            datacenter: "dc1".into(),
            node_class: String::new(),
            node_pool: "default".into(),
            meta: BTreeMap::new(),
            host_volumes: BTreeMap::new(),
            host_networks: BTreeMap::new(),
            network_interface: None,
            min_dynamic_port: 20_000,
            max_dynamic_port: 32_000,
            cpu_total_compute: None,
            memory_total_mb: None,
            gc_interval: Nanos::from_mins(1),
            gc_disk_usage_threshold: 80.0,
            gc_inode_usage_threshold: 70.0,
            raw_exec_enabled: true,
            exec_allow_privileged: true,
            docker: EngineSettings::default(),
            podman: EngineSettings::default(),
            external: ExternalSettings::default(),
            gc_max_allocs: None,
            job_gc_threshold: None,
            heartbeat_grace: None,
        }
    }
}

impl Settings {
    /// `file` only names the text in errors.
    pub fn parse(text: &str, file: &Path) -> Result<Self, SettingsError> {
        let error = |line, message: &str| SettingsError {
            file: file.into(),
            line,
            message: message.into(),
        };
        if text.len() > MAX_BYTES {
            return Err(error(1, "the file is larger than 1 MiB"));
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let read = || match hcl::edit::parser::parse_body(&text) {
            Ok(body) => Self::read(Block::new(Source { file, text: &text }, 0, [&body])),
            Err(syntax) => {
                let found =
                    text.get(syntax.location().offset()..).and_then(|rest| rest.chars().next());
                let found = found.map_or("the end of the file".into(), |it| format!("{it:?}"));
                Err(error(syntax.location().line(), &format!("{}, at {found}", syntax.message())))
            }
        };
        std::thread::scope(|scope| {
            let parser =
                std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, read);
            parser
                .ok()
                .and_then(|it| it.join().ok())
                .unwrap_or_else(|| Err(error(1, "cannot parse it")))
        })
    }

    fn read(mut top: Block) -> Read<Self> {
        let mut this = Self { name: top.text("name")?, ..Self::default() };
        set(&mut this.datacenter, top.text("datacenter")?);
        this.read_client(top.block("client")?)?;
        this.external = ExternalSettings::read(&mut top)?;
        let mut server = top.block("server")?;
        this.job_gc_threshold = duration(&mut server, "job_gc_threshold")?;
        let is_long_enough = |grace: &Nanos| grace.to_std().as_secs() >= 1;
        this.heartbeat_grace =
            server.value("heartbeat_grace", "a duration of at least \"1s\"", is_long_enough)?;
        server.finish()?;
        for (name, mut plugin) in top.labelled("plugin")? {
            let mut config = plugin.block("config")?;
            match name.as_str() {
                "raw_exec" => set(&mut this.raw_exec_enabled, config.flag("enabled")?),
                "exec" => set(&mut this.exec_allow_privileged, config.flag("allow_privileged")?),
                "docker" => read_engine(&mut this.docker, &mut config)?,
                "podman" => read_engine(&mut this.podman, &mut config)?,
                _ => {
                    let message = format!(
                        "unknown plugin `{name}`; there are docker, podman, exec and raw_exec"
                    );
                    return Err(plugin.error("", message));
                }
            }
            config.finish().and(plugin.finish())?;
        }
        top.finish().map(|()| this)
    }

    fn read_client(&mut self, mut client: Block) -> Read<()> {
        set(&mut self.node_class, client.value("node_class", "text", |_| true)?);
        set(&mut self.node_pool, client.text("node_pool")?);
        self.meta = client.pairs("meta")?;
        self.network_interface = client.text("network_interface")?;
        for (port, name) in [
            (&mut self.min_dynamic_port, "min_dynamic_port"),
            (&mut self.max_dynamic_port, "max_dynamic_port"),
        ] {
            set(port, client.value(name, "a port, from 1 to 65535", |port| *port > 0)?);
        }
        if self.min_dynamic_port > self.max_dynamic_port {
            let message =
                format!("min_dynamic_port is above max_dynamic_port, {}", self.max_dynamic_port);
            return Err(client.error("min_dynamic_port", message));
        }
        let mut amount =
            |name| client.value(name, "a whole number above 0", |it| (1..1 << 40).contains(it));
        self.cpu_total_compute = amount("cpu_total_compute")?;
        self.memory_total_mb = amount("memory_total_mb")?;
        self.gc_max_allocs = client.value("gc_max_allocs", "a whole number", |_| true)?;
        set(&mut self.gc_interval, duration(&mut client, "gc_interval")?);
        let mut percent =
            |name| client.value(name, "a number from 0 to 100", |it| (0.0..=100.0).contains(it));
        set(&mut self.gc_disk_usage_threshold, percent("gc_disk_usage_threshold")?);
        set(&mut self.gc_inode_usage_threshold, percent("gc_inode_usage_threshold")?);

        for (name, mut block) in client.labelled("host_volume")? {
            let (path, read_only) =
                (absolute_path(&mut block, "path")?, block.flag("read_only")?.unwrap_or(false));
            let pathless = block.error("", "a host_volume needs a `path`");
            block.finish()?;
            self.host_volumes.insert(
                name,
                HostVolume { path: path.ok_or(pathless)?, read_only, unavailable: None },
            );
        }
        for (name, mut block) in client.labelled("host_network")? {
            let cidr = block.value("cidr", "a range such as \"10.0.0.0/8\"", |_| true)?;
            let interface = block.text("interface")?;
            let empty = block.error("", "a host_network needs a `cidr` or an `interface`");
            block.finish()?;
            if cidr.is_none() && interface.is_none() {
                return Err(empty);
            }
            self.host_networks.insert(name, HostNetwork { interface, cidr });
        }
        client.finish()
    }
}

fn set<T>(field: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *field = value;
    }
}

fn duration(block: &mut Block, name: &'static str) -> Read<Option<Nanos>> {
    block.value(name, "a duration above 0, such as \"30s\" or \"1h30m\"", |it| *it > Nanos::ZERO)
}

fn absolute_path(block: &mut Block, name: &'static str) -> Read<Option<String>> {
    block.value(name, "an absolute path", |path: &String| path.starts_with('/'))
}

fn read_engine(engine: &mut EngineSettings, config: &mut Block) -> Read<()> {
    let is_reachable = |url: &String| url.starts_with("unix:///") || url.starts_with("tcp://");
    engine.endpoint =
        config.value("endpoint", "\"unix:///PATH\" or \"tcp://HOST:PORT\"", is_reachable)?;
    set(&mut engine.allow_privileged, config.flag("allow_privileged")?);
    set(&mut engine.pull_activity_timeout, duration(config, "pull_activity_timeout")?);

    let (mut volumes, mut auth, mut gc) =
        (config.block("volumes")?, config.block("auth")?, config.block("gc")?);
    set(&mut engine.allow_host_paths, volumes.flag("enabled")?);
    engine.auth_file = absolute_path(&mut auth, "config")?.map(PathBuf::from);
    engine.auth_helper = auth.text("helper")?;
    engine.image_delay = duration(&mut gc, "image_delay")?.or(engine.image_delay);
    if gc.flag("image")? == Some(false) {
        engine.image_delay = None;
    }
    volumes.finish().and(auth.finish()).and(gc.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Settings, String> {
        Settings::parse(text, Path::new("agent.hcl")).map_err(|error| error.to_string())
    }

    #[test]
    fn settings_read_the_same_from_windows() {
        let text = r#"
            datacenter = "home"
            client {
              meta = { "rack.row" = 4 }
              meta { zone = "b" }
              host_volume "data" { path = "/srv/data" }
              host_network "lan" { cidr = "10.0.0.0/8" }
            }
            server { job_gc_threshold = "1h" }
            plugin "docker" {
              config {
                gc { image = false }
              }
            }
        "#;
        let settings = parse(text).unwrap();
        assert_eq!(
            (&*settings.datacenter, &*settings.meta["rack.row"], &*settings.meta["zone"]),
            ("home", "4", "b")
        );
        assert_eq!(settings.host_volumes["data"].path, "/srv/data");
        assert_eq!(
            (settings.job_gc_threshold, settings.docker.image_delay),
            (Some(Nanos::from_hours(1)), None)
        );
        assert_eq!(parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), Ok(settings));
        assert_eq!(parse(""), Ok(Settings::default()));
    }

    #[test]
    fn the_example_in_the_docs_is_valid() {
        let page = include_str!("../../../../docs/agent-settings.md");
        let example = page.split("```hcl").nth(1).unwrap().split("```").next().unwrap();
        assert!(!parse(example).unwrap().docker.allow_host_paths);
    }

    #[test]
    fn each_mistake_is_named_with_its_line() {
        for (text, expected) in [
            (
                "\n\ndatacentre = \"x\"",
                "3: unknown setting `datacentre`; did you mean `datacenter`?",
            ),
            ("client {\n max_dynamic_port = 70000\n}", "2: `max_dynamic_port` must be a port"),
            ("client {\n min_dynamic_port = 40000\n}", "2: min_dynamic_port is above"),
            ("client {\n host_volume \"a\" {}\n}", "2: a host_volume needs a `path`"),
            ("client { gc_interval = 5 }", "1: `gc_interval` must be a duration"),
            (
                "client { node_pool = \"a\" }\nclient { node_pool = \"b\" }",
                "2: `node_pool` is set twice",
            ),
            ("client = 1", "1: write `client { ... }`"),
            ("\nplugin \"qemu\" {}", "2: unknown plugin `qemu`"),
            ("name = \"a\"\nclient {{", "2: "),
            (
                "name\u{a0}= 1",
                "1: invalid structure; expected `{`, `=`, `\"` or identifier, at '\\u{a0}'",
            ),
            (&format!("name = {}", "[".repeat(5000)), "1: "),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.starts_with(&format!("agent.hcl:{expected}")), "{error}");
        }
    }
}
