//! What a machine's disk keeps through a power cut, and how it fails.
//!
//! The files are real, and stand for the page cache. The disk remembers what was last synced, and a
//! power cut loses or tears the rest. Creating, renaming and deleting a file are taken as durable.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

const SECTOR_BYTES: usize = 512;

#[derive(Debug, Default)]
pub struct Disk(Mutex<DiskState>);

#[derive(Debug, Default)]
struct DiskState {
    is_full: bool,
    /// The power fails in the sync that finds this at zero.
    syncs_until_power_cut: Option<u32>,
    /// While this is set, whatever is left of the agent can change nothing.
    is_detached: bool,
    /// The synced contents of each file by inode, except for the databases.
    synced: BTreeMap<u64, Vec<u8>>,
    /// The writes to each database since its last sync, by inode.
    unsynced: BTreeMap<u64, Vec<DatabaseWrite>>,
    database_syncs: u64,
}

#[derive(Debug)]
struct DatabaseWrite {
    offset: u64,
    old: Vec<u8>,
    new: Vec<u8>,
}

/// Lists the regular files below a folder, in a fixed order.
pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap() {
            kind if kind.is_dir() => files.extend(files_below(&entry.path())),
            kind if kind.is_file() => files.push(entry.path()),
            _ => {}
        }
    }
    files.sort();
    files
}

fn inode(file: &Path) -> u64 {
    file.metadata().unwrap().ino()
}

impl DiskState {
    fn begin_sync(&mut self) -> io::Result<()> {
        self.is_detached |= self.syncs_until_power_cut == Some(0);
        self.syncs_until_power_cut = self.syncs_until_power_cut.and_then(|it| it.checked_sub(1));
        if self.is_detached { Err(io::Error::from_raw_os_error(libc::EIO)) } else { Ok(()) }
    }
}

impl Disk {
    pub fn set_full(&self, is_full: bool) {
        self.0.lock().is_full = is_full;
    }

    pub fn is_full(&self) -> bool {
        self.0.lock().is_full
    }

    pub fn set_detached(&self, is_detached: bool) {
        let mut state = self.0.lock();
        (state.is_detached, state.syncs_until_power_cut) = (is_detached, None);
    }

    pub fn is_detached(&self) -> bool {
        self.0.lock().is_detached
    }

    /// Lets this many syncs pass, and detaches the disk in the next.
    pub fn fail_after_syncs(&self, count: u32) {
        self.0.lock().syncs_until_power_cut = Some(count);
    }

    pub fn database_syncs(&self) -> u64 {
        self.0.lock().database_syncs
    }

    pub fn check_writable(&self) -> io::Result<()> {
        match *self.0.lock() {
            DiskState { is_detached: true, .. } => Err(io::Error::from_raw_os_error(libc::EIO)),
            DiskState { is_full: true, .. } => Err(io::Error::from_raw_os_error(libc::ENOSPC)),
            _ => Ok(()),
        }
    }

    pub fn sync(&self, file: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        state.begin_sync()?;
        if file.is_file() {
            state.synced.insert(inode(file), fs::read(file)?);
        }
        Ok(())
    }

    /// Syncs every file, as the kernel does by itself after some time.
    pub fn write_back(&self, folder: &Path) {
        let mut state = self.0.lock();
        for file in files_below(folder) {
            match state.unsynced.get_mut(&inode(&file)) {
                Some(writes) => writes.clear(),
                None => drop(state.synced.insert(inode(&file), fs::read(file).unwrap())),
            }
        }
    }

    pub fn lose_unsynced_writes(&self, folder: &Path) {
        for file in files_below(folder) {
            let state = self.0.lock();
            match state.unsynced.get(&inode(&file)) {
                Some(writes) => tear_database(&file, writes),
                None => tear_file(&file, state.synced.get(&inode(&file)).map_or(&[], |it| it)),
            }
        }
        self.write_back(folder);
    }

    pub fn open_database(self: &Arc<Self>, path: &Path) -> io::Result<DatabaseFile> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let inode = inode(path);
        self.0.lock().unsynced.entry(inode).or_default();
        Ok(DatabaseFile { disk: self.clone(), file, inode })
    }
}

/// Keeps none, half or most of the unsynced sectors, in no order.
fn tear_database(path: &Path, writes: &[DatabaseWrite]) {
    let file = File::options().write(true).open(path).unwrap();
    let length = file.metadata().unwrap().len();
    for write in writes.iter().rev() {
        file.write_all_at(&write.old, write.offset).unwrap();
    }
    let share_kept = fastrand::choice([0.0, 0.5, 0.95, 1.0]).unwrap();
    for write in writes {
        let sectors = write.new.chunks(SECTOR_BYTES).zip((write.offset..).step_by(SECTOR_BYTES));
        for (sector, offset) in sectors.filter(|_| fastrand::f64() < share_kept) {
            file.write_all_at(sector, offset).unwrap();
        }
    }
    file.set_len(length).unwrap();
}

/// Leaves the old contents, the new ones, or the new ones cut short.
fn tear_file(file: &Path, synced: &[u8]) {
    let cached = fs::read(file).unwrap();
    if cached == synced {
        return;
    }
    let safe = if cached.starts_with(synced) { synced.len() } else { 0 };
    let torn = &cached[..safe + ((cached.len() - safe) as f64 * fastrand::f64()) as usize];
    fs::write(file, fastrand::choice([synced, &cached, torn]).unwrap()).unwrap();
}

/// redb's backend for a file on a simulated disk.
#[derive(Debug)]
pub struct DatabaseFile {
    disk: Arc<Disk>,
    file: File,
    inode: u64,
}

impl StorageBackend for DatabaseFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.file.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.file.read_exact_at(out, offset)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.disk.check_writable()?;
        Ok(self.file.set_len(len)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let mut state = self.disk.0.lock();
        state.begin_sync()?;
        state.unsynced.insert(self.inode, Vec::new());
        state.database_syncs += 1;
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.disk.check_writable()?;
        let mut old = vec![0; data.len()];
        self.file.read_at(&mut old, offset)?;
        let write = DatabaseWrite { offset, old, new: data.to_vec() };
        self.disk.0.lock().unsynced.entry(self.inode).or_default().push(write);
        Ok(self.file.write_all_at(data, offset)?)
    }
}
