//! One run of a task, for those who work beside it: they may say what it waits for, signal or
//! restart it, and run commands in it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::runner::Message;
use crate::agent::node::driver::{
    Driver, ExecInput, ExecSession, Order, Run, called_off, signal_number,
};
use crate::agent::node::lifecycle::{Request, TaskNews};
use crate::api::PullProgress;
use crate::model::TaskEventKind;

/// How much of a command's output is kept.
const OUTPUT_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Running {
    pub driver: Arc<dyn Driver>,
    pub run: Arc<Run>,
    pub(super) orders: watch::Receiver<Order>,
    pub(super) messages: mpsc::UnboundedSender<Message>,
    pub(super) over: CancellationToken,
    pub(super) downloads: Arc<Downloads>,
}

impl Running {
    /// Says what the task's start waits for.
    pub fn waiting(&self, reason: impl Into<String>) {
        let news = TaskNews::Waiting(reason.into());
        let _ = self.messages.send(Message::Task(self.run.task.clone(), news));
    }

    pub fn note(&self, kind: TaskEventKind, message: impl Into<String>) {
        self.ask(Request::Note(kind, message.into()));
    }

    /// The restart policy does not count it.
    pub fn restart(&self, why: impl Into<String>) {
        self.ask(Request::Restart(why.into()));
    }

    pub fn fail(&self, why: impl Into<String>) {
        self.ask(Request::Fail(why.into()));
    }

    fn ask(&self, request: Request) {
        let (task, run) = (self.run.task.clone(), self.run.number);
        let _ = self.messages.send(Message::Asked { task, run, request });
    }

    pub async fn signal(&self, name: &str, why: impl Into<String>) -> Result<(), String> {
        let number = signal_number(name).ok_or_else(|| format!("`{name}` is not a signal"))?;
        self.driver.signal(&self.run, number).await?;
        self.note(TaskEventKind::Signaling, why);
        Ok(())
    }

    /// Runs a command beside the task: its exit code, and the start of what it printed.
    pub async fn output_of(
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

    /// Resolves once the task is not to be started after all, or is told to stop.
    pub async fn called_off(&self) {
        called_off(&self.orders).await;
    }

    /// Starts work that is dropped when this run ends or the agent stops.
    pub fn beside(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.over.clone().run_until_cancelled_owned(work));
    }

    /// It is listed among the node's pulls until it is dropped.
    pub fn download(&self, name: impl Into<String>) -> Download {
        let allocations = vec![self.run.alloc.clone()];
        let progress = PullProgress { image: name.into(), allocations, ..Default::default() };
        let progress = Arc::new(Mutex::new(progress));
        let mut all = self.downloads.0.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&progress));
        Download(progress)
    }
}

#[derive(Default)]
pub struct Downloads(Mutex<Vec<Weak<Mutex<PullProgress>>>>);

impl Downloads {
    pub fn progress(&self) -> Vec<PullProgress> {
        self.0.lock().iter().filter_map(Weak::upgrade).map(|it| it.lock().clone()).collect()
    }
}

pub struct Download(Arc<Mutex<PullProgress>>);

impl Download {
    pub fn advance(&self, bytes: u64, total_bytes: Option<u64>) {
        let mut progress = self.0.lock();
        (progress.bytes, progress.total_bytes) = (bytes, total_bytes);
    }
}
