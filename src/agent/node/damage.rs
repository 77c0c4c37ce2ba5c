//! Finds the allocations whose files are too damaged to carry on with, and gives them up on request.
//!
//! A power cut never looks like damage, because of the order of the node's writes:
//!
//! - An allocation's record is on disk before each run starts, and so before the allocation has a
//!   folder. The folder is deleted before the record.
//! - A run's own files are needed only until the machine restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;

use super::drivers::Drivers;
use super::error::{Damage, StartError};
use super::store::{AllocRecord, Store, entries};
use super::{inputs, sticky};
#[cfg(test)]
use crate::agent::simulation::Fault;
use crate::host::Durability;
use crate::model::{AllocId, TaskPhase};

/// `records` are those that could be read.
pub fn find(
    store: &Store,
    drivers: &Drivers,
    records: &BTreeMap<AllocId, AllocRecord>,
) -> Vec<Damage> {
    let names = entries(&store.data_dir.join("alloc"))
        .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
    let with_folder = names.filter(|name| uuid::Uuid::try_parse(name).is_ok()).map(AllocId::from);
    // The two process drivers share their supervisors.
    let running = drivers.get("raw_exec").map(|it| it.supervised_allocs()).unwrap_or_default();
    let all: BTreeSet<_> = with_folder.chain(store.allocations()).chain(running.clone()).collect();
    let damage_of = |alloc: AllocId| {
        let (path, problem) = match records.get(&alloc) {
            _ if sticky::has_lost_folder(store, &alloc) => {
                (store.alloc_folder(&alloc), "is missing, and held sticky data".into())
            }
            #[cfg(test)]
            None if Fault::EmptyRecordIsNoRecord.is_planted() => return None,
            None if running.contains(&alloc) || has_run(store, &alloc) => {
                unusable(store.state_file(&alloc))
            }
            None => return None,
            Some(record) if record.is_lost || record.lifecycle.has_ended() => return None,
            Some(record) if is_outdated(store, &alloc, record) => {
                (store.state_file(&alloc), "is older than the files of its tasks".into())
            }
            Some(record) => unusable(unusable_run_file(store, drivers, &alloc, record)?),
        };
        Some(Damage { alloc, path, problem })
    };
    all.into_iter().filter_map(damage_of).collect()
}

/// Replaces the allocation's record by one that says that it is lost. The old one is kept beside it.
pub fn give_up(store: &Store, alloc: &AllocId) -> Result<(), StartError> {
    let path = store.state_file(alloc);
    let replace = || {
        if sticky::has_lost_folder(store, alloc) {
            sticky::remove_label(store, alloc)?;
        }
        match fs::rename(&path, path.with_added_extension("damaged")) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let record = serde_json::to_vec(&AllocRecord::lost(alloc.clone()))?;
        store.save(alloc, &record, Durability::PowerCut)?;
        store.sync_folders(alloc)
    };
    replace().map_err(StartError::at(&path))
}

fn unusable(path: PathBuf) -> (PathBuf, String) {
    let problem = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => "is missing".into(),
        Err(error) => format!("cannot be read: {error}"),
        Ok(bytes) if bytes.is_empty() => "is empty".into(),
        Ok(_) => "is damaged or outdated".into(),
    };
    (path, problem)
}

/// Lists the tasks that have a folder of records, each with that folder.
fn task_folders(store: &Store, alloc: &AllocId) -> impl Iterator<Item = (String, PathBuf)> {
    entries(&store.records_folder(alloc)).filter_map(|folder| {
        Some((folder.file_name()?.to_str()?.strip_suffix(".task")?.to_owned(), folder))
    })
}

/// Whether an allocation without a record may have run. Task folders alone prove nothing, because a
/// deletion that was cut short leaves them too.
fn has_run(store: &Store, alloc: &AllocId) -> bool {
    store.alloc_folder(alloc).exists()
        || (store.state_file(alloc).exists() && task_folders(store, alloc).next().is_some())
}

/// Whether a driver has files of a run that the record does not know of.
fn is_outdated(store: &Store, alloc: &AllocId, record: &AllocRecord) -> bool {
    #[derive(Deserialize)]
    struct RunFile {
        run: u32,
    }
    let run_in = |path: &Path| serde_json::from_slice::<RunFile>(&fs::read(path).ok()?).ok();
    task_folders(store, alloc).any(|(task, folder)| {
        let known = record.runs.get(&task).map_or(0, |it| it.number);
        let mut files = entries(&folder).filter(|it| it.extension().is_some_and(|it| it == "json"));
        files.any(|path| run_in(&path).is_some_and(|it| it.run > known))
    })
}

/// Returns a file that is needed to adopt one of the allocation's runs, and cannot be used.
fn unusable_run_file(
    store: &Store,
    drivers: &Drivers,
    alloc: &AllocId,
    AllocRecord { runs, lifecycle, .. }: &AllocRecord,
) -> Option<PathBuf> {
    let mut open =
        runs.iter().filter(|(task, it)| lifecycle.has_open_run(task) && !it.predates_boot());
    open.find_map(|(task, record)| {
        let run = store.run(alloc, task, record);
        let has_started = lifecycle.task(task)?.state == TaskPhase::Running;
        let of_driver = drivers.get(&record.driver)?.check_records(&run, has_started).err();
        let of_inputs = || inputs::check_record(&run.record_folder, record.has_inputs).err();
        of_driver.or_else(|| of_inputs().filter(|_| has_started))
    })
}
