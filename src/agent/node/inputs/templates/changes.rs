//! Writes a running task's changed templates, in its turn, and applies their `change_mode`.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::Templates;
use super::state::TemplateState;
use crate::agent::node::inputs::task_inputs::TaskInputs;
use crate::agent::node::inputs::turn::Turn;
use crate::agent::node::lifecycle::{RenderedFrom, TaskRequest};
use crate::model::{ChangeMode, Template};
use crate::spec::template::RenderOutcome;

/// How soon to try again after a file could not be written, for example on a full disk.
const WRITE_RETRY: Duration = Duration::from_secs(5);
impl Templates {
    /// Renders, writes and applies changes while the task runs. A template that stops rendering
    /// leaves its file and its task as they are.
    pub async fn keep_fresh(mut self) {
        for state in &mut self.states {
            if self.inputs.stored.get().unannounced.contains(&state.input()) {
                state.notified = None;
                state.schedule_notification(Instant::now());
            }
        }
        let mut turn = None;
        loop {
            for index in self.render().await {
                self.schedule_write(index);
            }
            let now = Instant::now();
            let has_turn = self.ask_for_turn(&mut turn, now);
            self.write_due_files(now, has_turn).await;
            let is_unwritten = |it: &TemplateState| {
                it.write_due.is_some() || matches!(it.outcome, RenderOutcome::Pending)
            };
            // If the change makes the task fail, the servers must know that it had the new values.
            if has_turn && !self.states.iter().any(is_unwritten) {
                self.report();
            }
            if self.states.iter().any(|it| it.notify_due.is_some_and(|due| due <= now)) {
                self.apply_change_modes().await;
            }
            let is_open = |it: &TemplateState| is_unwritten(it) || it.notify_due.is_some();
            if !self.states.iter().any(is_open) {
                self.report();
            }
            turn.take_if(|_| has_turn);
            let awaits_turn = |it: &TemplateState| turn.is_some() && it.needs_turn();
            let due = self.states.iter().flat_map(|it| {
                [it.write_due.filter(|_| !awaits_turn(it)).map(|(_, due)| due), it.notify_due]
            });
            let overdue_at = turn.as_ref().and_then(|it| it.overdue_at).filter(|at| *at > now);
            let due = due.flatten().chain(overdue_at).min();
            if due.is_none()
                && turn.is_none()
                && self.states.iter().all(|it| it.reads.is_empty() || it.spec.once == Some(true))
            {
                return self
                    .inputs
                    .handle
                    .send_request(TaskRequest::Rendered(RenderedFrom::default()));
            }
            tokio::select! {
                () = self.wait_for_change(due) => {}
                Some(()) = async { turn.as_ref()?.come().await; Some(()) } => {}
            }
        }
    }

    /// Asks for a turn once a change that needs one is due, and returns whether it has come. An address
    /// is never a bad value, and an old one is useless, so that waits only for `healthy_deadline`.
    fn ask_for_turn(&self, turn: &mut Option<Turn>, now: Instant) -> bool {
        let changed = || self.states.iter().filter(|it| it.needs_turn() && it.write_due.is_some());
        turn.take_if(|_| changed().next().is_none());
        if turn.is_none() && changed().any(|it| it.write_due.is_some_and(|(_, due)| due <= now)) {
            *turn = Some(Turn::ask(&self.inputs));
        }
        turn.as_ref().is_some_and(|turn| {
            turn.has_come()
                || (turn.overdue_at.is_some_and(|at| at <= now)
                    && changed().all(TemplateState::changes_only_addresses))
        })
    }

    /// A file whose change needs a turn is not written before it, or the task might read it by itself.
    async fn write_due_files(&mut self, now: Instant, has_turn: bool) {
        for state in &mut self.states {
            let needs_turn = state.needs_turn();
            let Some((since, _)) =
                state.write_due.take_if(|(_, due)| if needs_turn { has_turn } else { *due <= now })
            else {
                continue;
            };
            match state.write(&self.inputs, true).await {
                Ok(()) => {
                    if state.is_read_only_at_start() {
                        let known = |path| self.reported.as_ref()?.variables.get(path);
                        let changed = self
                            .watcher
                            .variables
                            .iter()
                            .filter(|(path, index)| known(*path) != Some(index));
                        let own = changed.filter(|(path, _)| {
                            state.reads.iter().any(|it| it.reads_variable(path))
                        });
                        self.inputs.stored.get().unread.extend(own.map(|it| it.0.clone()));
                    }
                    // Without this write the next agent would only compare the contents.
                    let _ = self.inputs.stored.save().await;
                    if needs_turn {
                        state.notify_due = Some(now);
                    } else {
                        state.schedule_notification(now);
                    }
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
        let problem = match &state.outcome {
            RenderOutcome::Missing(_) => self.wait_reason(state).map(|(reason, _)| reason),
            _ => state.problem(&self.inputs),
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
        let splay = if state.needs_turn() { state.splay } else { Duration::ZERO };
        state.write_due =
            has_pending_content.then(|| (since, (now + min_wait).min(since + max_wait) + splay));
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
