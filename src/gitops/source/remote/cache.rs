//! Where a remote's commits are kept between fetches. It can be deleted at any time.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use tempfile::TempDir;

/// A lock cannot be waited for with a deadline.
const LOOK_AGAIN: Duration = Duration::from_millis(20);

#[derive(Clone, Debug)]
pub struct Cache {
    /// A bare repository.
    pub(super) folder: PathBuf,
    /// Used where the user's cache folder cannot be written.
    _stand_in: Option<Arc<TempDir>>,
}

impl Cache {
    pub(super) fn of(url: &str) -> io::Result<Self> {
        let name = hex::encode(&Sha256::digest(url)[..16]);
        let usable = |base: PathBuf| {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&base).ok()?;
            lock_file(&base.join(&name)).ok().map(|_| base.join(&name))
        };
        if let Some(folder) = cache_home().and_then(|home| usable(home.join("trueup/git"))) {
            return Ok(Self { folder, _stand_in: None });
        }
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let stand_in = tempfile::Builder::new().permissions(private).tempdir()?;
        Ok(Self { folder: stand_in.path().join(name), _stand_in: Some(stand_in.into()) })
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
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOOK_AGAIN),
            }
        }
    }

    pub fn discard(&self, patience: Duration) {
        if let Ok(_lock) = self.lock(Instant::now() + patience) {
            // What cannot be removed makes the next fetch fail, with its own message.
            let _ = fs::remove_dir_all(&self.folder);
        }
    }
}

fn lock_file(folder: &Path) -> io::Result<File> {
    File::create(folder.with_extension("lock"))
}

fn cache_home() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let default = std::env::home_dir().map(|home| home.join(".cache"));
    named.into_iter().chain(default).find(|path| path.is_absolute())
}
