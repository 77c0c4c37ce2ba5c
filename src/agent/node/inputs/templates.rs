//! Renders a task's templates before it starts, and again whenever the data that they read changes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout_at};

use super::query_watcher::QueryWatcher;
use super::stored::Input;
use super::task_inputs::{REPORT_WAIT_AFTER, TaskInputs, Variables};
use super::task_path::TaskPath;
use super::vault_token::VaultToken;
use crate::agent::node::driver::{io_failure, permanent};
use crate::agent::node::environment::Environment;
use crate::agent::node::lifecycle::StartFailure;
use crate::model::{ChangeMode, Query, QueryKind, Template, Time, Variable};
use crate::spec::template::{self, RenderOutcome, Rendering, TemplateInputs};

/// How long a task that has run before waits for fresh answers. After that it starts with its old
/// files.
const RESTART_TIMEOUT: Duration = Duration::from_secs(2);
/// How soon to try again after a file could not be written, for example on a full disk.
const WRITE_RETRY: Duration = Duration::from_secs(5);
/// The node watches all that a template reads, and polls the files, so their numbers are bounded.
const MAX_READS: usize = 10_000;
const MAX_FILE_READS: usize = 100;
/// The node holds a task's templates in memory: this much of their text, and as much of their output.
const MAX_TOTAL_BYTES: usize = 64 << 20;

/// One template, with its latest rendering and the state of its file.
struct TemplateState {
    spec: Template,
    text: Arc<str>,
    path: TaskPath,
    reads: BTreeSet<Query>,
    /// A digest of the text and the answers that `outcome` came from.
    digest: String,
    outcome: RenderOutcome,
    /// The content of the file.
    written: Option<Vec<u8>>,
    /// The content that the task started with, or was last notified of. It is `None` if only an
    /// earlier agent knew it.
    notified: Option<Vec<u8>>,
    /// For a change that has yet to be written, when it was first seen and when it will be written.
    write_due: Option<(Instant, Instant)>,
    /// When to apply the `change_mode`, after the random `splay`.
    notify_due: Option<Instant>,
}

pub struct Templates {
    inputs: Arc<TaskInputs>,
    environment: Arc<Environment>,
    watcher: QueryWatcher,
    states: Vec<TemplateState>,
}

fn template_error(spec: &Template, what: impl std::fmt::Display) -> String {
    format!("template {}: {what}", spec.destination())
}

fn too_large() -> String {
    format!("the task's templates have more than {} MiB together", MAX_TOTAL_BYTES >> 20)
}

impl TemplateState {
    fn new(inputs: &TaskInputs, spec: &Template) -> Result<Self, String> {
        let text = match spec.source() {
            "" => spec.data().into(),
            source => {
                let bytes = inputs
                    .resolve_path(source)?
                    .read()
                    .map_err(|error| format!("cannot read {source}: {error}"))?;
                String::from_utf8(bytes).map_err(|_| format!("{source} is not UTF-8 text"))?.into()
            }
        };
        let path = inputs.resolve_path(spec.destination())?;
        let was_rendered = inputs.stored.get().rendered_from.contains_key(spec.destination());
        let written = was_rendered.then(|| path.read().ok()).flatten();
        Ok(Self {
            spec: spec.clone(),
            text,
            path,
            reads: BTreeSet::new(),
            digest: String::new(),
            outcome: RenderOutcome::Pending,
            notified: written.clone(),
            written,
            write_due: None,
            notify_due: None,
        })
    }

    fn input(&self) -> Input {
        Input::Template(self.spec.destination().into())
    }

    fn schedule_notification(&mut self, now: Instant) {
        self.notify_due.get_or_insert(now + self.spec.splay().to_std().mul_f64(fastrand::f64()));
    }

    fn output_bytes(&self) -> usize {
        if let RenderOutcome::Rendered(content) = &self.outcome { content.len() } else { 0 }
    }

    /// Fails the rendering if it is past a limit. `room` is what the other templates leave.
    fn enforce_limits(&mut self, room: usize) {
        let files = self.reads.iter().filter(|it| it.subject == QueryKind::File).count();
        if self.reads.len() > MAX_READS || files > MAX_FILE_READS {
            self.reads.clear();
            self.outcome = RenderOutcome::Failed(format!(
                "it reads more than {MAX_FILE_READS} files, or {MAX_READS} things in all"
            ));
        } else if self.output_bytes() > room {
            self.outcome = RenderOutcome::Failed(too_large());
        }
    }

    fn digest_of(&self, answers: &template::QueryResults) -> String {
        let read: Vec<_> = self.reads.iter().map(|query| answers.get(query)).collect();
        hex::encode(Sha256::digest(serde_json::to_vec(&(&*self.text, read)).unwrap_or_default()))
    }

    /// Returns the content that has yet to be written, if any. The same answers never cause a new
    /// file, even if the template prints the time.
    fn pending_content(&self, inputs: &TaskInputs) -> Option<&Vec<u8>> {
        let RenderOutcome::Rendered(content) = &self.outcome else { return None };
        let is_settled = self.spec.once == Some(true)
            || inputs.stored.get().rendered_from.get(self.spec.destination()) == Some(&self.digest);
        self.written.as_ref().is_none_or(|old| old != content && !is_settled).then_some(content)
    }

    /// Writes the pending content. The caller saves the record afterwards.
    async fn write(&mut self, inputs: &TaskInputs, is_running: bool) -> Result<(), StartFailure> {
        let Some(content) = self.pending_content(inputs).cloned() else { return Ok(()) };
        let destination = self.spec.destination().to_owned();
        // The next agent must know of the change, even if this one dies right after the write.
        let announce = inputs.stored.update(|record| {
            record.rendered_from.entry(destination.clone()).and_modify(String::clear);
            record.unannounced.extend(is_running.then(|| self.input()));
        });
        announce.await;
        let Template { uid, gid, .. } = self.spec;
        let [user, group] = [uid, gid].map(|id| id.and_then(|it| u32::try_from(it).ok()));
        let mode = u32::from_str_radix(self.spec.perms(), 8).unwrap_or(0o644);
        let written =
            inputs.write_file(self.path.clone(), content.clone(), mode, (user, group)).await;
        written
            .map_err(|error| io_failure(&template_error(&self.spec, "cannot write it"), &error))?;
        self.written = Some(content);
        inputs.stored.get().rendered_from.insert(destination, self.digest.clone());
        Ok(())
    }
}

impl Templates {
    pub fn new(
        inputs: &Arc<TaskInputs>,
        token: Option<&VaultToken>,
        extra_variables: &Variables,
    ) -> Result<Self, StartFailure> {
        let mut total = 0;
        let state = |spec| {
            let state = TemplateState::new(inputs, spec).and_then(|state| {
                total += state.text.len();
                if total > MAX_TOTAL_BYTES { Err(too_large()) } else { Ok(state) }
            });
            state.map_err(|why| permanent(template_error(spec, why)))
        };
        let mut environment = inputs.environment.clone();
        environment.variables.extend(extra_variables.clone());
        Ok(Self {
            states: inputs.task.templates.iter().map(state).collect::<Result<_, _>>()?,
            watcher: QueryWatcher::new(inputs.clone(), token),
            environment: Arc::new(environment),
            inputs: inputs.clone(),
        })
    }

    /// Renders the templates whose answers have changed, and returns their positions.
    async fn render(&mut self) -> Vec<usize> {
        let mut rendered = Vec::new();
        let mut total: usize = self.states.iter().map(TemplateState::output_bytes).sum();
        for (index, state) in self.states.iter_mut().enumerate() {
            if state.digest == state.digest_of(&self.watcher.answers) {
                continue;
            }
            let (answers, environment) = (self.watcher.answers.clone(), self.environment.clone());
            let (text, spec) = (state.text.clone(), state.spec.clone());
            let work = tokio::task::spawn_blocking(move || {
                let render_inputs = TemplateInputs {
                    answers: &answers,
                    env: &|name| environment.lookup(name).map(String::from),
                    interfaces: &crate::agent::node::machine::addresses,
                    now: Time::now(),
                    error_on_missing_key: spec.err_missing_key == Some(true),
                };
                template::render(&text, spec.delimiters(), &render_inputs)
            });
            let panicked = |_| Rendering {
                reads: BTreeSet::new(),
                outcome: RenderOutcome::Failed("rendering it panicked".into()),
            };
            let Rendering { reads, outcome } = work.await.unwrap_or_else(panicked);
            // An unfinished rendering may still need its earlier queries, so only a finished one
            // clears them.
            if matches!(outcome, RenderOutcome::Rendered(_)) {
                state.reads.clear();
            }
            state.reads.extend(reads);
            total -= state.output_bytes();
            state.outcome = outcome;
            state.enforce_limits(MAX_TOTAL_BYTES - total);
            total += state.output_bytes();
            state.digest = state.digest_of(&self.watcher.answers);
            rendered.push(index);
        }
        self.watcher.set_queries(&self.states.iter().flat_map(|it| &it.reads).cloned().collect());
        rendered
    }

    /// Describes what a template is waiting for. The flag is true if something is missing or
    /// failing, and false if an answer is merely on its way.
    fn wait_reason(&self, state: &TemplateState) -> Option<(String, bool)> {
        let (query, reason) = match &state.outcome {
            RenderOutcome::Missing(query)
                if query.subject == QueryKind::Key
                    && self.inputs.context.external.consul.is_none() =>
            {
                let (path, item) = Variable::locate_consul_key(&query.name);
                (query, Some(format!(", which is the item {item} of variable {path}")))
            }
            RenderOutcome::Missing(query) => (query, Some(", which does not exist".into())),
            RenderOutcome::Pending => {
                let unanswered =
                    state.reads.iter().filter(|it| !self.watcher.answers.contains_key(it));
                let query = unanswered.min_by_key(|it| !self.watcher.errors.contains_key(it))?;
                (query, self.watcher.errors.get(query).map(|why| format!(": {why}")))
            }
            RenderOutcome::Rendered(_) | RenderOutcome::Failed(_) => return None,
        };
        let destination = state.spec.destination();
        Some((
            format!("template {destination} waits for {query}{}", reason.as_deref().unwrap_or("")),
            reason.is_some(),
        ))
    }

    pub async fn render_for_start(&mut self) -> Result<(), StartFailure> {
        let has_files = self.states.iter().all(|it| it.written.is_some());
        let is_restarting = std::mem::take(&mut self.inputs.stored.get().is_restarting);
        let began = Instant::now();
        // After a restart that a template asked for, rendering again could undo the change. That
        // happens to a task that lists its own service.
        while !(has_files && (is_restarting || began.elapsed() >= RESTART_TIMEOUT)) {
            self.render().await;
            for state in &mut self.states {
                if let (RenderOutcome::Failed(why), None) = (&state.outcome, &state.written) {
                    return Err(permanent(template_error(&state.spec, why)));
                }
                state.write(&self.inputs, false).await?;
                state.notified.clone_from(&state.written);
            }
            let waits = self.states.iter().filter_map(|it| self.wait_reason(it));
            let Some((reason, is_blocked)) = waits.min_by_key(|(_, is_blocked)| !is_blocked) else {
                break;
            };
            if is_blocked || began.elapsed() >= REPORT_WAIT_AFTER {
                self.inputs.report_waiting(reason);
            }
            let deadlines = [Some(REPORT_WAIT_AFTER), has_files.then_some(RESTART_TIMEOUT)];
            self.wait_for_change(
                deadlines
                    .into_iter()
                    .flatten()
                    .map(|it| began + it)
                    .find(|it| *it > Instant::now()),
            )
            .await;
        }
        Ok(())
    }

    async fn wait_for_change(&mut self, deadline: Option<Instant>) {
        match deadline {
            Some(deadline) => drop(timeout_at(deadline, self.watcher.changed()).await),
            None => self.watcher.changed().await,
        }
    }

    /// Returns the variables from the templates with `env = true`. A later template overrides an
    /// earlier one.
    pub fn variables(&self) -> Result<Variables, StartFailure> {
        let mut variables = Variables::new();
        for state in self.states.iter().filter(|it| it.spec.envvars == Some(true)) {
            let text = String::from_utf8_lossy(state.written.as_deref().unwrap_or_default());
            variables.extend(
                template::parse_env_file(&text)
                    .map_err(|why| permanent(template_error(&state.spec, why)))?,
            );
        }
        Ok(variables)
    }

    /// Renders, writes and applies changes while the task runs. A template that stops rendering
    /// leaves its file and its task as they are.
    pub async fn keep_fresh(mut self) {
        for state in &mut self.states {
            if self.inputs.stored.get().unannounced.contains(&state.input()) {
                state.notified = None;
                state.schedule_notification(Instant::now());
            }
        }
        loop {
            for index in self.render().await {
                self.schedule_write(index);
            }
            let now = Instant::now();
            self.write_due_files(now).await;
            if self.states.iter().any(|it| it.notify_due.is_some_and(|due| due <= now)) {
                self.apply_change_modes().await;
            }
            let due =
                self.states.iter().flat_map(|it| [it.write_due.map(|(_, due)| due), it.notify_due]);
            let due = due.flatten().min();
            if due.is_none()
                && self.states.iter().all(|it| it.reads.is_empty() || it.spec.once == Some(true))
            {
                return;
            }
            self.wait_for_change(due).await;
        }
    }

    async fn write_due_files(&mut self, now: Instant) {
        for state in &mut self.states {
            let Some((since, _)) = state.write_due.take_if(|(_, due)| *due <= now) else {
                continue;
            };
            match state.write(&self.inputs, true).await {
                Ok(()) => {
                    // Without this write the next agent would only compare the contents.
                    let _ = self.inputs.stored.save().await;
                    state.schedule_notification(now);
                }
                Err(failure) => {
                    if now < since + WRITE_RETRY {
                        self.inputs.record_setup_event(failure.message);
                    }
                    state.write_due = Some((since, now + WRITE_RETRY));
                }
            }
        }
    }

    /// Decides when a new rendering is written: after `wait.min` without a change, or at most
    /// `wait.max` after the first change.
    fn schedule_write(&mut self, index: usize) {
        let state = &self.states[index];
        let env_error =
            state.pending_content(&self.inputs).filter(|_| state.spec.envvars == Some(true));
        let env_error =
            env_error.and_then(|it| template::parse_env_file(&String::from_utf8_lossy(it)).err());
        let problem = match &state.outcome {
            RenderOutcome::Failed(why) => Some(template_error(&state.spec, why)),
            RenderOutcome::Missing(_) => self.wait_reason(state).map(|(reason, _)| reason),
            _ => env_error.map(|why| template_error(&state.spec, why)),
        };
        let has_pending_content =
            problem.is_none() && state.pending_content(&self.inputs).is_some();
        problem
            .into_iter()
            .for_each(|why| self.inputs.record_setup_event(format!("Keeping the old file: {why}")));

        let (state, now) = (&mut self.states[index], Instant::now());
        let wait = state.spec.wait.clone().unwrap_or_default();
        let min_wait = wait.min.map_or(Duration::ZERO, |it| it.to_std());
        let max_wait =
            wait.max.map(|it| it.to_std()).filter(|it| !it.is_zero()).unwrap_or(min_wait * 4);
        let since = state.write_due.map_or(now, |(since, _)| since);
        state.write_due =
            has_pending_content.then(|| (since, (now + min_wait).min(since + max_wait)));
    }

    /// Applies the change modes of all the changed files together, so that the task restarts only
    /// once, or gets each signal only once.
    async fn apply_change_modes(&mut self) {
        let (mut due, mut changed) = (BTreeSet::new(), Vec::new());
        for state in self.states.iter_mut().filter(|it| it.notify_due.is_some()) {
            state.notify_due = None;
            due.insert(state.input());
            if state.notified != state.written {
                state.notified.clone_from(&state.written);
                changed.push(&state.spec);
            }
        }
        let why = |spec: &Template| format!("The template {} has changed", spec.destination());
        if let Some(spec) = changed.iter().find(|it| it.change_mode() == ChangeMode::Restart) {
            self.inputs.stored.update(|record| record.is_restarting = true).await;
            return self.inputs.handle.restart(why(spec));
        }
        let mut signals = BTreeSet::new();
        for spec in changed {
            match spec.change_mode() {
                ChangeMode::Signal if signals.insert(spec.change_signal()) => {
                    self.inputs
                        .apply_change_mode(&ChangeMode::Signal, &spec.change_signal(), why(spec))
                        .await;
                }
                ChangeMode::Script => run_script(&self.inputs, spec, why(spec)).await,
                _ => {}
            }
        }
        self.inputs.stored.update(|record| record.unannounced.retain(|it| !due.contains(it))).await;
    }
}

async fn run_script(inputs: &TaskInputs, spec: &Template, why: String) {
    let Some(script) = &spec.change_script else { return };
    let argv = script
        .command
        .iter()
        .chain(&script.args)
        .map(|it| inputs.environment.interpolate(it))
        .collect();
    inputs.until_started().await;
    let failure = match inputs.handle.run_command(argv, script.timeout().to_std()).await {
        Ok((0, _)) => {
            return inputs.record_setup_event(format!("{why}: its change_script succeeded"));
        }
        Ok((code, _)) => format!("{why}, and its change_script exited with code {code}"),
        Err(error) => format!("{why}, and its change_script failed: {error}"),
    };
    if script.fail_on_error == Some(true) {
        inputs.handle.fail(failure)
    } else {
        inputs.record_setup_event(failure)
    }
}
