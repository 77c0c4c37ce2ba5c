//! The redb file that holds Raft's log, vote and snapshot, with their values as JSON.

use std::io;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use redb::backends::InMemoryBackend;
use redb::{
    Database, ReadableDatabase, ReadableTable, StorageBackend, Table, TableDefinition, TableError,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Raise this, and add a migration, whenever an older release could not read what this one writes.
pub const FORMAT: u32 = 1;
/// The state lives in memory, so the file is read only at start-up and by snapshots.
const CACHE_BYTES: usize = 2 << 20;
/// An entry counts as at least this large, because even a small one takes time to replay.
const MIN_ENTRY_BYTES: usize = 2 << 10;

const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
const VALUES: TableDefinition<&str, &[u8]> = TableDefinition::new("values");

/// The single values that the file holds beside the log.
#[derive(Clone, Copy)]
pub enum Key {
    Format,
    Vote,
    /// The id of the last entry that was deleted from the start of the log.
    Purged,
    SnapshotMeta,
    SnapshotState,
}

impl Key {
    fn name(self) -> &'static str {
        match self {
            Self::Format => "format",
            Self::Vote => "vote",
            Self::Purged => "purged",
            Self::SnapshotMeta => "snapshot-meta",
            Self::SnapshotState => "snapshot-state",
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "{} is in format {found}, and this trueup knows formats up to {FORMAT}; use a newer trueup",
        file.display()
    )]
    NewerFormat { file: PathBuf, found: u32 },
    #[error("cannot use {}: {cause}", file.display())]
    Unusable { file: PathBuf, cause: io::Error },
}

#[derive(Clone)]
pub struct Store {
    database: Arc<Database>,
    file: Arc<Path>,
    /// The size of the entries that no snapshot covers, by `counted_size`.
    bytes_since_snapshot: Arc<AtomicUsize>,
}

fn io_error(error: impl Into<redb::Error>) -> io::Error {
    io::Error::other(error.into())
}

fn counted_size(entry: &[u8]) -> usize {
    entry.len().max(MIN_ENTRY_BYTES)
}

impl Store {
    pub fn open(file: &Path) -> Result<Self, StoreError> {
        // Opening for writing rewrites the header, so the format is checked on a copy first.
        if file.exists() {
            Self::open_copy(file)?;
        }
        Self::with_checked_format(
            file,
            Database::builder().set_cache_size(CACHE_BYTES).create(file).map_err(io_error),
        )
    }

    /// Opens a copy in memory, and leaves the file untouched. A file left by a killed agent needs
    /// a repair, which only the copy gets.
    pub fn open_copy(file: &Path) -> Result<Self, StoreError> {
        let copy = || {
            let bytes = std::fs::read(file)?;
            let memory = InMemoryBackend::new();
            memory.set_len(bytes.len() as u64).map_err(io::Error::other)?;
            memory.write(0, &bytes).map_err(io::Error::other)?;
            Database::builder()
                .set_cache_size(CACHE_BYTES)
                .create_with_backend(memory)
                .map_err(io_error)
        };
        Self::with_checked_format(file, copy())
    }

    fn with_checked_format(
        file: &Path,
        database: io::Result<Database>,
    ) -> Result<Self, StoreError> {
        let unusable = |cause| StoreError::Unusable { file: file.into(), cause };
        let database = Arc::new(database.map_err(unusable)?);
        let store = Self { database, file: file.into(), bytes_since_snapshot: Arc::default() };
        match store.get(Key::Format).map_err(unusable)? {
            Some(found) if found > FORMAT => {
                return Err(StoreError::NewerFormat { file: file.into(), found });
            }
            Some(_) => {}
            None => store.write(|tables| tables.put(Key::Format, &FORMAT)).map_err(unusable)?,
        }
        Ok(store)
    }

    pub fn unusable(&self, cause: io::Error) -> StoreError {
        StoreError::Unusable { file: self.file.to_path_buf(), cause }
    }

    pub fn get<T: DeserializeOwned>(&self, key: Key) -> io::Result<Option<T>> {
        Ok(self.get_bytes([key])?.map(|[bytes]| serde_json::from_slice(&bytes)).transpose()?)
    }

    /// Reads values that belong together in one transaction. Returns `None` if any is absent.
    pub fn get_bytes<const N: usize>(&self, keys: [Key; N]) -> io::Result<Option<[Vec<u8>; N]>> {
        let table = match self.database.begin_read().map_err(io_error)?.open_table(VALUES) {
            Err(TableError::TableDoesNotExist(_)) => return Ok(None),
            table => table.map_err(io_error)?,
        };
        let mut values = Vec::new();
        for key in keys {
            values.extend(
                table.get(key.name()).map_err(io_error)?.map(|bytes| bytes.value().to_vec()),
            );
        }
        Ok(values.try_into().ok())
    }

    pub fn entries<T: DeserializeOwned>(&self, range: impl RangeBounds<u64>) -> io::Result<Vec<T>> {
        let log =
            self.database.begin_read().map_err(io_error)?.open_table(LOG).map_err(io_error)?;
        let rows = log
            .range((range.start_bound().cloned(), range.end_bound().cloned()))
            .map_err(io_error)?;
        rows.map(|row| Ok(serde_json::from_slice(row.map_err(io_error)?.1.value())?)).collect()
    }

    pub fn last_entry<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        let log =
            self.database.begin_read().map_err(io_error)?.open_table(LOG).map_err(io_error)?;
        let last = log.last().map_err(io_error)?;
        Ok(last.map(|(_, bytes)| serde_json::from_slice(bytes.value())).transpose()?)
    }

    pub fn bytes_since_snapshot(&self) -> usize {
        self.bytes_since_snapshot.load(Ordering::Relaxed)
    }

    /// Resets [`Self::bytes_since_snapshot`] to the size of the entries from index `first` on.
    pub fn recount_bytes_from(&self, first: u64) -> io::Result<()> {
        let log =
            self.database.begin_read().map_err(io_error)?.open_table(LOG).map_err(io_error)?;
        let rows = log.range(first..).map_err(io_error)?;
        let sizes = rows.map(|row| Ok(counted_size(row.map_err(io_error)?.1.value())));
        self.bytes_since_snapshot.store(sizes.sum::<io::Result<_>>()?, Ordering::Relaxed);
        Ok(())
    }

    /// Runs one transaction, which is on disk when this returns.
    pub fn write(&self, change: impl FnOnce(&mut Tables) -> io::Result<()>) -> io::Result<()> {
        let transaction = self.database.begin_write().map_err(io_error)?;
        change(&mut Tables {
            log: transaction.open_table(LOG).map_err(io_error)?,
            values: transaction.open_table(VALUES).map_err(io_error)?,
            bytes_since_snapshot: &self.bytes_since_snapshot,
        })?;
        transaction.commit().map_err(io_error)
    }

    /// Runs [`Self::write`] on a blocking thread, so that it does not stall the async runtime.
    pub async fn commit(
        &self,
        change: impl FnOnce(&mut Tables) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let store = self.clone();
        tokio::task::spawn_blocking(move || store.write(change)).await?
    }
}

/// The tables of one open write transaction.
pub struct Tables<'transaction> {
    log: Table<'transaction, u64, &'static [u8]>,
    values: Table<'transaction, &'static str, &'static [u8]>,
    bytes_since_snapshot: &'transaction AtomicUsize,
}

impl Tables<'_> {
    pub fn get<T: DeserializeOwned>(&self, key: Key) -> io::Result<Option<T>> {
        let bytes = self.values.get(key.name()).map_err(io_error)?;
        Ok(bytes.map(|bytes| serde_json::from_slice(bytes.value())).transpose()?)
    }

    pub fn put(&mut self, key: Key, value: &impl Serialize) -> io::Result<()> {
        self.put_bytes(key, &serde_json::to_vec(value)?)
    }

    pub fn put_bytes(&mut self, key: Key, bytes: &[u8]) -> io::Result<()> {
        self.values.insert(key.name(), bytes).map(drop).map_err(io_error)
    }

    pub fn append(&mut self, index: u64, entry: &impl Serialize) -> io::Result<()> {
        let bytes = serde_json::to_vec(entry)?;
        self.bytes_since_snapshot.fetch_add(counted_size(&bytes), Ordering::Relaxed);
        self.log.insert(index, bytes.as_slice()).map(drop).map_err(io_error)
    }

    pub fn remove_entries(&mut self, range: impl RangeBounds<u64>) -> io::Result<()> {
        let range = (range.start_bound().cloned(), range.end_bound().cloned());
        self.log.retain_in(range, |_, _| false).map_err(io_error)
    }
}
