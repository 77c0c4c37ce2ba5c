//! Turns a task's settings into the launch spec for its supervisor.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::account::{self, Account};
use super::cgroup::Cgroup;
use super::client::record_path;
use crate::agent::node::driver::config::ConfigReader;
use crate::agent::node::driver::failure::StartResult;
use crate::agent::node::driver::{Run, TaskSpec, permanent, transient};
use crate::agent::node::lifecycle::StartFailure;
use crate::agent::node::supervise::{Bind, Isolation, LaunchSpec};
use crate::model::{CAPABILITIES, DEFAULT_CAPABILITIES, Dns, capability_name};

/// The only variables that a `raw_exec` task inherits from the agent. An isolated task inherits
/// just the last three.
const INHERITED: [&str; 8] = ["PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "LANG", "LC_ALL", "TZ"];
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The host's folders that an isolated task can see. They are mounted read-only.
const SYSTEM_FOLDERS: [&str; 7] = ["/bin", "/etc", "/lib", "/lib32", "/lib64", "/sbin", "/usr"];

/// What the driver decides about every task that it starts.
pub struct LaunchPolicy {
    pub is_isolated: bool,
    pub allow_privileged: bool,
    /// The task's soft limit on open files.
    pub open_files: Option<u64>,
}

pub fn launch_spec(
    policy: &LaunchPolicy,
    run: &Run,
    mut spec: TaskSpec,
) -> StartResult<LaunchSpec> {
    let is_isolated = policy.is_isolated;
    let mut config = ConfigReader::new(std::mem::take(&mut spec.config));
    let mut argv = vec![config.required("command")?];
    argv.extend(config.list("args")?);
    let work_dir = match config.text("work_dir")?.map(PathBuf::from) {
        Some(folder) if folder.is_relative() => return Err(config.invalid("work_dir", "absolute")),
        Some(folder) => folder,
        None if is_isolated => "/".into(),
        None => run.task_folder(),
    };
    let mut account =
        account_for(if is_isolated && spec.user.is_empty() { "nobody" } else { &spec.user })?;
    let mut env = base_environment(is_isolated, account.as_ref());
    let oom_score_adj = config.parsed("oom_score_adj", "a whole number")?;
    if is_isolated && !policy.allow_privileged {
        let user = account.ok_or_else(|| needs_privileges("running as root"))?;
        account = Some(user.without_shared_groups());
        if oom_score_adj.is_some_and(|it: i32| it < 0) {
            return Err(needs_privileges("a negative `oom_score_adj`"));
        }
    }
    let isolation = if is_isolated {
        let is_root = account.is_none();
        Some(isolation(policy, run, &spec, &mut config, is_root)?)
    } else if spec.volumes.is_empty() {
        None
    } else {
        return Err(permanent("raw_exec cannot mount volumes: use exec or docker"));
    };
    env.append(&mut spec.env);
    for pattern in config.list("denied_envvars")? {
        let glob =
            globset::Glob::new(&pattern).map_err(|_| config.invalid("denied_envvars", "globs"))?;
        let denied = glob.compile_matcher();
        env.retain(|name, _| !denied.is_match(name));
    }
    config.finish()?;
    Ok(LaunchSpec {
        run: run.number,
        record: record_path(run),
        task: run.task.clone(),
        argv,
        env,
        work_dir,
        user: account.map(|account| account.ids),
        oom_score_adj,
        open_files: policy.open_files,
        alloc_folder: run.alloc_folder.clone(),
        log_folder: run.log_folder(),
        log_limits: run.log_limits,
        network: spec.network.map(|network| network.namespace),
        isolation,
    })
}

fn needs_privileges(what: &str) -> StartFailure {
    permanent(format!(
        "this agent's settings allow exec tasks no extra privileges, such as {what}; that needs allow_privileged = true"
    ))
}

/// Returns `None` if the task runs as the agent's own user.
fn account_for(user: &str) -> StartResult<Option<Account>> {
    if user.is_empty() {
        return Ok(None);
    }
    let account =
        account::find(user).ok_or_else(|| permanent(format!("this node has no user `{user}`")))?;
    match rustix::process::geteuid() {
        own if own.as_raw() == account.ids.uid => Ok(None),
        own if own.is_root() => Ok(Some(account)),
        _ => {
            Err(permanent(format!("only an agent that runs as root can start a task as `{user}`")))
        }
    }
}

pub fn base_environment(is_isolated: bool, account: Option<&Account>) -> BTreeMap<String, String> {
    let names = if is_isolated { &INHERITED[5..] } else { &INHERITED };
    let inherited = names.iter().filter_map(|&name| Some((name.into(), std::env::var(name).ok()?)));
    let mut env = BTreeMap::from([("PATH".to_owned(), DEFAULT_PATH.to_owned())]);
    env.extend(inherited);
    if let Some(Account { name, home, .. }) = account {
        env.remove("TMPDIR");
        let own = [("HOME", home), ("USER", name), ("LOGNAME", name)];
        env.extend(own.map(|(name, value)| (name.to_owned(), value.clone())));
    }
    env
}

fn isolation(
    policy: &LaunchPolicy,
    run: &Run,
    spec: &TaskSpec,
    config: &mut ConfigReader,
    is_root: bool,
) -> StartResult<Isolation> {
    let mut is_private = |key| match config.text(key)?.as_deref() {
        None | Some("private") => Ok(true),
        Some("host") => Ok(false),
        Some(_) => Err(config.invalid(key, "\"private\" or \"host\"")),
    };
    let (own_pids, own_ipc) = (is_private("pid_mode")?, is_private("ipc_mode")?);
    let defaults = capability_bits(DEFAULT_CAPABILITIES)?;
    let added = capability_bits(config.list("cap_add")?)?;
    let dropped = capability_bits(config.list("cap_drop")?)?;
    if !policy.allow_privileged {
        // Most of the default capabilities would let any user become root, or read its files.
        if added & !capability_bits(["net_bind_service"])? != 0 {
            return Err(needs_privileges("a `cap_add` other than net_bind_service"));
        } else if !own_pids || !own_ipc {
            return Err(needs_privileges("the host's pids or IPC"));
        }
    }
    if spec.volumes.iter().any(|it| it.propagation != "private" || !it.selinux_label.is_empty()) {
        return Err(permanent("exec mounts volumes without propagation_mode or selinux_label"));
    }

    let setup_failure = |error| transient(format!("cannot prepare the task's isolation: {error}"));
    let root = run.record_folder.join("root");
    fs::create_dir_all(&root).map_err(setup_failure)?;
    let system = SYSTEM_FOLDERS.iter().map(Path::new).filter(|folder| folder.exists());
    let mut binds: Vec<_> =
        system.map(|it| Bind { source: it.into(), target: it.into(), read_only: true }).collect();
    binds.extend(resolv_conf_bind(run, spec).map_err(setup_failure)?);
    binds.extend(run.standard_binds());
    binds.push(Bind {
        source: run.task_folder().join("tmp"),
        target: "/tmp".into(),
        read_only: false,
    });
    binds.extend(spec.volumes.iter().map(|volume| volume.bind.clone()));
    Ok(Isolation {
        root,
        binds,
        own_pids,
        own_ipc,
        cgroups: Cgroup::of(run)
            .create(&spec.resources, spec.is_memory_unlimited)
            .map_err(setup_failure)?,
        capabilities: if is_root { defaults & !dropped | added } else { added },
    })
}

fn capability_bits(names: impl IntoIterator<Item = impl AsRef<str>>) -> StartResult<u64> {
    names.into_iter().try_fold(0, |bits, written| {
        let name = capability_name(written.as_ref());
        match CAPABILITIES.iter().position(|known| *known == name) {
            Some(number) => Ok(bits | 1 << number),
            None if name == "all" => Ok(u64::MAX),
            None => Err(permanent(format!("`{}` is not a capability", written.as_ref()))),
        }
    })
}

/// `/etc/resolv.conf` is often a link into `/run`, so the file is mounted at the link's target.
fn resolv_conf_bind(run: &Run, spec: &TaskSpec) -> std::io::Result<Option<Bind>> {
    let Ok(target) = fs::canonicalize("/etc/resolv.conf") else { return Ok(None) };
    let source = match (&spec.dns, &spec.network) {
        (_, Some(network)) => network.resolver.clone(),
        (Some(dns), None) => {
            let path = run.record_folder.join("resolv.conf");
            fs::write(&path, resolv_conf_text(dns, &fs::read_to_string(&target)?))?;
            fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
            path
        }
        (None, None) => target.clone(),
    };
    Ok(Some(Bind { source, target, read_only: true }))
}

/// Settings that the `dns` block leaves out are copied from the host's file.
fn resolv_conf_text(dns: &Dns, host_text: &str) -> String {
    let mut lines = Vec::new();
    for (keyword, values) in
        [("nameserver", &dns.servers), ("search", &dns.searches), ("options", &dns.options)]
    {
        if values.is_empty() {
            lines.extend(
                host_text.lines().filter(|line| line.starts_with(keyword)).map(String::from),
            );
        } else if keyword == "nameserver" {
            lines.extend(values.iter().map(|server| format!("{keyword} {server}")));
        } else {
            lines.push(format!("{keyword} {}", values.join(" ")));
        }
    }
    lines.join("\n") + "\n"
}
