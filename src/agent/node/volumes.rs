//! Makes and deletes the folders of this node's dynamic volumes, and tells the servers what it has.
//! A label beside each folder says whose it is, for servers that were restored to before it.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::remove_tree::remove_tree;
use super::store::entries;
use crate::api::VolumeReport;
use crate::host::{Durability, from_versioned_json, write_atomically};
use crate::model::{DynamicVolume, FolderSettings, VolumeId, VolumeState};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Label {
    format: u32,
    volume: DynamicVolume,
}

pub struct VolumeStore {
    folder: PathBuf,
    /// Held while a folder is made, which a task's start and the background loop both do.
    making: Mutex<()>,
}

impl VolumeStore {
    pub fn new(data_dir: &Path) -> Self {
        Self { folder: data_dir.join("volumes"), making: Mutex::new(()) }
    }

    pub fn path(&self, id: &VolumeId) -> PathBuf {
        self.folder.join(&**id)
    }

    fn label_file(&self, id: &VolumeId) -> PathBuf {
        self.folder.join(format!("{id}.json"))
    }

    fn read_label(file: &Path) -> Option<DynamicVolume> {
        Some(from_versioned_json::<Label>(&fs::read(file).ok()?, FORMAT).ok()?.volume)
    }

    /// Returns the volume's folder, with its owner and mode. One that has been made before is never
    /// made again, because its task would take the empty folder for its data.
    pub fn ensure(&self, volume: &DynamicVolume) -> Result<PathBuf, String> {
        let _making = self.making.lock();
        let (path, file) = (self.path(&volume.id), self.label_file(&volume.id));
        let failed =
            |what: &str, error: io::Error| format!("cannot {what} {}: {error}", path.display());
        let label = Self::read_label(&file);
        if volume.state != VolumeState::Pending || file.exists() {
            fs::metadata(&path).map_err(|it| failed("find", it))?;
        } else {
            let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&path);
            made.and_then(|()| File::open(self.folder.join(".."))?.sync_all())
                .map_err(|it| failed("make", it))?;
        }
        let settings = volume.folder_settings()?;
        // A task may change these for itself, so they are set only when the settings are new.
        if label.as_ref().map(DynamicVolume::folder_settings) != Some(Ok(settings)) {
            let FolderSettings { mode, uid, gid } = settings;
            std::os::unix::fs::chown(&path, uid, gid)
                .map_err(|it| failed("set the owner of", it))?;
            fs::set_permissions(&path, Permissions::from_mode(mode))
                .map_err(|it| failed("set the mode of", it))?;
        }
        let volume = DynamicVolume { state: VolumeState::Ready, problem: None, ..volume.clone() };
        if label.as_ref() != Some(&volume) {
            let json = serde_json::to_vec(&Label { format: FORMAT, volume }).unwrap_or_default();
            let written = write_atomically(&file, &json, Durability::PowerCut);
            // A task that has its volume can start again on a full disk.
            if let (Err(error), None) = (written, label) {
                return Err(failed("label", error));
            }
        }
        Ok(path)
    }

    /// The label goes first, so that half a volume is never found and taken for a whole one.
    fn delete(&self, id: &VolumeId) -> Result<(), String> {
        let path = self.path(id);
        let deleted = remove_tree(&self.label_file(id)).and_then(|()| remove_tree(&path));
        deleted.map_err(|error| format!("cannot delete {}: {error}", path.display()))
    }

    /// Makes and deletes what the servers ask for. Returns the reports of the volumes of which they
    /// know something else than is true.
    pub fn sync(
        &self,
        assigned: &[DynamicVolume],
        may_delete: impl Fn(&VolumeId) -> bool,
    ) -> Vec<VolumeReport> {
        let files =
            entries(&self.folder).filter(|it| it.extension().is_some_and(|it| it == "json"));
        let mut unknown = BTreeMap::from_iter(
            files.filter_map(|it| Self::read_label(&it)).map(|it| (it.id.clone(), it)),
        );
        let mut reports = Vec::new();
        for volume in assigned {
            unknown.remove(&volume.id);
            let result = match volume.state {
                VolumeState::Deleting if !may_delete(&volume.id) => continue,
                VolumeState::Deleting => self.delete(&volume.id),
                _ => self.ensure(volume).map(drop),
            };
            let (problem, exists) = (result.err(), self.label_file(&volume.id).exists());
            if problem != volume.problem
                || (problem.is_none() && volume.state != VolumeState::Ready)
            {
                reports.push(VolumeReport { volume: volume.clone(), exists, problem });
            }
        }
        let found = unknown.into_values().filter(|it| self.path(&it.id).exists());
        reports.extend(found.map(|volume| VolumeReport { volume, exists: true, problem: None }));
        reports
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_with_a_label_of_the_first_format_is_reported() {
        let data_dir = tempfile::tempdir().unwrap();
        let (store, id) = (
            VolumeStore::new(data_dir.path()),
            "5f0c1f5e-7b0a-4d7e-9c55-0a6f3d1b2c4e".to_owned().into(),
        );
        fs::create_dir_all(store.path(&id)).unwrap();
        fs::write(
            store.label_file(&id),
            include_str!("../../../testdata/stored/volume-label-1.json"),
        )
        .unwrap();
        let found = store.sync(&[], |_| true).remove(0).volume;
        assert_eq!((found.id, &*found.name, found.create_index), (id, "pg", 9));
    }
}
