//! Starts a process with the task's user, environment, cgroups and capabilities.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use nix::sys::signal::SigSet;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::process::{Gid, Pid, Resource, Rlimit, Uid, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::protocol::{LaunchSpec, UserIds};
use super::setup_error::{SetupContext, SetupError};

pub struct Spawner {
    launch: Arc<LaunchSpec>,
    /// The `cgroup.procs` files. They are opened before the root changes, while the host's files
    /// can still be reached.
    cgroups: Arc<[File]>,
}

impl Spawner {
    pub fn new(launch: Arc<LaunchSpec>) -> Result<Self, SetupError> {
        let open = |cgroup: &std::path::PathBuf| {
            let members = File::options().write(true).open(cgroup.join("cgroup.procs"));
            members.context(format_args!("join {}", cgroup.display()))
        };
        let cgroups = launch.isolation.iter().flat_map(|isolation| &isolation.cgroups);
        Ok(Self { cgroups: cgroups.map(open).collect::<Result<_, _>>()?, launch })
    }

    /// `stdio` is standard input, output and error.
    pub fn spawn(
        &self,
        argv: &[String],
        stdio: [OwnedFd; 3],
        terminal: bool,
    ) -> Result<Pid, SetupError> {
        let (program, arguments) = argv
            .split_first()
            .ok_or(io::ErrorKind::InvalidInput)
            .context("run an empty command")?;
        let work_dir = &self.launch.work_dir;
        std::fs::metadata(work_dir).context(format_args!("work in {}", work_dir.display()))?;
        if let Some(user) = &self.launch.user {
            // Without this the task could write to its output, but not open /dev/stdout.
            for descriptor in &stdio {
                let kind = rustix::fs::fstat(descriptor).map(|stat| stat.st_mode & libc::S_IFMT);
                if terminal || kind == Ok(libc::S_IFIFO) {
                    let _ = std::os::unix::fs::fchown(descriptor, Some(user.uid), None);
                }
            }
        }
        let [stdin, stdout, stderr] = stdio;
        let mut command = Command::new(self.locate(program));
        command.arg0(program).args(arguments).env_clear().envs(&self.launch.env);
        command.current_dir(work_dir).stdin(stdin).stdout(stdout).stderr(stderr);
        let (launch, cgroups) = (self.launch.clone(), self.cgroups.clone());
        // SAFETY: the supervisor has one thread, so its forked child may call anything.
        unsafe { command.pre_exec(move || prepare_child(&launch, &cgroups, terminal)) };
        let child = command.spawn().context(format_args!("run `{program}`"))?;
        Ok(Pid::from_child(&child))
    }

    /// As in Nomad, the task's own folders come before `PATH`.
    fn locate(&self, program: &str) -> std::path::PathBuf {
        let local = self.launch.env.get("NOMAD_TASK_DIR").map(Path::new);
        let folders = local.into_iter().flat_map(|local| local.ancestors().take(2));
        let own = folders.map(|folder| folder.join(program)).find(|path| path.is_file());
        own.unwrap_or_else(|| program.into())
    }
}

/// Runs in the child, between fork and exec.
fn prepare_child(launch: &LaunchSpec, cgroups: &[File], terminal: bool) -> io::Result<()> {
    rustix::process::setsid()?;
    if terminal {
        rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
    }
    // The task must not inherit the signals that the supervisor blocks.
    SigSet::empty().thread_set_mask()?;
    let open_files = Rlimit { current: launch.open_files, ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, open_files)?;
    for mut members in cgroups {
        members.write_all(b"0")?;
    }
    if let Some(adjustment) = launch.oom_score_adj {
        std::fs::write("/proc/self/oom_score_adj", adjustment.to_string())?;
    }
    match &launch.isolation {
        Some(isolation) => {
            confine(launch.user.as_ref(), isolation.capabilities)?;
            enter_as_task(&launch.work_dir)
        }
        None => launch.user.as_ref().map_or(Ok(()), switch_user),
    }
}

/// Enters the working folder with the task's own rights. The supervisor's would lead past closed
/// folders, and the links in `/proc` would lead out of the task's root.
fn enter_as_task(folder: &Path) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder =
        rustix::fs::openat2(CWD, folder, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS)?;
    Ok(rustix::process::fchdir(folder)?)
}

fn switch_user(user: &UserIds) -> io::Result<()> {
    let groups: Vec<_> = user.groups.iter().map(|&gid| Gid::from_raw(gid)).collect();
    rustix::thread::set_thread_groups(&groups)?;
    rustix::thread::set_thread_gid(Gid::from_raw(user.gid))?;
    Ok(rustix::thread::set_thread_uid(Uid::from_raw(user.uid))?)
}

/// Leaves the process with the capabilities in `kept` and no way to gain others.
fn confine(user: Option<&UserIds>, kept: u64) -> io::Result<()> {
    let kept =
        CapabilitySet::from_bits_retain(kept) & rustix::thread::capabilities(None)?.permitted;
    let each = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for dropped in each.clone().filter(|one| !kept.contains(*one)) {
        match rustix::thread::remove_capability_from_bounding_set(dropped) {
            // INVAL means that this kernel has no capability with that number.
            Ok(()) | Err(rustix::io::Errno::INVAL) => {}
            Err(error) => return Err(error.into()),
        }
    }
    rustix::thread::set_keep_capabilities(true)?;
    user.map_or(Ok(()), switch_user)?;
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: kept };
    rustix::thread::set_capabilities(None, sets)?;
    for one in each.filter(|one| kept.contains(*one)) {
        rustix::thread::configure_capability_in_ambient_set(one, true)?;
    }
    Ok(rustix::thread::set_no_new_privs(true)?)
}
