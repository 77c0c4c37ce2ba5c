//! The Raft log and vote, as openraft asks for them.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};

use super::Types;
use super::database::{Key, Store};

#[derive(Clone)]
pub struct LogStore(pub Store);

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        self.0.entries(range)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        self.0.get(Key::Vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self.0.get(Key::Purged)?;
        let last = self.0.last_entry::<EntryOf<Types>>()?.map(|entry| entry.log_id);
        Ok(LogState { last_purged_log_id, last_log_id: last.or(last_purged_log_id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, &vote: &VoteOf<Types>) -> io::Result<()> {
        self.0.commit(move |tables| tables.put(Key::Vote, &vote)).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        self.0
            .commit(move |tables| {
                entries.iter().try_for_each(|entry| tables.append(entry.log_id.index, entry))
            })
            .await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let first_removed = last.next_index();
        self.0.commit(move |tables| tables.remove_entries(first_removed..)).await
    }

    async fn purge(&mut self, through: LogIdOf<Types>) -> io::Result<()> {
        self.0
            .commit(move |tables| {
                tables.put(Key::Purged, &through)?;
                tables.remove_entries(..=through.index)
            })
            .await
    }
}
