//! Stands in for `built_in` in a build without the embedded agent; see there for what each function
//! is for. Commands call [`require`] before they touch a data folder, so the user gets its error.

use std::path::{Path, PathBuf};

use crate::api::ListenRequest;
use crate::cli::exit::Failure;
use crate::gitops::reconcile::ClusterReader;
use crate::host::{DataDir, Durability, write_atomically};
use crate::model::{Nanos, Node};

fn no_agent<T>() -> Result<T, Failure> {
    Err(Failure::invalid("this build of trueup has no embedded agent")
        .hint("this command needs a build with the agent, which is the default build"))
}

pub fn require() -> Result<(), Failure> {
    no_agent()
}

pub fn start_logging(_verbose: bool, _log_file: Option<PathBuf>) {}

pub async fn run(
    _data_dir: &DataDir,
    _settings_file: Option<PathBuf>,
    _listen: Option<ListenRequest>,
    _invitation: Option<String>,
    _certificate_lifetime: Option<Nanos>,
) -> Result<Option<i32>, Failure> {
    no_agent()
}

pub async fn start_if_stopped(_data_dir: &DataDir) -> Result<bool, Failure> {
    no_agent()
}

pub async fn wait_until_ready(_data_dir: &DataDir) -> Result<(), Failure> {
    no_agent()
}

pub async fn wait_until_gone(_data_dir: &DataDir, _pid: i32) -> Result<(), Failure> {
    no_agent()
}

pub fn was_removed(_data_dir: &DataDir) -> Result<bool, Failure> {
    no_agent()
}

pub fn may_have_tasks(_data_dir: &DataDir) -> Result<bool, Failure> {
    no_agent()
}

pub async fn recovery_risk(
    _data_dir: &DataDir,
    _snapshot: Option<&Path>,
) -> Result<Option<String>, Failure> {
    no_agent()
}

pub async fn read_stored(_data_dir: &DataDir) -> Result<(Box<dyn ClusterReader>, bool), Failure> {
    no_agent()
}

/// A remote agent's snapshot can still be saved, but only the agent's code could check it.
pub fn save_snapshot(file: &Path, snapshot: &[u8]) -> Result<(), Failure> {
    write_atomically(file, snapshot, Durability::PowerCut)
        .map_err(|why| Failure::invalid(format!("cannot save {}: {why}", file.display())))
}

pub async fn recover(
    _data_dir: &DataDir,
    _snapshot: Option<&Path>,
    _accepts_loss: bool,
) -> Result<(), Failure> {
    no_agent()
}

pub fn repair(_data_dir: &DataDir) -> Result<(), Failure> {
    no_agent()
}

pub fn check_settings(_data_dir: &DataDir) -> Result<(), Failure> {
    no_agent()
}

pub async fn describe_node(_data_dir: &DataDir) -> Option<Node> {
    None
}

pub fn is_clock_synchronised() -> Option<bool> {
    None
}
