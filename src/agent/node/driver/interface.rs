//! The trait that every driver implements, and the values that its methods take and return.

use std::collections::BTreeMap;
use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;
use rustix::process::Signal;
use tokio::sync::mpsc;

use super::control::RunControl;
use super::run::{Run, TaskSpec};
use crate::agent::node::lifecycle::StartFailure;
use crate::agent::node::lifecycle::TaskUpdate;
use crate::agent::node::supervise::Stream;
use crate::model::AllocId;

/// Keeps an image from being collected until it is dropped.
pub type ImageHold = Box<dyn Send>;

#[async_trait]
pub trait Driver: Send + Sync {
    /// Whether the task has a root filesystem of its own, with its folders at `/alloc`, `/local`
    /// and `/secrets`.
    fn has_own_root(&self) -> bool;

    /// Returns the environment variables that a task inherits from the agent.
    fn inherited_env(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// Pulls the image that these settings name. Returns `None` if there is none to pull.
    async fn prefetch(
        &self,
        _run: &Run,
        _config: serde_json::Map<String, serde_json::Value>,
        _control: &RunControl,
    ) -> Result<Option<ImageHold>, StartFailure> {
        Ok(None)
    }

    /// Starts the run and follows it to its end. Without `spec`, it adopts a run that an earlier
    /// agent started. Dropping the future leaves the task running.
    async fn run(&self, run: &Run, spec: Option<TaskSpec>, control: &mut RunControl) -> TaskUpdate;

    /// Checks that a run can be adopted. The error is a file that is needed to tell what has become
    /// of the run, and cannot be used.
    fn check_records(&self, _run: &Run, _has_started: bool) -> Result<(), PathBuf> {
        Ok(())
    }

    /// Lists the allocations that have a task running, without the help of their records.
    fn supervised_allocs(&self) -> Vec<AllocId> {
        Vec::new()
    }

    /// Finds whatever runs for an allocation without the help of its records, sends it the signal
    /// if there is one, and returns whether there is anything.
    async fn signal_alloc(&self, alloc: &AllocId, signal: Option<Signal>) -> Result<bool, String>;

    /// Frees what an ended run still holds. That may discard its exit status, so store the status
    /// first.
    async fn release(&self, run: &Run);

    /// Sends a signal to the task's first process.
    async fn signal(&self, run: &Run, number: i32) -> Result<(), String>;

    /// Measures the task. The error says why it cannot be measured.
    async fn usage(&self, run: &Run) -> Result<Usage, String>;

    /// Runs a command beside the task, and returns its exit code.
    async fn exec(&self, run: &Run, session: ExecSession) -> Result<i32, String>;
}

/// The resources that a task's whole process tree uses.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// CPU time, counted from the task's start.
    pub user_time: std::time::Duration,
    pub system_time: std::time::Duration,
    /// Resident memory, without the page cache that the kernel can take back.
    pub memory_bytes: u64,
}

/// A command to run beside a task, with the channels for its input and output.
pub struct ExecSession {
    pub argv: Vec<String>,
    pub terminal: bool,
    pub input: mpsc::Receiver<ExecInput>,
    pub output: mpsc::Sender<(Stream, Bytes)>,
}

#[derive(Debug)]
pub enum ExecInput {
    Data(Bytes),
    End,
    Resize { rows: u16, columns: u16 },
}
