//! Sticky data on disk: the label that says whose it is, and its move to a slot's next allocation.
//!
//! Tasks write in these folders, perhaps as another user, so no symbolic link in them is followed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::StartError;
use super::plan::DiskLabel;
use crate::host::{Durability, FormatError, from_versioned_json, write_atomically};
use crate::model::AllocId;

const FORMAT: u32 = 1;
const LABEL_FILE: &str = ".sticky.json";

#[derive(Serialize, Deserialize)]
struct LabelFile {
    format: u32,
    #[serde(flatten)]
    label: DiskLabel,
}

/// Reads the label of every folder in `allocs` that has one.
pub fn read_labels(allocs: &Path) -> Result<BTreeMap<AllocId, DiskLabel>, StartError> {
    let mut labels = BTreeMap::new();
    for entry in fs::read_dir(allocs).map_err(StartError::at(allocs))? {
        let entry = entry.map_err(StartError::at(allocs))?;
        if !has_label(&entry.path()) {
            continue;
        }
        let path = entry.path().join(LABEL_FILE);
        let text = fs::read(&path).map_err(StartError::at(&path))?;
        let file =
            from_versioned_json::<LabelFile>(&text, FORMAT).map_err(|error| match error {
                FormatError::Newer { found, known } => StartError::Newer { path, found, known },
                FormatError::Damaged(_) => StartError::DamagedLabel(path),
            })?;
        labels.insert(entry.file_name().to_string_lossy().into_owned().into(), file.label);
    }
    Ok(labels)
}

pub fn has_label(folder: &Path) -> bool {
    let found = folder.join(LABEL_FILE).symlink_metadata();
    !found.is_err_and(|error| {
        matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
    })
}

/// A folder that does not exist holds no data, and gets no label.
pub fn write_label(folder: &Path, label: &DiskLabel) -> io::Result<()> {
    let path = folder.join(LABEL_FILE);
    let text = serde_json::to_vec(&LabelFile { format: FORMAT, label: label.clone() })?;
    if !folder.try_exists()? || fs::read(&path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    write_atomically(&path, &text, Durability::PowerCut)?;
    folder.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

pub fn remove_label(folder: &Path) -> io::Result<()> {
    match fs::remove_file(folder.join(LABEL_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| File::open(folder)?.sync_all()),
    }
}

/// The parts of an allocation's folder that are sticky: `alloc/data`, and each task's `local`. That
/// includes a task that the job no longer has, since a revert may bring it back.
pub fn parts(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut parts = Vec::new();
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name();
        let part = Path::new(&name).join(if name == "alloc" { "data" } else { "local" });
        if entry.file_type()?.is_dir()
            && folder.join(&part).symlink_metadata().is_ok_and(|it| it.is_dir())
        {
            parts.push(part);
        }
    }
    Ok(parts)
}

/// Moves into `folder` each part that it lacks, from the first of `ancestors` that has it. It moves
/// the data of every task at once, so that none of it depends on a task that starts later.
pub fn take_over(
    folder: &Path,
    ancestors: &[PathBuf],
    create_parent: impl Fn(&Path) -> io::Result<()>,
) -> io::Result<()> {
    for ancestor in ancestors {
        for part in parts(ancestor)? {
            let target = folder.join(&part);
            if let Some(parent) = target.parent().filter(|_| target.symlink_metadata().is_err()) {
                create_parent(parent)?;
                fs::rename(ancestor.join(&part), &target)?;
                // The old folder may be deleted as soon as it looks empty.
                [parent, folder].into_iter().try_for_each(|it| File::open(it)?.sync_all())?;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_of_format_1_still_opens() {
        let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/stored/sticky-1");
        let (alloc, label) = read_labels(&sample).unwrap().pop_first().unwrap();
        assert_eq!(&*alloc, "5b0c7f0e-3c1d-4a57-9d0a-6f1e2b8c4d93");
        assert_eq!((&*label.namespace, &*label.slot, label.generation), ("default", "db.g[0]", 12));
        assert_eq!(&*label.disk, "c2a4e1d7-80b9-4f36-a5c8-19d3e7f60b42");
    }
}
