//! A handle on one run of a task. Templates, checks and routes use it to report what the start
//! waits for, to signal or restart the task, and to run commands in it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::downloads::{Download, Downloads};
use super::message::RunnerMessage;
use crate::agent::node::driver::{
    Driver, ExecInput, ExecSession, Run, RunInstruction, signal_number, wait_until_cancelled,
};
use crate::agent::node::lifecycle::{TaskRequest, TaskUpdate};
use crate::model::TaskEventKind;

/// How much of a command's output is kept.
const OUTPUT_BYTES: usize = 4096;

#[derive(Clone)]
pub struct RunHandle {
    pub driver: Arc<dyn Driver>,
    pub run: Arc<Run>,
    pub(super) instructions: watch::Receiver<RunInstruction>,
    pub(super) messages: mpsc::UnboundedSender<RunnerMessage>,
    /// Cancelled when this run ends or the agent stops.
    pub(super) ended: CancellationToken,
    pub(super) downloads: Arc<Downloads>,
    /// See `Launcher::input_writes`.
    pub(super) input_writes: Arc<tokio::sync::Mutex<()>>,
}

impl RunHandle {
    /// Reports what the task's start is waiting for.
    pub fn report_waiting(&self, reason: impl Into<String>) {
        self.send_update(TaskUpdate::Waiting(reason.into()));
    }

    pub fn send_update(&self, update: TaskUpdate) {
        let _ = self.messages.send(RunnerMessage::Task(self.run.task.clone(), update));
    }

    pub fn record_event(&self, kind: TaskEventKind, message: impl Into<String>) {
        self.send_request(TaskRequest::Note(kind, message.into()));
    }

    /// Asks the runner to restart the task. The restart policy does not count this restart.
    pub fn restart(&self, why: impl Into<String>) {
        self.send_request(TaskRequest::Restart(why.into()));
    }

    pub fn fail(&self, why: impl Into<String>) {
        self.send_request(TaskRequest::Fail(why.into()));
    }

    pub fn send_request(&self, request: TaskRequest) {
        let (task, run) = (self.run.task.clone(), self.run.number);
        let _ = self.messages.send(RunnerMessage::Requested { task, run, request });
    }

    pub async fn signal(&self, name: &str, why: impl Into<String>) -> Result<(), String> {
        let number = signal_number(name).ok_or_else(|| format!("`{name}` is not a signal"))?;
        self.driver.signal(&self.run, number).await?;
        self.record_event(TaskEventKind::Signaling, why);
        Ok(())
    }

    /// Runs a command in the task's environment. Returns its exit code and the start of its output.
    pub async fn run_command(
        &self,
        argv: Vec<String>,
        limit: Duration,
    ) -> Result<(i32, String), String> {
        let ((to_command, input), (output, mut chunks)) = (mpsc::channel(1), mpsc::channel(8));
        let _ = to_command.try_send(ExecInput::End);
        let command =
            self.driver.exec(&self.run, ExecSession { argv, terminal: false, input, output });
        let printed = async {
            let mut kept = Vec::new();
            while let Some((_, bytes)) = chunks.recv().await {
                kept.extend_from_slice(&bytes[..bytes.len().min(OUTPUT_BYTES - kept.len())]);
            }
            String::from_utf8_lossy(&kept).into_owned()
        };
        let both = tokio::time::timeout(limit, async { tokio::join!(command, printed) }).await;
        let (code, printed) = both.map_err(|_| format!("it did not end within {limit:?}"))?;
        Ok((code?, printed))
    }

    /// Resolves once the start is cancelled or the task is told to stop.
    pub async fn cancelled(&self) {
        wait_until_cancelled(&self.instructions).await;
    }

    /// It is cancelled when this run ends or the agent stops.
    pub fn ended(&self) -> CancellationToken {
        self.ended.clone()
    }

    /// Starts work that is dropped when this run ends or the agent stops.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(work));
    }

    /// Lists a download among the node's pulls until the returned value is dropped.
    pub fn track_download(&self, name: impl Into<String>) -> Download {
        self.downloads.register(name.into(), self.run.alloc.clone())
    }
}
