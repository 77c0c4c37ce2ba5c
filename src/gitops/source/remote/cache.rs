//! Where a remote's commits are kept between fetches. It can be deleted at any time.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use tempfile::TempDir;

/// The lock is polled, because there is no call that waits for a file lock with a deadline.
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug)]
pub struct Cache {
    /// A bare repository.
    pub(super) folder: PathBuf,
    /// Holds `folder` when the user's cache folder cannot be written.
    _temp_dir: Option<Arc<TempDir>>,
}

impl Cache {
    pub(super) fn of(url: &str) -> io::Result<Self> {
        let name = hex::encode(&Sha256::digest(url)[..16]);
        let usable = |base: PathBuf| {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&base).ok()?;
            lock_file(&base.join(&name)).ok().map(|_| base.join(&name))
        };
        if let Some(folder) = cache_home().and_then(|home| usable(home.join("trueup/git"))) {
            return Ok(Self { folder, _temp_dir: None });
        }
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let temp_dir = tempfile::Builder::new().permissions(private).tempdir()?;
        Ok(Self { folder: temp_dir.path().join(name), _temp_dir: Some(temp_dir.into()) })
    }

    pub(super) fn lock(&self, deadline: Instant) -> io::Result<File> {
        let file = lock_file(&self.folder)?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if Instant::now() >= deadline => {
                    return Err(io::Error::other("another command is still fetching it"));
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_POLL_INTERVAL),
            }
        }
    }

    pub fn discard(&self, timeout: Duration) {
        if let Ok(_lock) = self.lock(Instant::now() + timeout) {
            // If something cannot be removed, the next fetch fails and reports it.
            let _ = fs::remove_dir_all(&self.folder);
        }
    }
}

fn lock_file(folder: &Path) -> io::Result<File> {
    File::create(folder.with_extension("lock"))
}

fn cache_home() -> Option<PathBuf> {
    let from_env = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let default = std::env::home_dir().map(|home| home.join(".cache"));
    from_env.into_iter().chain(default).find(|path| path.is_absolute())
}
