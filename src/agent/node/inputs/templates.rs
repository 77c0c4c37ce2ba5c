//! A task's templates: rendered before it starts, and again whenever what they read changes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout_at};

use super::feed::Feed;
use super::folder::Place;
use super::vault_token::VaultToken;
use super::{NOTICEABLE, Supply, Variables};
use crate::agent::node::driver::{passing, permanent};
use crate::agent::node::environment::Environment;
use crate::agent::node::lifecycle::StartFailure;
use crate::model::{Query, Subject, Template, Time, Variable};
use crate::spec::template::{self, Inputs, Outcome, Rendering};

/// How long a task that has run before waits for fresh answers, before it starts with its old files.
const RESTART_PATIENCE: Duration = Duration::from_secs(2);
/// For a file that a full disk refused.
const WRITE_RETRY: Duration = Duration::from_secs(5);

struct Slot {
    spec: Template,
    text: Arc<str>,
    place: Place,
    reads: BTreeSet<Query>,
    /// A digest of the text and the answers that `outcome` came from.
    origin: String,
    outcome: Outcome,
    /// What is in the file, and what was when the task last heard of it.
    written: Option<Vec<u8>>,
    known: Option<Vec<u8>>,
    /// When a change that is yet to be written was first seen, and when it will be written.
    write_due: Option<(Instant, Instant)>,
    announcement_due: Option<Instant>,
}

pub struct Templates {
    supply: Arc<Supply>,
    environment: Arc<Environment>,
    feed: Feed,
    slots: Vec<Slot>,
}

fn about(spec: &Template, what: impl std::fmt::Display) -> String {
    format!("template {}: {what}", spec.destination())
}

impl Slot {
    fn new(supply: &Supply, spec: &Template) -> Result<Self, String> {
        let text = match spec.source() {
            "" => spec.data().into(),
            source => {
                let bytes = supply
                    .place(source)?
                    .read()
                    .map_err(|error| format!("cannot read {source}: {error}"))?;
                String::from_utf8(bytes).map_err(|_| format!("{source} is not UTF-8 text"))?.into()
            }
        };
        let place = supply.place(spec.destination())?;
        let is_ours = supply.memory.get().rendered_from.contains_key(spec.destination());
        let written = is_ours.then(|| place.read().ok()).flatten();
        Ok(Self {
            spec: spec.clone(),
            text,
            place,
            reads: BTreeSet::new(),
            origin: String::new(),
            outcome: Outcome::Unanswered,
            known: written.clone(),
            written,
            write_due: None,
            announcement_due: None,
        })
    }

    fn origin_among(&self, answers: &template::Answers) -> String {
        let read: Vec<_> = self.reads.iter().map(|query| answers.get(query)).collect();
        hex::encode(Sha256::digest(serde_json::to_vec(&(&*self.text, read)).unwrap_or_default()))
    }

    /// What is to be written. The same answers give no new file, even if it tells the time.
    fn news(&self, supply: &Supply) -> Option<&Vec<u8>> {
        let Outcome::Done(content) = &self.outcome else { return None };
        let is_settled = self.spec.once == Some(true)
            || supply.memory.get().rendered_from.get(self.spec.destination()) == Some(&self.origin);
        self.written.as_ref().is_none_or(|old| old != content && !is_settled).then_some(content)
    }

    fn write(&mut self, supply: &Supply) -> Result<(), String> {
        let Some(content) = self.news(supply).cloned() else { return Ok(()) };
        let Template { uid, gid, .. } = self.spec;
        let [user, group] = [uid, gid].map(|id| id.and_then(|it| u32::try_from(it).ok()));
        let mode = u32::from_str_radix(self.spec.perms(), 8).unwrap_or(0o644);
        self.place
            .write(&content, mode, (user, group))
            .map_err(|error| about(&self.spec, format!("cannot write it: {error}")))?;
        self.written = Some(content);
        let destination = self.spec.destination().to_owned();
        supply
            .memory
            .change(|given| drop(given.rendered_from.insert(destination, self.origin.clone())));
        Ok(())
    }
}

impl Templates {
    pub fn new(
        supply: &Arc<Supply>,
        token: Option<&VaultToken>,
        more: &Variables,
    ) -> Result<Self, StartFailure> {
        let slot = |spec| Slot::new(supply, spec).map_err(|why| permanent(about(spec, why)));
        let mut environment = supply.environment.clone();
        environment.variables.extend(more.clone());
        Ok(Self {
            slots: supply.task.templates.iter().map(slot).collect::<Result<_, _>>()?,
            feed: Feed::new(supply.clone(), token),
            environment: Arc::new(environment),
            supply: supply.clone(),
        })
    }

    /// Renders those whose answers have changed, and returns their positions.
    async fn render(&mut self) -> Vec<usize> {
        let mut rendered = Vec::new();
        for (at, slot) in self.slots.iter_mut().enumerate() {
            if slot.origin == slot.origin_among(&self.feed.answers) {
                continue;
            }
            let (answers, environment) = (self.feed.answers.clone(), self.environment.clone());
            let (text, spec) = (slot.text.clone(), slot.spec.clone());
            let work = tokio::task::spawn_blocking(move || {
                let inputs = Inputs {
                    answers: &answers,
                    env: &|name| environment.lookup(name).map(String::from),
                    interfaces: &crate::agent::node::machine::addresses,
                    now: Time::now(),

                    error_on_missing_key: spec.err_missing_key == Some(true),
                };
                template::render(&text, spec.delimiters(), &inputs)
            });
            let broken = |_| Rendering {
                reads: BTreeSet::new(),
                outcome: Outcome::Failed("rendering it panicked".into()),
            };
            let Rendering { reads, outcome } = work.await.unwrap_or_else(broken);
            // Until it is done, it may come back to what it read before.
            if matches!(outcome, Outcome::Done(_)) {
                slot.reads.clear();
            }
            slot.reads.extend(reads);
            (slot.origin, slot.outcome) = (slot.origin_among(&self.feed.answers), outcome);
            rendered.push(at);
        }
        self.feed.follow(&self.slots.iter().flat_map(|it| &it.reads).cloned().collect());
        rendered
    }

    /// What a template waits for, and whether that is more than an answer on its way.
    fn wait_of(&self, slot: &Slot) -> Option<(String, bool)> {
        let (query, reason) = match &slot.outcome {
            Outcome::Missing(query)
                if query.subject == Subject::Key && self.supply.context.peers.consul.is_none() =>
            {
                let (path, item) = Variable::place_of_key(&query.name);
                (query, Some(format!(", which is the item {item} of variable {path}")))
            }
            Outcome::Missing(query) => (query, Some(", which does not exist".into())),
            Outcome::Unanswered => {
                let open = slot.reads.iter().filter(|it| !self.feed.answers.contains_key(it));
                let query = open.min_by_key(|it| !self.feed.troubles.contains_key(it))?;
                (query, self.feed.troubles.get(query).map(|why| format!(": {why}")))
            }
            Outcome::Done(_) | Outcome::Failed(_) => return None,
        };
        let destination = slot.spec.destination();
        Some((
            format!("template {destination} waits for {query}{}", reason.as_deref().unwrap_or("")),
            reason.is_some(),
        ))
    }

    pub async fn render_for_start(&mut self) -> Result<(), StartFailure> {
        let has_files = self.slots.iter().all(|it| it.written.is_some());
        let mut is_restarting = false;
        self.supply.memory.change(|given| is_restarting = std::mem::take(&mut given.is_restarting));
        let began = Instant::now();
        // Looking again could undo the change, as for a task that lists its own service.
        while !(has_files && (is_restarting || began.elapsed() >= RESTART_PATIENCE)) {
            self.render().await;
            for slot in &mut self.slots {
                if let (Outcome::Failed(why), None) = (&slot.outcome, &slot.written) {
                    return Err(permanent(about(&slot.spec, why)));
                }
                slot.write(&self.supply).map_err(passing)?;
                slot.known.clone_from(&slot.written);
            }
            let waits = self.slots.iter().filter_map(|it| self.wait_of(it));
            let Some((reason, is_news)) = waits.min_by_key(|(_, is_news)| !is_news) else { break };
            if is_news || began.elapsed() >= NOTICEABLE {
                self.supply.running.waiting(reason);
            }
            let marks = [Some(NOTICEABLE), has_files.then_some(RESTART_PATIENCE)];
            self.change_or(
                marks.into_iter().flatten().map(|it| began + it).find(|it| *it > Instant::now()),
            )
            .await;
        }
        Ok(())
    }

    async fn change_or(&mut self, deadline: Option<Instant>) {
        match deadline {
            Some(deadline) => drop(timeout_at(deadline, self.feed.change()).await),
            None => self.feed.change().await,
        }
    }

    /// Of the templates with `env = true`. A later one wins.
    pub fn variables(&self) -> Result<Variables, StartFailure> {
        let mut variables = Variables::new();
        for slot in self.slots.iter().filter(|it| it.spec.envvars == Some(true)) {
            let text = String::from_utf8_lossy(slot.written.as_deref().unwrap_or_default());
            variables.extend(
                template::parse_env_file(&text).map_err(|why| permanent(about(&slot.spec, why)))?,
            );
        }
        Ok(variables)
    }

    /// A template that no longer renders leaves its file, and its task, as they are.
    pub async fn keep_fresh(mut self) {
        loop {
            for at in self.render().await {
                self.consider(at);
            }
            let now = Instant::now();
            for slot in
                self.slots.iter_mut().filter(|it| it.write_due.is_some_and(|(_, due)| due <= now))
            {
                let since = slot.write_due.take().map_or(now, |(since, _)| since);
                if let Err(why) = slot.write(&self.supply) {
                    if now < since + WRITE_RETRY {
                        self.supply.note(why);
                    }
                    slot.write_due = Some((since, now + WRITE_RETRY));
                } else if slot.written != slot.known {
                    slot.announcement_due
                        .get_or_insert(now + slot.spec.splay().to_std().mul_f64(fastrand::f64()));
                }
            }
            if self.slots.iter().any(|it| it.announcement_due.is_some_and(|due| due <= now)) {
                self.announce().await;
            }
            let due = self
                .slots
                .iter()
                .flat_map(|it| [it.write_due.map(|(_, due)| due), it.announcement_due]);
            let due = due.flatten().min();
            if due.is_none()
                && self.slots.iter().all(|it| it.reads.is_empty() || it.spec.once == Some(true))
            {
                return;
            }
            self.change_or(due).await;
        }
    }

    /// Decides when a new rendering is written: after `wait.min` of quiet, or `wait.max` in all.
    fn consider(&mut self, at: usize) {
        let slot = &self.slots[at];
        let unfit = slot.news(&self.supply).filter(|_| slot.spec.envvars == Some(true));
        let unfit =
            unfit.and_then(|it| template::parse_env_file(&String::from_utf8_lossy(it)).err());
        let complaint = match &slot.outcome {
            Outcome::Failed(why) => Some(about(&slot.spec, why)),
            Outcome::Missing(_) => self.wait_of(slot).map(|(reason, _)| reason),
            _ => unfit.map(|why| about(&slot.spec, why)),
        };
        let has_news = complaint.is_none() && slot.news(&self.supply).is_some();
        complaint
            .into_iter()
            .for_each(|why| self.supply.note(format!("Keeping the old file: {why}")));

        let (slot, now) = (&mut self.slots[at], Instant::now());
        let wait = slot.spec.wait.clone().unwrap_or_default();
        let least = wait.min.map_or(Duration::ZERO, |it| it.to_std());
        let most = wait.max.map(|it| it.to_std()).filter(|it| !it.is_zero()).unwrap_or(least * 4);
        let since = slot.write_due.map_or(now, |(since, _)| since);
        slot.write_due = has_news.then(|| (since, (now + least).min(since + most)));
    }

    /// All files that have changed are announced together: one restart, or each signal once.
    async fn announce(&mut self) {
        let mut changed = Vec::new();
        for slot in &mut self.slots {
            if slot.announcement_due.take().is_some() && slot.known != slot.written {
                slot.known.clone_from(&slot.written);
                changed.push(&slot.spec);
            }
        }
        let why = |spec: &Template| format!("The template {} has changed", spec.destination());
        if let Some(spec) = changed.iter().find(|it| it.change_mode() == "restart") {
            self.supply.memory.change(|given| given.is_restarting = true);
            return self.supply.running.restart(why(spec));
        }
        let mut signals = BTreeSet::new();
        for spec in changed {
            match spec.change_mode() {
                "signal" if signals.insert(spec.change_signal()) => {
                    self.supply.announce("signal", &spec.change_signal(), why(spec)).await;
                }
                "script" => run_script(&self.supply, spec, why(spec)).await,
                _ => {}
            }
        }
    }
}

async fn run_script(supply: &Supply, spec: &Template, why: String) {
    let Some(script) = &spec.change_script else { return };
    let argv = script
        .command
        .iter()
        .chain(&script.args)
        .map(|it| supply.environment.replace(it))
        .collect();
    supply.until_started().await;
    let failure = match supply.running.output_of(argv, script.timeout().to_std()).await {
        Ok((0, _)) => return supply.note(format!("{why}: its change_script succeeded")),
        Ok((code, _)) => format!("{why}, and its change_script exited with code {code}"),
        Err(error) => format!("{why}, and its change_script failed: {error}"),
    };
    if script.fail_on_error == Some(true) {
        supply.running.fail(failure)
    } else {
        supply.note(failure)
    }
}
