//! The state and the operations that all the inputs of one run share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use super::stored::{Input, StoredInputs};
use super::task_path::{FileOwner, TaskPath};
use crate::agent::node::context::Context;
use crate::agent::node::driver::{io_failure, permanent};
use crate::agent::node::environment::Environment;
use crate::agent::node::lifecycle::StartFailure;
use crate::agent::node::retry;
use crate::agent::node::run_handle::RunHandle;
use crate::agent::node::threads::FILES;
use crate::api::{Lookup, LookupReply, QueryError};
use crate::model::{ChangeMode, Query, Task, TaskEventKind};

/// A wait that is shorter than this is not reported.
pub const REPORT_WAIT_AFTER: Duration = Duration::from_millis(500);

/// Environment variables, by name.
pub type Variables = BTreeMap<String, String>;

pub struct TaskInputs {
    pub context: Arc<Context>,
    pub handle: RunHandle,
    pub task: Task,
    pub environment: Environment,
    pub stored: StoredInputs,
    /// What the start was last reported to wait for.
    pub last_wait: Mutex<String>,
}

impl TaskInputs {
    pub fn new(
        context: &Arc<Context>,
        handle: &RunHandle,
        task: &Task,
        environment: &Environment,
    ) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            handle: handle.clone(),
            task: task.clone(),
            environment: environment.clone(),
            stored: StoredInputs::load(&handle.run.record_folder, handle.input_writes.clone()),
            last_wait: Mutex::default(),
        })
    }

    pub fn report_waiting(&self, reason: String) {
        self.last_wait.lock().clone_from(&reason);
        self.handle.report_waiting(reason);
    }

    pub fn record_setup_event(&self, message: impl Into<String>) {
        self.handle.record_event(TaskEventKind::TaskSetup, message);
    }

    /// Resolves a path from a job file, which may contain `${...}`.
    pub fn resolve_path(&self, written: &str) -> Result<TaskPath, String> {
        let (run, has_own_root) = (&self.handle.run, self.handle.driver.has_own_root());
        TaskPath::resolve(
            &run.alloc_folder,
            &run.task,
            has_own_root,
            &self.environment.interpolate(written),
        )
    }

    /// Makes a process's command executable, as Nomad does, because a download has no file mode.
    /// Errors are ignored, since the driver reports a command that it cannot run.
    pub fn make_command_executable(&self) {
        let is_process = self.context.drivers.engine(&self.task.driver).is_none();
        if let Some(command) =
            self.task.config.get("command").and_then(Value::as_str).filter(|_| is_process)
        {
            let paths = [command.to_owned(), format!("local/{command}")];
            let _ = paths
                .iter()
                .filter_map(|path| self.resolve_path(path).ok())
                .find_map(|it| it.make_executable().ok());
        }
    }

    pub async fn write_file(
        &self,
        path: TaskPath,
        content: Vec<u8>,
        mode: u32,
        owner: FileOwner,
    ) -> std::io::Result<()> {
        let turn = self.handle.input_writes.clone().lock_owned().await;
        let write = move || {
            let _turn = turn;
            path.write(&content, mode, owner)
        };
        FILES.spawn(write).await?
    }

    /// Writes one of the task's own tokens to a file in its folder.
    pub async fn write_token(&self, path: &str, token: String) -> Result<(), StartFailure> {
        let resolved = self.resolve_path(path).map_err(permanent)?;
        let written = self.write_file(resolved, token.into(), 0o644, (None, None)).await;
        written.map_err(|error| io_failure(&format!("cannot write {path}"), &error))
    }

    pub async fn look_up(
        &self,
        queries: Vec<Query>,
        known: Option<String>,
    ) -> Result<LookupReply, QueryError> {
        let run = &self.handle.run;
        let lookup = Lookup { alloc: run.alloc.clone(), task: run.task.clone(), queries, known };
        let reply = self.context.upstream.look_up(lookup).await;
        reply.map_err(|error| QueryError::Unavailable(format!("cannot reach the server: {error}")))
    }

    pub async fn query_server(&self, query: Query) -> Result<Value, QueryError> {
        let answer = self.look_up(vec![query], None).await?.answers.pop();
        answer.unwrap_or_else(|| Err(QueryError::Unavailable("the server gave no answer".into())))
    }

    /// Retries a call that the start depends on until it succeeds or is refused, and reports the
    /// wait.
    pub async fn retry_until_refused<T, Attempt: Future<Output = Result<T, QueryError>>>(
        &self,
        what: &str,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T, StartFailure> {
        let mut backoff = retry::backoff();
        loop {
            let mut attempt = std::pin::pin!(attempt());
            let outcome = match tokio::time::timeout(REPORT_WAIT_AFTER, &mut attempt).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    self.report_waiting(format!("waiting for {what}"));
                    attempt.await
                }
            };
            match outcome {
                Ok(found) => return Ok(found),
                Err(QueryError::Refused(why)) => {
                    return Err(permanent(format!("cannot get {what}: {why}")));
                }
                Err(QueryError::Unavailable(why)) => {
                    self.report_waiting(format!("waiting for {what}: {why}"))
                }
            }
            backoff.wait().await;
        }
    }

    /// Applies the `change_mode` of an input that is stored as unannounced. A restart is done only
    /// when the next run starts, so the input stays unannounced until then.
    pub async fn announce(&self, input: &Input, mode: &ChangeMode, signal: &str, why: String) {
        self.apply_change_mode(mode, signal, why).await;
        if *mode != ChangeMode::Restart {
            self.stored.update(|record| _ = record.unannounced.remove(input)).await;
        }
    }

    /// Restarts or signals the task, as `mode` says. Any other mode does nothing.
    pub async fn apply_change_mode(&self, mode: &ChangeMode, signal: &str, why: String) {
        match mode {
            ChangeMode::Restart => self.handle.restart(why),
            ChangeMode::Signal => {
                self.until_started().await;
                if let Err(error) =
                    self.handle.signal(signal, format!("{why}: sent {signal}")).await
                {
                    self.record_setup_event(format!(
                        "{why}, but {signal} could not be sent: {error}"
                    ));
                }
            }
            _ => {}
        }
    }

    pub async fn until_started(&self) {
        let run = &self.handle.run;
        if let Some(tracked) = self.context.tracked(&run.alloc) {
            let _ = tracked
                .observed
                .subscribe()
                .wait_for(|observed| observed.running.contains_key(&run.task))
                .await;
        }
    }
}
