//! The redb file: its tables, its format version, and JSON values in and out.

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

/// Raised, with a migration, whenever an older release could not read what this one writes.
pub const FORMAT: u32 = 1;
/// The state lives in memory, so the file is read only at start-up and by snapshots.
const CACHE_BYTES: usize = 2 << 20;
/// What an entry weighs at least: a small one still takes its time to replay.
const LEAST_ENTRY_BYTES: usize = 2 << 10;

const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
const VALUES: TableDefinition<&str, &[u8]> = TableDefinition::new("values");

/// The single values that the file holds beside the log.
#[derive(Clone, Copy)]
pub enum Key {
    Format,
    Vote,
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
    /// The weight of the entries that no snapshot covers.
    unsaved_bytes: Arc<AtomicUsize>,
}

fn other(error: impl Into<redb::Error>) -> io::Error {
    io::Error::other(error.into())
}

fn weight(entry: &[u8]) -> usize {
    entry.len().max(LEAST_ENTRY_BYTES)
}

impl Store {
    pub fn open(file: &Path) -> Result<Self, StoreError> {
        // Opening for writing rewrites the header, so a newer format is looked for on a copy.
        if file.exists() {
            Self::open_copy(file)?;
        }
        Self::checked(
            file,
            Database::builder().set_cache_size(CACHE_BYTES).create(file).map_err(other),
        )
    }

    /// A copy in memory. A file left by a killed agent needs a repair, which only the copy gets.
    pub fn open_copy(file: &Path) -> Result<Self, StoreError> {
        let copy = || {
            let bytes = std::fs::read(file)?;
            let memory = InMemoryBackend::new();
            memory.set_len(bytes.len() as u64).map_err(io::Error::other)?;
            memory.write(0, &bytes).map_err(io::Error::other)?;
            Database::builder()
                .set_cache_size(CACHE_BYTES)
                .create_with_backend(memory)
                .map_err(other)
        };
        Self::checked(file, copy())
    }

    fn checked(file: &Path, database: io::Result<Database>) -> Result<Self, StoreError> {
        let unusable = |cause| StoreError::Unusable { file: file.into(), cause };
        let database = Arc::new(database.map_err(unusable)?);
        let store = Self { database, file: file.into(), unsaved_bytes: Arc::default() };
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

    /// Values that belong together, from one transaction. `None` if any is absent.
    pub fn get_bytes<const N: usize>(&self, keys: [Key; N]) -> io::Result<Option<[Vec<u8>; N]>> {
        let table = match self.database.begin_read().map_err(other)?.open_table(VALUES) {
            Err(TableError::TableDoesNotExist(_)) => return Ok(None),
            table => table.map_err(other)?,
        };
        let mut values = Vec::new();
        for key in keys {
            values
                .extend(table.get(key.name()).map_err(other)?.map(|bytes| bytes.value().to_vec()));
        }
        Ok(values.try_into().ok())
    }

    pub fn entries<T: DeserializeOwned>(&self, range: impl RangeBounds<u64>) -> io::Result<Vec<T>> {
        let log = self.database.begin_read().map_err(other)?.open_table(LOG).map_err(other)?;
        let rows =
            log.range((range.start_bound().cloned(), range.end_bound().cloned())).map_err(other)?;
        rows.map(|row| Ok(serde_json::from_slice(row.map_err(other)?.1.value())?)).collect()
    }

    pub fn last_entry<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        let log = self.database.begin_read().map_err(other)?.open_table(LOG).map_err(other)?;
        let last = log.last().map_err(other)?;
        Ok(last.map(|(_, bytes)| serde_json::from_slice(bytes.value())).transpose()?)
    }

    pub fn unsaved_bytes(&self) -> usize {
        self.unsaved_bytes.load(Ordering::Relaxed)
    }

    /// Starts that count again, with the entries from this index on.
    pub fn count_unsaved_from(&self, first: u64) -> io::Result<()> {
        let log = self.database.begin_read().map_err(other)?.open_table(LOG).map_err(other)?;
        let rows = log.range(first..).map_err(other)?;
        let weights = rows.map(|row| Ok(weight(row.map_err(other)?.1.value())));
        self.unsaved_bytes.store(weights.sum::<io::Result<_>>()?, Ordering::Relaxed);
        Ok(())
    }

    /// One transaction, on disk when this returns.
    pub fn write(&self, change: impl FnOnce(&mut Tables) -> io::Result<()>) -> io::Result<()> {
        let transaction = self.database.begin_write().map_err(other)?;
        change(&mut Tables {
            log: transaction.open_table(LOG).map_err(other)?,
            values: transaction.open_table(VALUES).map_err(other)?,
            unsaved_bytes: &self.unsaved_bytes,
        })?;
        transaction.commit().map_err(other)
    }

    /// [`Self::write`], away from the threads that run tasks.
    pub async fn commit(
        &self,
        change: impl FnOnce(&mut Tables) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let store = self.clone();
        tokio::task::spawn_blocking(move || store.write(change)).await?
    }
}

pub struct Tables<'transaction> {
    log: Table<'transaction, u64, &'static [u8]>,
    values: Table<'transaction, &'static str, &'static [u8]>,
    unsaved_bytes: &'transaction AtomicUsize,
}

impl Tables<'_> {
    pub fn get<T: DeserializeOwned>(&self, key: Key) -> io::Result<Option<T>> {
        let bytes = self.values.get(key.name()).map_err(other)?;
        Ok(bytes.map(|bytes| serde_json::from_slice(bytes.value())).transpose()?)
    }

    pub fn put(&mut self, key: Key, value: &impl Serialize) -> io::Result<()> {
        self.put_bytes(key, &serde_json::to_vec(value)?)
    }

    pub fn put_bytes(&mut self, key: Key, bytes: &[u8]) -> io::Result<()> {
        self.values.insert(key.name(), bytes).map(drop).map_err(other)
    }

    pub fn append(&mut self, index: u64, entry: &impl Serialize) -> io::Result<()> {
        let bytes = serde_json::to_vec(entry)?;
        self.unsaved_bytes.fetch_add(weight(&bytes), Ordering::Relaxed);
        self.log.insert(index, bytes.as_slice()).map(drop).map_err(other)
    }

    pub fn remove_entries(&mut self, range: impl RangeBounds<u64>) -> io::Result<()> {
        let range = (range.start_bound().cloned(), range.end_bound().cloned());
        self.log.retain_in(range, |_, _| false).map_err(other)
    }
}
