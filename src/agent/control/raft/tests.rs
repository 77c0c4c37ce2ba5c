//! Tests of a Raft group of one server on a real file.

use std::io;
use std::path::Path;

use futures_util::FutureExt;
use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{RaftLogReader, StorageError};
use tempfile::TempDir;

use super::database::{FORMAT, Key, Store};
use super::log_store::LogStore;
use super::replica::Replica;
use super::state_machine::StateMachine;
use super::state_machine::put_snapshot;
use super::type_config::{Entry, LeaderId, LogId, TypeConfig};
use super::*;
use crate::agent::control::state::{Command, FOUNDER, State};
use crate::model::{Time, Variable};

struct FreshStore;

impl StoreBuilder<TypeConfig, LogStore, StateMachine, TempDir> for FreshStore {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<TypeConfig>> {
        let folder = TempDir::new().unwrap();
        let store = Store::open(&folder.path().join("state.redb")).unwrap();
        let machine = StateMachine::restore(store.clone(), Replica::default()).unwrap();
        Ok((folder, LogStore(store), machine))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_conformance_suite() {
    Suite::test_all(FreshStore).await.unwrap();
}

#[tokio::test]
async fn raft_does_not_wait_for_a_slow_disk_and_reads_nothing_before_it_is_stored() {
    let (_folder, mut log, _) = FreshStore.build().await.unwrap();
    let (release, slow_disk) = std::sync::mpsc::channel::<()>();
    let store = log.0.clone();
    let slow_write =
        async move { store.commit(move |_| slow_disk.recv().map_err(io::Error::other)).await };
    log.0.log_writes.push(slow_write, drop);
    let entry = Entry::new_blank(LogId::new(LeaderId { term: 1, node_id: FOUNDER }, 0));
    log.append([entry], IOFlushed::noop()).now_or_never().unwrap().unwrap();
    assert!(log.try_get_log_entries(..).now_or_never().is_none());
    release.send(()).unwrap();
    assert_eq!(log.try_get_log_entries(..).await.unwrap().len(), 1);
}

async fn open(file: &Path) -> Result<RaftGroup, RaftError> {
    RaftGroup::open(file.into(), FOUNDER, Default::default()).await
}

fn put(number: u64, term: u64) -> Batch {
    let variable =
        Variable { namespace: "default".into(), path: format!("v{number}"), ..Variable::default() };
    let commands = vec![Command::PutVariable { variable, expect_index: None }];
    Batch { at: Time(1), term, commands, tags: Vec::new() }
}

fn variables(state: &State) -> u64 {
    state.variables().count() as u64
}

#[tokio::test(flavor = "multi_thread")]
async fn every_write_survives_a_restart_and_the_log_stays_bounded() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("state.redb");
    let writes = 600;
    let group = open(&file).await.unwrap();
    let term = group.read_index().await.unwrap().term;
    for number in 0..writes {
        group.propose(put(number, term)).await.unwrap();
    }
    let wait = group.raft().unwrap().wait(Some(std::time::Duration::from_secs(60)));
    wait.metrics(|metrics| metrics.purged.is_some(), "compaction").await.unwrap();
    // The metrics report a purge before the store has done it. One more write waits for the store.
    group.propose(put(0, term)).await.unwrap();

    // Read while the file is still open for writing, as it is after a kill.
    assert_eq!(variables(&StoredLog::read(&file).unwrap().state), writes);
    let kept =
        Store::open_copy(&file).unwrap().0.entries::<format::Entry>(..).unwrap().len() as u64;
    assert!(kept < 200, "{kept} entries");

    let copy = folder.path().join("copy.redb");
    std::fs::copy(&file, &copy).unwrap();
    assert_eq!(open(&copy).await.unwrap().replica.read(variables), writes);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_few_large_entries_bring_a_snapshot_also_across_restarts() {
    let folder = TempDir::new().unwrap();
    let file = |run: u32| folder.path().join(format!("{run}.redb"));
    let large =
        |term| Batch { commands: vec![put(0, term).commands[0].clone(); 200], ..put(0, term) };
    let size = serde_json::to_vec(&large(0)).unwrap().len();
    // No run logs a mebibyte by itself, and the two together do.
    let writes = (900 << 10) / size;
    for run in 0..2 {
        let group = open(&file(run)).await.unwrap();
        let term = group.read_index().await.unwrap().term;
        for _ in 0..writes {
            group.propose(large(term)).await.unwrap();
        }
        let wait = group.raft().unwrap().wait(Some(std::time::Duration::from_secs(60)));
        wait.metrics(|it| it.snapshot.is_some() == (run == 1), "snapshot").await.unwrap();
        std::fs::copy(file(run), file(run + 1)).unwrap();
    }
}

#[tokio::test]
async fn an_entry_for_another_term_does_nothing() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("state.redb");
    let group = open(&file).await.unwrap();
    let term = group.read_index().await.unwrap().term;

    group.propose(put(1, term - 1)).await.unwrap();
    group.propose(put(2, term)).await.unwrap();

    assert_eq!(group.replica.read(variables), 1);
    assert_eq!(variables(&StoredLog::read(&file).unwrap().state), 1);
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_untouched() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("state.redb");
    Store::open(&file).unwrap().write(|tables| tables.put(Key::Format, &(FORMAT + 1))).unwrap();
    let before = std::fs::read(&file).unwrap();

    let error = open(&file).await.err().unwrap();

    assert!(error.to_string().contains("use a newer trueup"), "{error}");
    assert!(std::fs::read(&file).unwrap() == before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_is_not_as_it_was_left_never_opens() {
    let folder = TempDir::new().unwrap();
    let (file, other) = (folder.path().join("state.redb"), folder.path().join("other.redb"));
    let write = |file: &Path| Store::open(file).unwrap().write(|_| Ok(())).unwrap();
    write(&file);
    let older = std::fs::read(&file).unwrap();
    write(&file);
    let current = std::fs::read(&file).unwrap();
    (0..5).for_each(|_| write(&other));

    for (bytes, why) in [
        (Vec::new(), "is missing or empty"),
        (older, "is older than"),
        (std::fs::read(&other).unwrap(), "is not the file"),
        (current[..current.len() / 2].to_vec(), "cannot use"),
        (vec![7; 5000], "cannot use"),
    ] {
        std::fs::write(&file, &bytes).unwrap();
        let error = open(&file).await.err().unwrap().to_string();
        assert!(error.contains(why) && error.contains("state.redb"), "{error}");
        assert!(std::fs::read(&file).unwrap() == bytes);
    }
    std::fs::write(&file, current).unwrap();
    open(&file).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_cannot_apply_an_entry_stops_and_says_so() {
    let unknown = r#"{"at":1,"term":1,"commands":["OfALaterRelease"],"tags":[]}"#.to_owned();
    let raise = Command::RaiseProtocolLevel { level: FORMAT + 1 };
    let raise = serde_json::to_string(&Batch { commands: vec![raise], ..put(0, 1) }).unwrap();
    for json in [unknown, raise] {
        let folder = TempDir::new().unwrap();
        let group = open(&folder.path().join("state.redb")).await.unwrap();
        let running = tokio::spawn(group.clone().run(Default::default()));

        let written =
            group.raft().unwrap().client_write(serde_json::from_str(&json).unwrap()).await;

        running.await.unwrap();
        let problem = group.status().borrow().problem().unwrap();
        assert!(written.is_err() && problem.contains("newer trueup"), "{problem}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_format_follows_the_protocol_level() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("state.redb");
    let format = || Store::open_copy(&file).unwrap().0.get::<u32>(Key::Format).unwrap();
    let group = open(&file).await.unwrap();
    let term = group.read_index().await.unwrap().term;
    assert_eq!(format(), Some(1));

    let commands = vec![Command::RaiseProtocolLevel { level: 2 }];
    group.propose(Batch { commands, ..put(0, term) }).await.unwrap();

    assert_eq!(format(), Some(2));
}

#[test]
fn a_snapshot_is_one_value_in_the_first_format_and_in_pieces_after_it() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("state.redb");
    // Each replaces the one before it, and must leave nothing of that.
    for (format, len) in [(1, 700_000), (2, 900_000), (2, 300_000), (2, 10)] {
        let state = Vec::from_iter((0..len).map(|nth| b'0' + (nth % 7 + 1) as u8));
        let written = Store::open(&file).unwrap().write(|tables| {
            tables.put(Key::Format, &format)?;
            put_snapshot(tables, &Default::default(), &state)
        });
        written.unwrap();
        let store = Store::open(&file).unwrap();
        assert!(store.snapshot().unwrap().unwrap().1 == state);
        // An earlier release reads only this value.
        let is_whole = store.get::<serde::de::IgnoredAny>(Key::SnapshotState).is_ok();
        assert_eq!(is_whole, format == 1);
    }
}
