//! The redb file that holds Raft's log, vote and snapshot, with their values as JSON.

use std::io;
use std::ops::RangeBounds;
use std::panic::{UnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};

use redb::backends::InMemoryBackend;
use redb::{
    Database, ReadOnlyTable, ReadTransaction, ReadableDatabase, ReadableTable,
    ReadableTableMetadata, StorageBackend, Table, TableDefinition, TableError, WriteTransaction,
};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::commit_mark::{CommitMark, Condition, Loss, MarkFile};
use super::overlay::Overlay;
use super::write_queue::WriteQueue;
use crate::agent::control::state::PROTOCOL_LEVEL;
#[cfg(test)]
use crate::agent::simulation::seams;
use crate::host::{ThreadPool, priority};

/// A store's format is the protocol level of its state, so a release opens only a store whose log
/// it can apply.
pub const FORMAT: u32 = PROTOCOL_LEVEL;
const FIRST_FORMAT: u32 = 1;
/// The state lives in memory, so the file is read only at start-up and by snapshots.
const CACHE_BYTES: usize = 2 << 20;
/// An entry counts as at least this large, because even a small one takes time to replay.
const MIN_ENTRY_BYTES: usize = 2 << 10;

/// redb rounds a value's page up to a power of two, copies it whole, and takes none over 3 GiB. A piece
/// of this size fits in 256 KiB with its key.
const PIECE_BYTES: usize = 255 << 10;

/// The store has threads of its own, so that no commit queues behind the node's work on files.
static WRITERS: ThreadPool = ThreadPool::new("trueup-store", 4);

const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
/// The rest of the value of [`Key::SnapshotState`], in order.
const SNAPSHOT_PIECES: TableDefinition<u64, &[u8]> = TableDefinition::new("snapshot-pieces");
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
    CommitMark,
    /// The entry that a server which has lost its log must have before it votes.
    CatchUpTo,
}

impl Key {
    fn name(self) -> &'static str {
        match self {
            Self::Format => "format",
            Self::Vote => "vote",
            Self::Purged => "purged",
            Self::SnapshotMeta => "snapshot-meta",
            Self::SnapshotState => "snapshot-state",
            Self::CommitMark => "commit-mark",
            Self::CatchUpTo => "catch-up-to",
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
    #[error("{} {loss}", file.display())]
    Lost { file: PathBuf, loss: Loss },
    #[error("{} is not the file that this server last wrote", file.display())]
    Foreign { file: PathBuf },
}

#[derive(Clone)]
pub struct Store {
    database: Arc<Database>,
    file: Arc<Path>,
    /// A copy in memory has none.
    mark_file: Option<Arc<MarkFile>>,
    format: Arc<AtomicU32>,
    /// A write has failed for lack of room.
    is_full: Arc<AtomicBool>,
    /// The size of the entries that no snapshot covers, by `counted_size`.
    bytes_since_snapshot: Arc<AtomicUsize>,
    pub log_writes: WriteQueue,
}

fn io_error(error: impl Into<redb::Error>) -> io::Error {
    match error.into() {
        redb::Error::Io(error) => error,
        error => io::Error::other(error),
    }
}

pub fn is_lack_of_room(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

fn unusable(file: &Path) -> impl Fn(io::Error) -> StoreError {
    |cause| StoreError::Unusable { file: file.into(), cause }
}

fn open_database(file: &Path) -> io::Result<Database> {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    #[cfg(test)]
    if let Some(backend) = seams::database_file(file) {
        return builder.create_with_backend(backend?).map_err(io_error);
    }
    builder.create(file).map_err(io_error)
}

/// A table exists from its first write on.
fn table_in<K: redb::Key>(
    transaction: &ReadTransaction,
    table: TableDefinition<K, &'static [u8]>,
) -> io::Result<Option<ReadOnlyTable<K, &'static [u8]>>> {
    match transaction.open_table(table) {
        Err(TableError::TableDoesNotExist(_)) => Ok(None),
        table => table.map(Some).map_err(io_error),
    }
}

fn value_in(transaction: &ReadTransaction, key: Key) -> io::Result<Option<Vec<u8>>> {
    let Some(values) = table_in(transaction, VALUES)? else { return Ok(None) };
    Ok(values.get(key.name()).map_err(io_error)?.map(|bytes| bytes.value().to_vec()))
}

fn counted_size(entry: &[u8]) -> usize {
    entry.len().max(MIN_ENTRY_BYTES)
}

impl Store {
    /// Opens the store, or creates it. Fails unless it is as this server left it.
    pub fn open(file: &Path) -> Result<Self, StoreError> {
        // Opening for writing rewrites the header, so the file is checked first.
        match Self::open_checked(file, || Overlay::over(file))?.1 {
            Condition::Absent | Condition::Intact => {}
            Condition::Lost(loss) => return Err(StoreError::Lost { file: file.into(), loss }),
            Condition::Foreign => return Err(StoreError::Foreign { file: file.into() }),
        }
        let store = Self::open_for_writing(file)?;
        if store.get::<CommitMark>(Key::CommitMark).map_err(unusable(file))?.is_none() {
            store.write(|_| Ok(())).map_err(unusable(file))?;
        }
        Ok(store)
    }

    /// Empties a store that is [`Condition::Lost`] and fills it again, in one transaction.
    pub fn replace_lost(
        file: &Path,
        fill: impl FnOnce(&mut Tables) -> io::Result<()>,
    ) -> Result<(), StoreError> {
        let last_mark = CommitMark::beside(file).map_err(unusable(file))?;
        let replaced = Self::open_for_writing(file)?.write(|tables| {
            tables.remove_entries(..)?;
            tables.values.retain(|_, _| false).map_err(io_error)?;
            tables.put_pieces(&[])?;
            last_mark.map_or(Ok(()), |mark| tables.put(Key::CommitMark, &mark))?;
            fill(tables)
        });
        replaced.map_err(unusable(file))
    }

    fn open_for_writing(file: &Path) -> Result<Self, StoreError> {
        let store = Self::with_checked_format(file, open_database(file))?;
        let mark_file = MarkFile::open(file).map_err(unusable(file))?;
        Ok(Self { mark_file: Some(Arc::new(mark_file)), ..store })
    }

    /// Opens a copy in memory, which an agent that runs or starts meanwhile does not change.
    pub fn open_copy(file: &Path) -> Result<(Self, Condition), StoreError> {
        Self::open_checked(file, || {
            let bytes = match std::fs::read(file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
                bytes => bytes?,
            };
            let memory = InMemoryBackend::new();
            memory.set_len(bytes.len() as u64).map_err(io::Error::other)?;
            memory.write(0, &bytes).map_err(io::Error::other)?;
            Ok(memory)
        })
    }

    /// Leaves the file untouched. One left by a killed agent needs a repair, which only the copy gets.
    fn open_checked<B: StorageBackend>(
        file: &Path,
        make_copy: impl FnOnce() -> io::Result<B> + UnwindSafe,
    ) -> Result<(Self, Condition), StoreError> {
        // The mark is read first, so that a running server cannot make it look ahead of the copy.
        let beside = CommitMark::beside(file).map_err(unusable(file))?;
        let copy = || {
            let database =
                Database::builder().set_cache_size(CACHE_BYTES).create_with_backend(make_copy()?);
            let mut database = database.map_err(io_error)?;
            // Ordinary reads check no checksums.
            database.check_integrity().map_err(io_error)?;
            Ok(database)
        };
        // redb panics on some kinds of damage.
        let copy = catch_unwind(copy).unwrap_or_else(|_| Err(io::Error::other("it is damaged")));
        let store = Self::with_checked_format(file, copy)?;
        let has_vote = store.get::<IgnoredAny>(Key::Vote).map_err(unusable(file))?.is_some();
        let in_store = store.get(Key::CommitMark).map_err(unusable(file))?;
        Ok((store, Condition::of(has_vote, in_store, beside)))
    }

    fn with_checked_format(
        file: &Path,
        database: io::Result<Database>,
    ) -> Result<Self, StoreError> {
        let store = Self {
            database: Arc::new(database.map_err(unusable(file))?),
            file: file.into(),
            mark_file: None,
            format: Arc::default(),
            is_full: Arc::default(),
            bytes_since_snapshot: Arc::default(),
            log_writes: WriteQueue::default(),
        };
        let found = store.get(Key::Format).map_err(unusable(file))?.unwrap_or(FIRST_FORMAT);
        if found > FORMAT {
            return Err(StoreError::NewerFormat { file: file.into(), found });
        }
        store.format.store(found, Ordering::Relaxed);
        Ok(store)
    }

    /// Closes the store to releases that do not know this protocol level.
    pub async fn raise_format(&self, level: u32) -> io::Result<()> {
        if self.format.fetch_max(level, Ordering::Relaxed) >= level {
            return Ok(());
        }
        self.commit(move |tables| tables.put(Key::Format, &level)).await
    }

    pub fn is_full(&self) -> bool {
        self.is_full.load(Ordering::Relaxed)
    }

    pub fn unusable(&self, cause: io::Error) -> StoreError {
        unusable(&self.file)(cause)
    }

    pub fn get<T: DeserializeOwned>(&self, key: Key) -> io::Result<Option<T>> {
        let bytes = value_in(&self.database.begin_read().map_err(io_error)?, key)?;
        Ok(bytes.map(|bytes| serde_json::from_slice(&bytes)).transpose()?)
    }

    /// The JSON of the snapshot's metadata, and that of its state.
    pub fn snapshot(&self) -> io::Result<Option<(Vec<u8>, Vec<u8>)>> {
        let transaction = self.database.begin_read().map_err(io_error)?;
        let meta = value_in(&transaction, Key::SnapshotMeta)?;
        let Some((meta, mut state)) = meta.zip(value_in(&transaction, Key::SnapshotState)?) else {
            return Ok(None);
        };
        if let Some(pieces) = table_in(&transaction, SNAPSHOT_PIECES)? {
            state.reserve_exact(pieces.len().map_err(io_error)? as usize * PIECE_BYTES);
            for row in pieces.iter().map_err(io_error)? {
                state.extend_from_slice(row.map_err(io_error)?.1.value());
            }
        }
        Ok(Some((meta, state)))
    }

    pub fn entries<T: DeserializeOwned>(&self, range: impl RangeBounds<u64>) -> io::Result<Vec<T>> {
        let transaction = self.database.begin_read().map_err(io_error)?;
        let Some(log) = table_in(&transaction, LOG)? else { return Ok(Vec::new()) };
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

    /// Makes the next offer of a snapshot be taken.
    #[cfg(feature = "testing")]
    pub fn count_log_as_long(&self) {
        self.bytes_since_snapshot.store(usize::MAX / 2, Ordering::Relaxed);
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
        let written = || {
            let transaction = self.database.begin_write().map_err(io_error)?;
            let mut tables = Tables {
                log: transaction.open_table(LOG).map_err(io_error)?,
                values: transaction.open_table(VALUES).map_err(io_error)?,
                transaction: &transaction,
                bytes_since_snapshot: &self.bytes_since_snapshot,
            };
            change(&mut tables)?;
            if tables.get::<u32>(Key::Format)?.is_none() {
                tables.put(Key::Format, &FIRST_FORMAT)?;
            }
            let mark = CommitMark::after(tables.get(Key::CommitMark)?);
            tables.put(Key::CommitMark, &mark)?;
            drop(tables);
            transaction.commit().map_err(io_error)?;
            self.mark_file.as_ref().map_or(Ok(()), |file| file.write(mark))
        };
        written().inspect_err(|error| {
            self.is_full.fetch_or(is_lack_of_room(error), Ordering::Relaxed);
        })
    }

    /// Runs [`Self::write`] on a blocking thread, so that it does not stall the async runtime.
    pub async fn commit(
        &self,
        change: impl FnOnce(&mut Tables) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let store = self.clone();
        let write = move || {
            priority::raise_this_thread();
            store.write(change)
        };
        WRITERS.spawn(write).await?
    }
}

/// The tables of one open write transaction.
pub struct Tables<'transaction> {
    log: Table<'transaction, u64, &'static [u8]>,
    values: Table<'transaction, &'static str, &'static [u8]>,
    transaction: &'transaction WriteTransaction,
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

    /// Format 1 has the state in one value, and an earlier release can open a store while it has that format.
    pub fn put_snapshot_state(&mut self, state: &[u8]) -> io::Result<()> {
        let has_pieces = self.get::<u32>(Key::Format)? > Some(FIRST_FORMAT);
        let (value, rest) = state.split_at(if has_pieces { 0 } else { state.len() });
        self.put_bytes(Key::SnapshotState, value)?;
        self.put_pieces(rest)
    }

    fn put_pieces(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.transaction.delete_table(SNAPSHOT_PIECES).map_err(io_error)?;
        let mut table = self.transaction.open_table(SNAPSHOT_PIECES).map_err(io_error)?;
        let mut pieces = (0..).zip(bytes.chunks(PIECE_BYTES));
        pieces.try_for_each(|(nth, piece)| table.insert(nth, piece).map(drop)).map_err(io_error)
    }

    fn put_bytes(&mut self, key: Key, bytes: &[u8]) -> io::Result<()> {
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
