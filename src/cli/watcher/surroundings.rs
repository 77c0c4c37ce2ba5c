//! What a running watcher calls to read its source, to revive its agent, and to be heard.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::identity;
use super::last_good::{LastGood, Shelf};
use crate::agent::{self, Started};
use crate::cli::deployment::embedded_objections;
use crate::cli::diagnostics;
use crate::cli::reporter::Reporter;
use crate::cli::target::Target;
use crate::gitops::plan::Intent;
use crate::gitops::reconcile::{Event, intent_of};
use crate::gitops::source::{Desired, LoadError, Source};
use crate::gitops::watch::{Holder, Host, Notice, Reading, Unusable};
use crate::model::Secrets;
use crate::spec::jobspec::Diagnostic;

pub struct Surroundings {
    pub source: Source,
    /// The `address` of `trueup.hcl` when the target was chosen.
    pub address: Option<String>,
    pub target: Target,
    pub is_embedded: bool,
    pub shelf: Option<Shelf>,
    pub reporter: Reporter,
    /// Of every revision so far: a message may quote an earlier one.
    pub secrets: Arc<Mutex<Secrets>>,
    pub notices: mpsc::Sender<Notice>,
    pub verbose: bool,
    pub said: Mutex<Said>,
}

/// What is not said a second time in a row.
#[derive(Default)]
pub struct Said {
    diagnostics: Vec<String>,
    passed_over: Vec<String>,
    of_agent: Option<String>,
    of_shelf: Option<String>,
}

impl Surroundings {
    pub fn hide(&self, secrets: &Secrets) {
        self.reporter.hide(secrets);
        self.secrets.lock().extend(secrets);
    }

    fn warn(&self, warning: String) {
        self.reporter.events()(Event::Warning(warning));
    }

    fn print_if_new(&self, diagnostics: &[Diagnostic]) {
        let texts: Vec<_> = diagnostics.iter().map(ToString::to_string).collect();
        if std::mem::replace(&mut self.said.lock().diagnostics, texts.clone()) != texts {
            self.reporter.aside(|| diagnostics::print(diagnostics));
        }
    }

    fn explain_passed_over(&self, desired: &Desired) {
        let lines: Vec<_> = desired
            .passed_over
            .iter()
            .map(|(path, why)| format!("passed over {path}: {why}"))
            .collect();
        let before = std::mem::replace(&mut self.said.lock().passed_over, lines.clone());
        let new = lines.into_iter().filter(|line| !before.contains(line));
        new.for_each(|line| self.reporter.events()(Event::Info(line)));
    }

    fn refuse(&self, diagnostics: Vec<Diagnostic>) -> Unusable {
        self.print_if_new(&diagnostics);
        Unusable::Invalid(format!("the source has an error: {}", LoadError::Invalid(diagnostics)))
    }

    fn accept(&self, desired: &Desired) -> Result<Intent, Unusable> {
        let (errors, warnings) =
            if self.is_embedded { embedded_objections(desired) } else { Default::default() };
        if !errors.is_empty() {
            return Err(self.refuse(errors));
        }
        if desired.settings.address != self.address {
            return Err(Unusable::Invalid(
                "the address in trueup.hcl has changed, which takes a restart of the watcher"
                    .to_owned(),
            ));
        }
        self.print_if_new(&[&desired.warnings[..], &warnings].concat());
        if self.verbose {
            self.explain_passed_over(desired);
        }
        let intent = intent_of(desired);
        self.hide(&intent.secrets);
        Ok(intent)
    }
}

#[async_trait]
impl Host for Surroundings {
    async fn load(&self) -> Result<Intent, Unusable> {
        let source = self.source.clone();
        match tokio::task::spawn_blocking(move || source.load()).await {
            Ok(Ok(desired)) => self.accept(&desired),
            Ok(Err(LoadError::Invalid(diagnostics))) => Err(self.refuse(diagnostics)),
            Ok(Err(LoadError::Unreachable(why))) => Err(Unusable::Unreachable(why)),
            Ok(Err(LoadError::Refused(why))) => Err(Unusable::Invalid(why)),

            Err(panic) => Err(Unusable::Invalid(format!("reading the source failed: {panic}"))),
        }
    }

    async fn remember(&self, reading: &Reading, is_new: bool) {
        let Some(shelf) = self.shelf.clone() else { return };
        let last_good = LastGood::new(reading, self.address.clone(), self.target.to_string());
        let is_shelved = !is_new && self.said.lock().of_shelf.is_none();
        let store = move || {
            if is_shelved && shelf.touch().is_ok() { Ok(()) } else { shelf.write(&last_good) }
        };
        let failure = tokio::task::spawn_blocking(store).await.ok().and_then(Result::err);
        let warning = failure
            .map(|error| format!("the last good revision will not outlast a restart: {error}"));
        let has_warned =
            std::mem::replace(&mut self.said.lock().of_shelf, warning.clone()).is_some();
        warning.into_iter().filter(|_| !has_warned).for_each(|warning| self.warn(warning));
    }

    async fn revive(&self) {
        let Ok(Some(data_dir)) = self.target.stopped_agent() else { return };
        let news = match data_dir.reason_not_to_restart() {
            Some(reason) => {
                format!("the agent is not started again, because {reason}; waiting for it")
            }
            None => match agent::ensure_running(data_dir).await {
                Ok(Started::Now) => {
                    self.said.lock().of_agent = None;
                    "the agent had died, and was started again".to_owned()
                }
                Ok(Started::Already) => return,
                Err(error) => error.to_string(),
            },
        };
        if self.said.lock().of_agent.replace(news.clone()).as_ref() != Some(&news) {
            self.warn(news);
        }
    }

    fn has_died(&self, holder: &Holder) -> bool {
        identity::has_died(holder)
    }

    fn scrub(&self, text: &str) -> String {
        self.secrets.lock().scrub(text)
    }

    fn notice(&self, notice: Notice) {
        if self.notices.try_send(notice).is_err() {
            self.warn("a notification was dropped, because too many wait to be sent".to_owned());
        }
    }
}
