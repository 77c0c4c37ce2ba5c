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
use super::store::Store;
use crate::host::{Durability, FormatError, from_versioned_json, write_atomically};
use crate::model::{AllocId, Task};

const FORMAT: u32 = 1;
const LABEL_FILE: &str = Task::RESERVED_NAME;
const COPY_FILE: &str = "sticky.json";

#[derive(Serialize, Deserialize)]
struct LabelFile {
    format: u32,
    #[serde(flatten)]
    label: DiskLabel,
}

/// The label in the allocation's folder, and its copy beside the allocation's record. The copy is
/// written last and removed first, so it proves that the folder and its label should be there.
fn label_files(store: &Store, alloc: &AllocId) -> [PathBuf; 2] {
    [store.alloc_folder(alloc).join(LABEL_FILE), store.records_folder(alloc).join(COPY_FILE)]
}

/// An earlier release let a task's folder have the label's name.
fn exists(file: &Path) -> bool {
    match file.symlink_metadata() {
        Ok(found) => !found.is_dir(),
        Err(error) => {
            !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
        }
    }
}

fn read_label(path: PathBuf) -> Result<DiskLabel, StartError> {
    let text = fs::read(&path).map_err(StartError::at(&path))?;
    let file = from_versioned_json::<LabelFile>(&text, FORMAT).map_err(|error| match error {
        FormatError::Newer { found, known } => StartError::Newer { path, found, known },
        FormatError::Damaged(_) => StartError::DamagedLabel(path),
    })?;
    Ok(file.label)
}

/// Reads the label of every folder that has one. Either of its two files is enough.
pub fn read_labels(store: &Store) -> Result<BTreeMap<AllocId, DiskLabel>, StartError> {
    let (allocs, mut labels) = (store.data_dir.join("alloc"), BTreeMap::new());
    for entry in fs::read_dir(&allocs).map_err(StartError::at(&allocs))? {
        let name = entry.map_err(StartError::at(&allocs))?.file_name();
        let alloc = AllocId::from(name.to_string_lossy().into_owned());
        let files = label_files(store, &alloc).into_iter().filter(|file| exists(file));
        let better = |first, copy| match (first, copy) {
            (Err(StartError::DamagedLabel(_)), Ok(label)) => Ok(label),
            (first, _) => first,
        };
        if let Some(label) = files.map(read_label).reduce(better) {
            labels.insert(alloc, label?);
        }
    }
    Ok(labels)
}

pub fn has_label(store: &Store, alloc: &AllocId) -> bool {
    label_files(store, alloc).iter().any(|file| exists(file))
}

/// Whether a folder that held sticky data is gone, although the node has not deleted it.
pub fn has_lost_folder(store: &Store, alloc: &AllocId) -> bool {
    has_label(store, alloc) && !store.alloc_folder(alloc).exists()
}

/// A folder that does not exist holds no data, and gets no label.
pub fn write_label(store: &Store, alloc: &AllocId, label: &DiskLabel) -> io::Result<()> {
    let text = serde_json::to_vec(&LabelFile { format: FORMAT, label: label.clone() })?;
    for path in label_files(store, alloc) {
        if !path.parent().map_or(Ok(false), Path::try_exists)? {
            break;
        }
        if !fs::read(&path).is_ok_and(|old| old == text) {
            write_atomically(&path, &text, Durability::PowerCut)?;
            path.ancestors().nth(2).map_or(Ok(()), |it| File::open(it)?.sync_all())?;
        }
    }
    Ok(())
}

pub fn remove_label(store: &Store, alloc: &AllocId) -> io::Result<()> {
    for path in label_files(store, alloc).iter().rev().filter(|file| exists(file)) {
        fs::remove_file(path)?;
        path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())?;
    }
    Ok(())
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
        let folder = sample.join("5b0c7f0e-3c1d-4a57-9d0a-6f1e2b8c4d93");
        let label = read_label(folder.join(LABEL_FILE)).unwrap();
        assert_eq!((&*label.namespace, &*label.slot, label.generation), ("default", "db.g[0]", 12));
        assert_eq!(&*label.disk, "c2a4e1d7-80b9-4f36-a5c8-19d3e7f60b42");
    }
}
