use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::EntryOf;
use tempfile::TempDir;

use super::database::{FORMAT, Key};
use super::*;
use crate::model::Variable;

struct FreshStore;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for FreshStore {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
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

fn put(number: u64) -> Command {
    let variable =
        Variable { namespace: "default".into(), path: format!("v{number}"), ..Variable::default() };
    Command::PutVariable { variable, expect_index: None }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_write_survives_a_restart_and_the_log_stays_bounded() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("state.redb");
    let writes = ENTRIES_BETWEEN_SNAPSHOTS + 100;
    let member = Member::start(&file, Replica::default()).await.unwrap();
    for number in 0..writes {
        member.propose(vec![put(number)], Time(1)).await.unwrap();
    }
    let wait = member.raft.wait(Some(START_LIMIT));
    wait.metrics(|metrics| metrics.purged.is_some(), "compaction").await.unwrap();

    // Read while the file is still open for writing, as it is after a kill.
    assert_eq!(read_stored_state(&file).unwrap().variables().count() as u64, writes);
    let kept = Store::open_copy(&file).unwrap().entries::<EntryOf<Types>>(..).unwrap().len() as u64;
    assert!(kept < ENTRIES_BETWEEN_SNAPSHOTS, "{kept} entries");

    let copy = folder.path().join("copy.redb");
    std::fs::copy(&file, &copy).unwrap();
    member.stop().await;
    let replica = Replica::default();
    let member = Member::start(&copy, replica.clone()).await.unwrap();
    assert_eq!(replica.read(|state| state.variables().count()) as u64, writes);
    member.stop().await;
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_untouched() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("state.redb");
    Store::open(&file).unwrap().write(|tables| tables.put(Key::Format, &(FORMAT + 1))).unwrap();
    let before = std::fs::read(&file).unwrap();

    let error = Member::start(&file, Replica::default()).await.err().unwrap();

    assert!(error.to_string().contains("use a newer trueup"), "{error}");
    assert!(std::fs::read(&file).unwrap() == before);
}
