//! What a task is given before it starts and while it runs: artifacts, tokens and templates.

mod artifact;
mod feed;
mod folder;
mod identity;
mod memory;
mod task_api;
mod templates;
mod vault_secret;
mod vault_token;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::environment::Environment;
use super::running::Running;
use super::{Backoff, Context};
use crate::agent::node::driver::{passing, permanent};
use crate::agent::node::lifecycle::StartFailure;
use crate::api::{Lookup, LookupReply, Unanswered};
use crate::model::{AllocId, Query, Task, TaskEventKind};
use folder::Place;
use memory::Memory;
use templates::Templates;
use vault_token::VaultToken;
pub use vault_token::keep_own_token_valid;

type Variables = BTreeMap<String, String>;

/// One run of a task, for all that supplies it.
struct Supply {
    context: Arc<Context>,
    running: Running,
    task: Task,
    environment: Environment,
    memory: Memory,
}

fn needs_anything(task: &Task) -> bool {
    !(task.artifacts.is_empty() && task.templates.is_empty() && task.identities.is_empty())
        || task.vault.is_some()
        || task.identity.is_some()
}

/// Waits, saying for what, until the task has all that it starts with. Returns the variables to
/// add to its environment, and leaves behind what keeps it supplied.
pub async fn gather(
    context: &Arc<Context>,
    running: &Running,
    task: &Task,
    environment: &Environment,
) -> Result<Variables, StartFailure> {
    if !needs_anything(task) {
        return Ok(Variables::new());
    }
    let supply = Supply::new(context, running, task, environment);
    let gathering = async {
        artifact::fetch_all(&supply).await?;
        let mut variables = identity::issue_all(&supply).await?;
        let token = VaultToken::obtain(&supply).await?;
        variables.extend(token.iter().flat_map(VaultToken::variables));
        let mut templates = Templates::new(&supply, token.as_ref(), &variables)?;
        templates.render_for_start().await?;
        variables.extend(templates.variables()?);
        supply.make_command_executable();
        keep_supplied(&supply, token, templates);
        Ok(variables)
    };
    tokio::select! {
        variables = gathering => variables,
        () = running.called_off() => Err(passing("it was called off")),
    }
}

/// For a run that an earlier agent supplied. Nothing that fails here stops the task.
pub fn resume(context: &Arc<Context>, running: &Running, task: &Task, environment: &Environment) {
    if !needs_anything(task) {
        return;
    }
    let supply = Supply::new(context, running, task, environment);
    let token = VaultToken::remembered(&supply);
    let mut variables = identity::variables(&supply);
    variables.extend(token.iter().flat_map(VaultToken::variables));
    match Templates::new(&supply, token.as_ref(), &variables) {
        Ok(templates) => keep_supplied(&supply, token, templates),
        Err(failure) => supply.note(failure.message),
    }
}

fn keep_supplied(supply: &Arc<Supply>, token: Option<VaultToken>, templates: Templates) {
    supply.running.beside(templates.keep_fresh());
    supply.running.beside(identity::keep_fresh(supply.clone()));
    task_api::serve(supply);
    if let Some(token) = token {
        supply.running.beside(token.keep_valid());
    }
}

/// For a task that will not run again.
pub async fn retire(context: &Arc<Context>, alloc: &AllocId, task: &str) {
    let records = context.store.records_of_task(alloc, task);
    if let Some(token) = Memory::erase(&records).and_then(|it| it.vault_token) {
        vault_token::revoke(context, token).await;
    }
}

impl Supply {
    fn new(
        context: &Arc<Context>,
        running: &Running,
        task: &Task,
        environment: &Environment,
    ) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            running: running.clone(),
            task: task.clone(),
            environment: environment.clone(),
            memory: Memory::load(&running.run.records),
        })
    }

    fn note(&self, message: impl Into<String>) {
        self.running.note(TaskEventKind::TaskSetup, message);
    }

    /// Where a path in a job file, with its `${...}`, leads.
    fn place(&self, written: &str) -> Result<Place, String> {
        let (run, has_own_root) = (&self.running.run, self.running.driver.has_own_root());
        Place::find(&run.alloc_folder, &run.task, has_own_root, &self.environment.replace(written))
    }

    /// As Nomad does, since a download has no mode. Whatever goes wrong, the driver will say.
    fn make_command_executable(&self) {
        let is_process = self.context.drivers.engine(&self.task.driver).is_none();
        if let Some(command) =
            self.task.config.get("command").and_then(Value::as_str).filter(|_| is_process)
        {
            let paths = [command.to_owned(), format!("local/{command}")];
            let _ = paths
                .iter()
                .filter_map(|path| self.place(path).ok())
                .find_map(|it| it.make_executable().ok());
        }
    }

    /// Writes a file that only the task's own tokens go into.
    fn write_token(&self, path: &str, token: &str) -> Result<(), String> {
        let written = self.place(path)?.write(token.as_bytes(), 0o644, (None, None));
        written.map_err(|error| format!("cannot write {path}: {error}"))
    }

    async fn look_up(
        &self,
        queries: Vec<Query>,
        known: Option<String>,
    ) -> Result<LookupReply, Unanswered> {
        let run = &self.running.run;
        let lookup = Lookup { alloc: run.alloc.clone(), task: run.task.clone(), queries, known };
        let reply = self.context.upstream.look_up(lookup).await;
        reply.map_err(|error| Unanswered::Unavailable(format!("cannot reach the server: {error}")))
    }

    async fn ask_server(&self, query: Query) -> Result<Value, Unanswered> {
        let answer = self.look_up(vec![query], None).await?.answers.pop();
        answer.unwrap_or_else(|| Err(Unanswered::Unavailable("the server gave no answer".into())))
    }

    /// Repeats what the start needs until it succeeds or is refused.
    async fn insist<T, Attempt: Future<Output = Result<T, Unanswered>>>(
        &self,
        what: &str,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T, StartFailure> {
        let mut backoff = Backoff::new();
        loop {
            let mut attempt = std::pin::pin!(attempt());
            let outcome = match tokio::time::timeout(NOTICEABLE, &mut attempt).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    self.running.waiting(format!("waiting for {what}"));
                    attempt.await
                }
            };
            match outcome {
                Ok(found) => return Ok(found),
                Err(Unanswered::Refused(why)) => {
                    return Err(permanent(format!("cannot get {what}: {why}")));
                }
                Err(Unanswered::Unavailable(why)) => {
                    self.running.waiting(format!("waiting for {what}: {why}"))
                }
            }
            backoff.pause().await;
        }
    }

    /// Does what a `change_mode` of `restart` or `signal` says.
    async fn announce(&self, mode: &str, signal: &str, why: String) {
        match mode {
            "restart" => self.running.restart(why),
            "signal" => {
                self.until_started().await;
                if let Err(error) =
                    self.running.signal(signal, format!("{why}: sent {signal}")).await
                {
                    self.note(format!("{why}, but {signal} could not be sent: {error}"));
                }
            }
            _ => {}
        }
    }

    async fn until_started(&self) {
        let run = &self.running.run;
        if let Some(tracked) = self.context.tracked(&run.alloc) {
            let _ = tracked
                .view
                .subscribe()
                .wait_for(|view| view.running.contains_key(&run.task))
                .await;
        }
    }
}

/// A wait that is shorter than this is not worth a word.
const NOTICEABLE: Duration = Duration::from_millis(500);
