//! Gives an `exec` task its own namespaces and root. The supervisor enters them first and acts as
//! the init process, so the task gets ordinary signal handling and its mounts vanish when it ends.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use rustix::fs::CWD;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount,
};
use rustix::thread::LinkNameSpaceType;

use super::protocol::{Bind, Isolation, UserIds};
use super::setup_error::{SetupContext, SetupError};

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];

pub fn join_network(namespace: &Path) -> Result<(), SetupError> {
    let step = "join the group's network";
    let namespace = File::open(namespace).context(step)?;
    rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
        .context(step)
}

fn unshare(flags: libc::c_int) -> io::Result<()> {
    // SAFETY: only namespace flags are passed, which leave memory and descriptors alone.
    if unsafe { libc::unshare(flags) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Forks into a new pid namespace. This returns in the child, which is process 1 there, and the
/// parent exits.
pub fn become_init() -> Result<(), SetupError> {
    unshare(libc::CLONE_NEWPID).context("make a pid namespace")?;
    // SAFETY: the supervisor has one thread, so the child is a whole copy of it.
    match unsafe { libc::fork() } {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()).context("enter the pid namespace"),
        // SAFETY: the child owns everything from here on, so there is nothing to flush.
        _ => unsafe { libc::_exit(0) },
    }
}

pub fn enter_root(isolation: &Isolation) -> Result<(), SetupError> {
    let ipc = if isolation.own_ipc { libc::CLONE_NEWIPC } else { 0 };
    unshare(libc::CLONE_NEWNS | ipc).context("make a mount namespace")?;
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context("keep the task's mounts from the host")?;

    // Sources are cloned before the root changes and attached afterwards, so a link in a target
    // path can only lead somewhere inside the task's root.
    let device = |name| Path::new("/dev").join(name);
    let devices =
        DEVICES.map(|name| Bind { source: device(name), target: device(name), read_only: false });
    let mut trees = Vec::new();
    for (binds, restrictions) in [(&devices[..], 0), (&isolation.binds, libc::MOUNT_ATTR_NODEV)] {
        for bind in binds {
            let tree = detach(bind, restrictions)
                .context(format_args!("mount {}", bind.source.display()))?;
            trees.push((tree, &bind.target));
        }
    }
    pivot(&isolation.root).context("make the task's root")?;
    // The links in `/proc` do lead outside, through the supervisor's descriptors.
    mount("tmpfs", "/proc", "tmpfs", MountFlags::RDONLY, c"").context("cover /proc")?;
    for (tree, target) in trees {
        attach(&tree, target).context(format_args!("mount at {}", target.display()))?;
    }
    rustix::mount::unmount("/proc", UnmountFlags::DETACH).context("uncover /proc")?;
    protect_kernel_settings().context("protect /proc")?;
    // A task that runs as root must not reach the host through the supervisor's descriptors.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
        .context("protect the supervisor")
}

/// Lets `user` reach `folder`. Other users cannot enter the data folder, and so could not reach a
/// task's own folders inside it. In a mount namespace that only this task sees, the closed folder
/// is covered by a tmpfs that holds nothing but `folder`.
pub fn expose_folder(folder: &Path, user: &UserIds) -> io::Result<()> {
    let is_closed = |ancestor: &&Path| {
        fs::metadata(ancestor).is_ok_and(|it| {
            let in_group = it.gid() == user.gid || user.groups.contains(&it.gid());
            let search = if it.uid() == user.uid {
                0o100
            } else if in_group {
                0o010
            } else {
                0o001
            };
            user.uid != 0 && it.mode() & search == 0
        })
    };
    let Some(closed) = folder.ancestors().filter(is_closed).last() else {
        return Ok(());
    };
    unshare(libc::CLONE_NEWNS)?;
    rustix::mount::mount_change(
        "/",
        MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
    )?;
    let tree = detach(&Bind { source: folder.into(), target: folder.into(), read_only: false }, 0)?;
    mount("tmpfs", closed, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")?;
    attach(&tree, folder)
}

/// Clones the mounts at `bind.source` as a detached tree. `restrictions` are further `MOUNT_ATTR_*`
/// flags to set on it.
fn detach(bind: &Bind, restrictions: u64) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = rustix::mount::open_tree(CWD, &bind.source, flags)?;
    let read_only = if bind.read_only { libc::MOUNT_ATTR_RDONLY } else { 0 };
    let attr_set = libc::MOUNT_ATTR_NOSUID | restrictions | read_only;
    let attributes = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let whole_tree = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the path and the attributes outlive the call, and `size` is the size of the
    // attributes.
    let result = unsafe {
        let (call, size) = (libc::SYS_mount_setattr, size_of_val(&attributes));
        libc::syscall(call, tree.as_raw_fd(), c"".as_ptr(), whole_tree, &raw const attributes, size)
    };
    if result == 0 { Ok(tree) } else { Err(io::Error::last_os_error()) }
}

fn attach(tree: &OwnedFd, target: &Path) -> io::Result<()> {
    if rustix::fs::fstat(tree)?.st_mode & libc::S_IFMT == libc::S_IFDIR {
        fs::create_dir_all(target)?;
    } else if !target.exists() {
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create(target)?;
    }
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    Ok(rustix::mount::move_mount(tree, "", CWD, target, flags)?)
}

fn pivot(root: &Path) -> io::Result<()> {
    let plain = MountFlags::NOSUID | MountFlags::NODEV;
    mount("tmpfs", root, "tmpfs", plain, c"mode=1777")?;
    std::env::set_current_dir(root)?;
    for (kind, folder, flags, options) in [
        ("proc", "proc", plain | MountFlags::NOEXEC, c""),
        ("sysfs", "sys", plain | MountFlags::RDONLY, c""),
        ("devpts", "dev/pts", MountFlags::NOSUID, c"newinstance,ptmxmode=0666,mode=0620"),
        ("tmpfs", "dev/shm", plain, c"mode=1777"),
    ] {
        fs::create_dir_all(folder)?;
        mount(kind, folder, kind, flags, options)?;
    }
    for (link, target) in [
        ("dev/fd", "/proc/self/fd"),
        ("dev/stdin", "fd/0"),
        ("dev/stdout", "fd/1"),
        ("dev/stderr", "fd/2"),
        ("dev/ptmx", "pts/ptmx"),
    ] {
        symlink(target, link)?;
    }
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}

/// Makes these paths read-only, because a process that runs as root can write to them without any
/// capability.
fn protect_kernel_settings() -> io::Result<()> {
    for path in ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs"] {
        let bind = Bind { source: path.into(), target: path.into(), read_only: true };
        if bind.source.exists() {
            attach(&detach(&bind, 0)?, &bind.target)?;
        }
    }
    Ok(())
}
