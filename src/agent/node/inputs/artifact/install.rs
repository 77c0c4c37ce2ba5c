//! Moves a fetched tree into a task's folder, replacing the files that are already there.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use rustix::fs::{AtFlags, Dir, FileType, Gid, Uid};

use crate::agent::node::inputs::task_path::{FileOwner, TaskPath, create_at, open_subfolder};

const MAX_DEPTH: usize = 100;

pub fn install(
    tree: &TaskPath,
    destination: &TaskPath,
    as_file: bool,
    owner: FileOwner,
) -> io::Result<()> {
    let from = tree
        .open_folder(None)
        .map_err(|error| io::Error::other(format!("the part after `//`: {error}")))?;
    if !as_file {
        return merge(&from, &destination.open_folder(Some(0o755))?, destination.depth(), owner);
    }
    match &names_in(&from)?[..] {
        [name] if kind_of(&from, name)?.is_file() => {
            let (into, new_name) = destination.open_parent(Some(0o755))?;
            move_entry(&from, name, &into, new_name, owner)
        }
        _ => Err(io::Error::other("mode is \"file\", and it does not hold exactly one file")),
    }
}

fn names_in(folder: &File) -> io::Result<Vec<OsString>> {
    let names = Dir::read_from(folder)?
        .map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
    names.filter(|name| !name.as_ref().is_ok_and(|it: &OsString| it == "." || it == "..")).collect()
}

fn kind_of(folder: &File, name: &OsStr) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(
        rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode,
    ))
}

/// `depth` is how far `into` lies below the task's folder.
fn merge(from: &File, into: &File, depth: usize, owner: FileOwner) -> io::Result<()> {
    if depth > MAX_DEPTH {
        return Err(io::Error::other(format!("its folders nest deeper than {MAX_DEPTH}")));
    }
    for name in names_in(from)? {
        let kind = kind_of(from, &name)?;
        if kind.is_dir() {
            let inner = open_subfolder(into, &name, Some(0o755))?;
            std::os::unix::fs::fchown(&inner, owner.0, owner.1)?;
            merge(&open_subfolder(from, &name, None)?, &inner, depth + 1, owner)?;
            continue;
        }
        if kind.is_symlink() {
            let target = rustix::fs::readlinkat(from, &name, Vec::new())?;
            if !stays_inside(Path::new(OsStr::from_bytes(target.as_bytes())), depth) {
                return Err(io::Error::other(format!(
                    "the link {} leads outside the task's folder",
                    name.display()
                )));
            }
        }
        move_entry(from, &name, into, &name, owner)?;
    }
    Ok(())
}

/// Whether a link's target stays inside the task's folder. A `..` is allowed only at the start,
/// because after a name it could follow another link.
fn stays_inside(target: &Path, depth: usize) -> bool {
    let mut parts = target.components().filter(|it| *it != Component::CurDir);
    let climbs = parts.clone().take_while(|it| *it == Component::ParentDir).count();
    climbs <= depth && parts.by_ref().skip(climbs).all(|it| matches!(it, Component::Normal(_)))
}

fn move_entry(
    from: &File,
    name: &OsStr,
    into: &File,
    new_name: &OsStr,
    (user, group): FileOwner,
) -> io::Result<()> {
    rustix::fs::chownat(
        from,
        name,
        user.map(Uid::from_raw),
        group.map(Gid::from_raw),
        AtFlags::SYMLINK_NOFOLLOW,
    )?;
    match rustix::fs::renameat(from, name, into, new_name) {
        // `secrets` is a separate file system, so the file has to be copied.
        Err(rustix::io::Errno::XDEV) if kind_of(from, name)?.is_file() => {
            let mut source =
                File::from(rustix::fs::openat(from, name, rustix::fs::OFlags::CLOEXEC, 0.into())?);
            let _ = rustix::fs::unlinkat(into, new_name, AtFlags::empty());
            let mut copy = create_at(into, new_name)?;
            io::copy(&mut source, &mut copy)?;
            std::os::unix::fs::fchown(&copy, user, group)?;
            copy.set_permissions(source.metadata()?.permissions())
        }
        moved => Ok(moved?),
    }
}
