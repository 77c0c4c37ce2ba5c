//! Replaces a file in one step.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// What a write must survive.
#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    /// The bytes are on disk when the write returns.
    PowerCut,
    /// The write does not wait for the disk, so a power cut may lose it.
    Crash,
}

/// The file holds either its old bytes or all of the new ones, and only its owner can read it.
pub fn write_atomically(path: &Path, bytes: &[u8], durability: Durability) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let prefix = format!(".{:.48}.trueup-", path.file_name().unwrap_or_default().to_string_lossy());
    remove_leftovers(folder, &prefix);
    // tempfile's own way of creating it would put the temporary name into the user's error.
    let create = |path: &Path| File::options().write(true).create_new(true).mode(0o600).open(path);
    let mut temporary = tempfile::Builder::new().prefix(&prefix).make_in(folder, create)?;
    let _ = temporary.as_file().try_lock();
    temporary.as_file_mut().write_all(bytes)?;
    let must_sync = durability == Durability::PowerCut;
    if must_sync {
        temporary.as_file().sync_all()?;
    }
    temporary.persist(&path)?;
    if must_sync {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}

/// A writer that was killed has left its temporary file, which may hold secrets. A writer that is
/// still at work holds a lock on its own.
fn remove_leftovers(folder: &Path, prefix: &str) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(prefix)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_file_that_others_could_read_is_replaced_by_a_private_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        fs::write(&path, "a longer, older text").unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();

        write_atomically(&path, b"new", Durability::PowerCut).unwrap();

        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_write_that_fails_leaves_no_temporary_file() {
        let folder = tempfile::tempdir().unwrap();
        let taken = folder.path().join("a-folder");
        fs::create_dir(&taken).unwrap();

        assert!(write_atomically(&taken, b"new", Durability::Crash).is_err());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        let error =
            write_atomically(&folder.path().join("absent/file"), b"new", Durability::PowerCut)
                .unwrap_err();
        assert_eq!(error.to_string(), "No such file or directory (os error 2)");
    }

    #[test]
    fn the_next_write_removes_what_a_killed_writer_left_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let names = [".key.trueup-killed", ".key.trueup-active", ".other.trueup-killed", "key.new"];
        let files = names.map(|name| File::create(folder.path().join(name)).unwrap());
        files[1].lock().unwrap();

        write_atomically(&folder.path().join("key"), b"new", Durability::Crash).unwrap();

        assert_eq!(names.map(|name| folder.path().join(name).exists()), [false, true, true, true]);
    }
}
