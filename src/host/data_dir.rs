//! The data folder: where it is, who may enter it, and who holds it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, fcntl_getlk, geteuid};

const SOCKET: &str = "agent.sock";
const LOCK: &str = "agent.lock";
const SETTINGS: &str = "agent.hcl";
/// What `sockaddr_un` has room for.
const MAX_SOCKET_PATH: usize = 107;

#[derive(Debug, thiserror::Error)]
pub enum DataDirError {
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{} {why}, so it cannot be the data folder; name another with --data-dir", path.display())]
    UnfitFolder { path: PathBuf, why: &'static str },
    #[error("an agent already runs on this data folder, as process {0}")]
    AlreadyRunning(i32),
}

impl DataDirError {
    pub fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::File { path: path.into(), cause }
    }
}

#[derive(Clone, Debug)]
pub struct DataDir(PathBuf);

/// A name for the socket that stays short enough however deep the data folder is.
pub struct Socket {
    pub path: PathBuf,
    _folder: Option<File>,
}

impl DataDir {
    pub const KEYRING_FILE_NAME: &str = "cluster.key";

    /// Creates nothing.
    pub fn locate(chosen: Option<&Path>) -> Result<Self, DataDirError> {
        let variable =
            |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let path = match chosen {
            Some(path) => std::path::absolute(path).map_err(DataDirError::at(path))?,
            None if geteuid().is_root() => "/var/lib/trueup".into(),
            None => variable("XDG_STATE_HOME")
                .or_else(|| {
                    Some(std::env::home_dir().filter(|it| it.is_absolute())?.join(".local/state"))
                })
                .ok_or(DataDirError::UnfitFolder { path: "$HOME".into(), why: "is not set" })?
                .join("trueup"),
        };
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn state_file(&self) -> PathBuf {
        self.0.join("state.redb")
    }

    pub fn membership_file(&self) -> PathBuf {
        self.0.join("member.json")
    }

    pub fn member_key_file(&self) -> PathBuf {
        self.0.join("member.key")
    }

    pub fn assignment_file(&self) -> PathBuf {
        self.0.join("assignment.json")
    }

    pub fn settings_file(&self) -> PathBuf {
        self.0.join(SETTINGS)
    }

    pub fn log_file(&self) -> PathBuf {
        self.0.join("agent.log")
    }

    pub fn socket(&self) -> Result<Socket, DataDirError> {
        let path = self.0.join(SOCKET);
        if path.as_os_str().len() <= MAX_SOCKET_PATH {
            return Ok(Socket { path, _folder: None });
        }
        let folder = File::open(&self.0).map_err(DataDirError::at(&self.0))?;
        Ok(Socket {
            path: format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into(),
            _folder: Some(folder),
        })
    }

    /// Whoever can reach the socket can run anything as this user, so nobody else may enter.
    pub fn prepare(&self) -> Result<(), DataDirError> {
        let failed = || DataDirError::at(&self.0);
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).map_err(failed())?;
        let found = fs::metadata(&self.0).map_err(failed())?;
        let unfit = |why| Err(DataDirError::UnfitFolder { path: self.0.clone(), why });
        if found.uid() != geteuid().as_raw() {
            return unfit("belongs to another user");
        }
        if found.mode() & 0o077 == 0 {
            return Ok(());
        }
        let mut names =
            fs::read_dir(&self.0).map_err(failed())?.flatten().map(|entry| entry.file_name());
        if !names.all(|name| name == SETTINGS || name == Self::KEYRING_FILE_NAME)
            && !self.0.join(LOCK).exists()
        {
            return unfit("is open to other users and holds other files");
        }
        fs::set_permissions(&self.0, fs::Permissions::from_mode(0o700)).map_err(failed())
    }

    /// Held for as long as the returned file is open, and released by the kernel on any exit.
    pub fn lock(&self) -> Result<File, DataDirError> {
        let path = self.0.join(LOCK);
        let file = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .map_err(DataDirError::at(&path))?;
        match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(file),
            Err(refused) => Err(match self.agent_pid()? {
                Some(pid) => DataDirError::AlreadyRunning(pid),
                None => DataDirError::at(path)(refused.into()),
            }),
        }
    }

    /// The process that holds the lock; zero if it is in another pid namespace. Not for the agent
    /// itself, whose lock would end when this closes the file.
    pub fn agent_pid(&self) -> Result<Option<i32>, DataDirError> {
        let held = self.held_lock().map_err(DataDirError::at(&self.0.join(LOCK)))?;
        Ok(held.map(|(_, lock)| lock.pid.map_or(0, |pid| pid.as_raw_nonzero().get())))
    }

    fn held_lock(&self) -> io::Result<Option<(File, Flock)>> {
        let file = match File::open(self.0.join(LOCK)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        Ok(fcntl_getlk(&file, &Flock::from(FlockType::WriteLock))?.map(|lock| (file, lock)))
    }

    /// The lock file of the agent that runs now. While it is open, no other file gets its inode.
    pub fn lock_in_use(&self) -> Option<File> {
        self.held_lock().ok()?.map(|(file, _)| file)
    }

    /// False once the folder that had this lock file has been removed, emptied or replaced.
    pub fn still_has(&self, lock: &File) -> bool {
        let [now, then] = [fs::metadata(self.0.join(LOCK)), lock.metadata()]
            .map(|it| it.ok().map(|it| (it.dev(), it.ino())));
        now == then
    }

    fn no_restart_file(&self) -> PathBuf {
        self.0.join("no-restart")
    }

    /// Why a watcher should not start the agent again, if there is a reason.
    pub fn reason_not_to_restart(&self) -> Option<String> {
        fs::read_to_string(self.no_restart_file()).ok()
    }

    pub fn set_reason_not_to_restart(&self, reason: Option<&str>) -> Result<(), DataDirError> {
        let path = self.no_restart_file();
        match reason {
            Some(reason) => fs::write(&path, reason),
            None if path.exists() => fs::remove_file(&path),
            None => Ok(()),
        }
        .map_err(DataDirError::at(&path))
    }
}
