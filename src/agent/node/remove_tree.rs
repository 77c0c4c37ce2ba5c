//! Deletes a tree of folders that a task has made, however deep it is. The standard library's
//! function recurses, so a deep tree would overflow the stack and end the agent.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, chmodat, fchmod, openat, renameat, unlinkat};
use rustix::io::{Errno, Result};

/// A folder below this depth is moved to the top, and deleted from there in the next round.
const MAX_DEPTH: usize = 32;

/// It follows no symbolic link, and a path that does not exist is no error.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let name = CString::new(path.as_os_str().as_bytes())?;
    let top = match open_folder(CWD, &name) {
        Err(Errno::NOENT) => return Ok(()),
        Err(Errno::NOTDIR | Errno::LOOP) => return Ok(unlinkat(CWD, &name, AtFlags::empty())?),
        top => top?,
    };
    while empty(top.as_fd(), top.as_fd(), 0)? {}
    Ok(unlinkat(CWD, &name, AtFlags::REMOVEDIR)?)
}

/// Some tools leave read-only folders behind, which their owner cannot empty.
fn open_folder(parent: BorrowedFd, name: &CStr) -> Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let open = || openat(parent, name, flags, Mode::empty());
    let folder = match open() {
        Err(Errno::ACCESS) => {
            chmodat(parent, name, Mode::RWXU, AtFlags::empty()).and_then(|()| open())?
        }
        folder => folder?,
    };
    // Another user's folder may be open to all already.
    let _ = fchmod(&folder, Mode::RWXU);
    Ok(folder)
}

/// Returns whether it has moved a folder to the top.
fn empty(top: BorrowedFd, folder: BorrowedFd, depth: usize) -> Result<bool> {
    let mut has_moved = false;
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if [c".", c".."].contains(&name) {
            continue;
        }
        match unlinkat(folder, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => continue,
            Err(Errno::ISDIR) => {}
            Err(error) => return Err(error),
        }
        let below = open_folder(folder, name)?;
        if depth < MAX_DEPTH {
            has_moved |= empty(top, below.as_fd(), depth + 1)?;
            unlinkat(folder, name, AtFlags::REMOVEDIR)?;
        } else {
            renameat(folder, name, top, uuid::Uuid::new_v4().to_string())?;
            has_moved = true;
        }
    }
    Ok(has_moved)
}

#[cfg(test)]
mod tests {
    use rustix::fs::{mkdirat, symlinkat};

    use super::*;

    #[test]
    fn a_deep_tree_is_deleted_and_what_its_links_lead_to_is_not() {
        let root = tempfile::tempdir().unwrap();
        let (tree, kept) = (root.path().join("tree"), root.path().join("kept"));
        [&tree, &kept].into_iter().for_each(|it| std::fs::create_dir(it).unwrap());
        std::fs::write(kept.join("file"), "").unwrap();
        let mut folder = OwnedFd::from(std::fs::File::open(&tree).unwrap());
        for _ in 0..20_000 {
            mkdirat(&folder, "d", Mode::RWXU).unwrap();
            folder = open_folder(folder.as_fd(), c"d").unwrap();
        }
        symlinkat(&kept, &folder, "link").unwrap();
        // Each deletion would look through the whole chain above a folder that is still open.
        drop(folder);
        remove_tree(&tree).unwrap();
        assert!(!tree.exists() && kept.join("file").exists());
    }
}
