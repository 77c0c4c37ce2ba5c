//! Creates an allocation's folders, and deletes them.
//!
//! Tasks write in these folders, perhaps as another user, so no symbolic link in them is followed.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, UnmountFlags};

use super::migration;
use super::plan::{DesiredState, DiskLabel};
use super::remove_tree::remove_tree;
use super::sticky;
use super::store::Store;
use crate::agent::node::driver::{Run, permanent};
use crate::agent::node::lifecycle::StartFailure;
use crate::model::Task;

/// With this mode anyone may add to a folder, but nobody may replace what the agent put there.
const STICKY_MODE: u32 = 0o1777;
const OPEN_MODE: u32 = 0o777;

/// The folders to create for one task. The first task to start also creates the allocation's.
pub struct FolderPlan {
    store: Store,
    run: Arc<Run>,
    /// The folders of the allocations whose data this one takes over, newest first.
    ancestors: Vec<PathBuf>,
    label: Option<DiskLabel>,
    secrets_mb: i64,
    /// The dispatch payload: its path in `local`, and its content.
    payload: Option<(PathBuf, Vec<u8>)>,
}

impl FolderPlan {
    pub fn new(
        store: &Store,
        desired: &DesiredState,
        task: &Task,
        run: Arc<Run>,
    ) -> Result<Self, StartFailure> {
        let job = &desired.assigned.job;
        let group = job.group(&desired.assigned.alloc.task_group);
        let tasks: Vec<_> =
            group.iter().flat_map(|it| &it.tasks).map(|it| it.name.clone()).collect();
        let is_invalid = |name: &&String| {
            name.contains('/') || ["", ".", "..", "alloc"].contains(&name.as_str())
        };
        if let Some(name) = tasks.iter().find(is_invalid) {
            return Err(permanent(format!("`{name}` cannot be the name of a task's folder")));
        }
        let payload = match (&task.dispatch_payload, &job.payload) {
            (Some(wanted), Some(encoded)) if !encoded.is_empty() => {
                let content = base64::engine::general_purpose::STANDARD.decode(encoded);
                Some((
                    wanted.file.clone().into(),
                    content.map_err(|_| permanent("the payload is not base64"))?,
                ))
            }
            _ => None,
        };
        let alloc = &desired.assigned.alloc;
        let copied =
            alloc.copies_from.as_ref().map(|_| migration::received_folder(store, &alloc.id));
        Ok(Self {
            store: store.clone(),
            run,
            ancestors: copied
                .into_iter()
                .chain(desired.ancestors.iter().map(|id| store.alloc_folder(id)))
                .collect(),
            label: desired.label.clone(),
            secrets_mb: task.resources.as_ref().and_then(|it| it.secrets_mb).unwrap_or(0).max(1),
            payload,
        })
    }

    /// Creates whatever does not exist yet, so it is safe to repeat.
    pub fn create(self) -> io::Result<()> {
        let (root, task_folder) = (&self.run.alloc_folder, self.run.task_folder());
        create_roots(&self.run)?;
        create_folder(&root.join("alloc"), STICKY_MODE)?;
        self.label
            .iter()
            .try_for_each(|label| sticky::write_label(&self.store, &self.run.alloc, label))?;
        sticky::take_over(root, &self.ancestors, |parent| create_folder(parent, STICKY_MODE))?;
        for (parent, name, mode) in [
            (root, "alloc/data", OPEN_MODE),
            (root, "alloc/logs", STICKY_MODE),
            (root, "alloc/tmp", STICKY_MODE),
            (root, &self.run.task, STICKY_MODE),
            (&task_folder, "local", OPEN_MODE),
            (&task_folder, "secrets", OPEN_MODE),
            (&task_folder, "tmp", STICKY_MODE),
        ] {
            create_folder(&parent.join(name), mode)?;
        }
        let secrets = task_folder.join("secrets");
        if rustix::process::geteuid().is_root() && !is_mount_point(&secrets) {
            // Where even root may not mount, `secrets` stays a plain folder, as it does for other
            // users.
            let options = std::ffi::CString::new(format!("size={}m,mode=777", self.secrets_mb))?;
            let flags = MountFlags::NOEXEC | MountFlags::NOSUID | MountFlags::NODEV;
            let _ = rustix::mount::mount("tmpfs", &secrets, "tmpfs", flags, options.as_c_str());
        }
        match &self.payload {
            Some((path, content)) => write_below(&task_folder.join("local"), path, content),
            None => Ok(()),
        }
    }
}

/// Creates the allocation's folder, and the one for the records of the run.
pub fn create_roots(run: &Run) -> io::Result<()> {
    fs::create_dir_all(&run.record_folder)?;
    create_folder(&run.alloc_folder, 0o755)
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.is_dir())
}

fn create_folder(folder: &Path, mode: u32) -> io::Result<()> {
    match fs::create_dir(folder) {
        Ok(()) => {
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            Ok(rustix::fs::fchmod(rustix::fs::open(folder, flags, Mode::empty())?, mode.into())?)
        }
        Err(_) if is_folder(folder) => Ok(()),
        Err(error) => Err(io::Error::new(error.kind(), format!("{}: {error}", folder.display()))),
    }
}

fn write_below(folder: &Path, path: &Path, content: &[u8]) -> io::Result<()> {
    let outside = || io::Error::other(format!("{} is not a file in `local`", path.display()));
    let open = |parent: &File, name: &std::ffi::OsStr, flags| {
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        rustix::fs::openat(parent, name, flags, 0o644.into()).map(File::from)
    };
    let mut parent = File::open(folder)?;
    for part in path.parent().ok_or_else(outside)?.components() {
        match part {
            Component::CurDir => {}
            Component::Normal(name) => {
                let is_new = rustix::fs::mkdirat(&parent, name, OPEN_MODE.into()).is_ok();
                parent = open(&parent, name, OFlags::DIRECTORY)?;
                if is_new {
                    parent.set_permissions(Permissions::from_mode(OPEN_MODE))?;
                }
            }
            _ => return Err(outside()),
        }
    }
    let name = path.file_name().ok_or_else(outside)?;
    let _ = rustix::fs::unlinkat(&parent, name, rustix::fs::AtFlags::empty());
    let mut file = open(&parent, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    file.write_all(content)
}

fn is_mount_point(folder: &Path) -> bool {
    let device = |path: &Path| path.symlink_metadata().map(|it| it.dev()).ok();
    device(folder).is_some() && device(folder) != folder.parent().and_then(device)
}

/// Unmounts and deletes a task's `secrets` folder, so that secrets do not outlast their task.
pub fn release_secrets(task_folder: &Path) {
    let secrets = task_folder.join("secrets");
    if is_mount_point(&secrets) {
        let _ = rustix::mount::unmount(&secrets, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    }
    if !is_mount_point(&secrets) {
        let _ = remove_tree(&secrets);
    }
}

pub fn mount_points() -> io::Result<Vec<PathBuf>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let table = String::from_utf8_lossy(&table);
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    let unescape = |path: &str| {
        escapes.iter().fold(path.to_owned(), |path, (code, it)| path.replace(code, it))
    };
    Ok(table.lines().filter_map(|line| Some(unescape(line.split(' ').nth(4)?).into())).collect())
}

/// Deletes a folder. Anything mounted below it is somebody else's data, so it is unmounted first,
/// and nothing is deleted if that fails.
pub fn delete(folder: &Path, mount_points: &[PathBuf]) -> io::Result<()> {
    for mounted in mount_points.iter().rev().filter(|path| path.starts_with(folder)) {
        match rustix::mount::unmount(mounted, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            // These errors mean that it was already unmounted.
            Ok(()) | Err(rustix::io::Errno::INVAL | rustix::io::Errno::NOENT) => {}
            Err(error) => {
                return Err(io::Error::other(format!("{} is mounted: {error}", mounted.display())));
            }
        }
    }
    remove_tree(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_cannot_be_led_out_of_its_folder() {
        let root = tempfile::tempdir().unwrap();
        let (local, other) = (root.path().join("local"), root.path().join("other"));
        fs::create_dir(&local).and(fs::create_dir(&other)).unwrap();
        std::os::unix::fs::symlink(&other, local.join("link")).unwrap();

        for path in ["../other/file", "link/file", other.join("file").to_str().unwrap(), ""] {
            assert!(write_below(&local, Path::new(path), b"x").is_err(), "{path}");
        }
        assert!(!other.join("file").exists());
        write_below(&local, Path::new("./in/put.json"), b"x").unwrap();
        assert_eq!(fs::read(local.join("in/put.json")).unwrap(), b"x");
    }
}
