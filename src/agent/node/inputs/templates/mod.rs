//! Renders a task's templates before it starts, and again whenever the data that they read changes.

mod changes;
mod state;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::query_watcher::QueryWatcher;
use super::task_inputs::{REPORT_WAIT_AFTER, TaskInputs, Variables};
use super::vault_token::VaultToken;
use crate::agent::node::driver::permanent;
use crate::agent::node::environment::Environment;
use crate::agent::node::lifecycle::{RenderedFrom, StartFailure, TaskRequest};
use crate::agent::node::threads::RENDERINGS;
use crate::model::{QueryKind, Time, Variable};
use crate::spec::template::{self, RenderOutcome, Rendering, TemplateInputs};
use state::{MAX_TOTAL_BYTES, TemplateState, template_error, too_large};

/// How long a task that has run before waits for fresh answers. After that it starts with its old
/// files.
const RESTART_TIMEOUT: Duration = Duration::from_secs(2);
pub struct Templates {
    inputs: Arc<TaskInputs>,
    environment: Arc<Environment>,
    watcher: QueryWatcher,
    states: Vec<TemplateState>,
    /// What the runner was last told.
    reported: Option<RenderedFrom>,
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
            reported: None,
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
            let work = RENDERINGS.spawn(move || {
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
            state.note_answers(&self.watcher.answers, &self.inputs);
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
            let failure =
                self.states.iter().find_map(|state| match (&state.outcome, &state.written) {
                    (RenderOutcome::Failed(why), None) => Some(template_error(&state.spec, why)),
                    _ => None,
                });
            if let Some(why) = failure {
                self.report();
                return Err(permanent(why));
            }
            for state in &mut self.states {
                state.write(&self.inputs, false).await?;
                state.notified.clone_from(&state.written);
            }
            let waits = self.states.iter().filter_map(|it| self.wait_reason(it));
            let Some((reason, is_blocked)) = waits.min_by_key(|(_, is_blocked)| !is_blocked) else {
                self.report();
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

    /// Tells the runner which variables the task's files come from.
    fn report(&mut self) {
        let is_stuck = |it: &TemplateState| {
            it.written.is_some()
                && it.spec.once != Some(true)
                && it.reads.iter().any(|it| QueryKind::STORED.contains(&it.subject))
                && it.problem(&self.inputs).is_some()
        };
        let keeps_old_file = self.states.iter().any(is_stuck);
        let from = RenderedFrom {
            variables: self.watcher.variables.clone(),
            unread: self.inputs.stored.get().unread.clone(),
            keeps_old_file,
        };
        if self.reported.as_ref() != Some(&from) {
            self.inputs
                .handle
                .send_request(TaskRequest::Rendered(self.reported.insert(from).clone()));
        }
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
}
