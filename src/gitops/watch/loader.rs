//! Reads a watched source, and decides whether the revision that it finds can be used.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinError;

use super::host::Host;
use super::last_good::LastGood;
use crate::gitops::embedded;
use crate::gitops::plan::Intent;
use crate::gitops::reconcile::{Events, IntentCache};
use crate::gitops::source::Identity;
use crate::gitops::source::{LoadError, LoadedSource, Settings, Source};
use crate::spec::jobspec::Diagnostic;

/// How long a starting watcher waits for the source, if it has a last good revision to use instead.
const START_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum SourceError {
    /// The source is read again without backoff, because that is cheap and its author may correct
    /// it at any moment.
    Invalid(String),
    Unreachable(String),
}

/// A read without errors, which has yet to be accepted.
pub(super) struct Reading {
    pub desired: LoadedSource,
    pub intent: Intent,
}

pub struct RevisionCheck {
    /// The `address` that `trueup.hcl` had when the target was chosen.
    pub address: Option<String>,
    /// The target is a trueup agent, so jobs that only Nomad can run are errors.
    pub is_embedded: bool,
    /// Also report the files that were passed over.
    pub verbose: bool,
    pub host: Arc<dyn Host>,
    pub events: Events,
    pub reported: Mutex<Reported>,
    pub intents: Mutex<IntentCache>,
}

/// What the previous load reported, so that the next poll does not repeat it.
#[derive(Default)]
pub struct Reported {
    diagnostics: Vec<String>,
    passed_over: Vec<String>,
}

impl RevisionCheck {
    pub(super) fn reading_of(
        &self,
        loaded: Result<LoadedSource, LoadError>,
    ) -> Result<Reading, SourceError> {
        match loaded.and_then(|desired| check_can_be_watched(&desired.settings).map(|()| desired)) {
            Ok(desired) => {
                let mut intents = self.intents.lock();
                let earlier = intents.jobs.clone();
                let intent = intents.intent_of(&desired);
                intent.share_secrets_since(&earlier, &self.events.redactor);
                Ok(Reading { desired, intent })
            }
            Err(LoadError::Invalid(diagnostics)) => Err(self.refuse(diagnostics)),
            Err(LoadError::Unreachable(why)) => Err(SourceError::Unreachable(why)),
            Err(LoadError::Refused(why)) => Err(SourceError::Invalid(why)),
        }
    }

    /// `owner` is the one whose lock the watcher takes.
    pub(super) fn accept(&self, desired: &LoadedSource, owner: &str) -> Result<(), SourceError> {
        let (errors, warnings) =
            if self.is_embedded { embedded::check(desired) } else { Default::default() };
        if !errors.is_empty() {
            return Err(self.refuse(errors));
        }
        if desired.settings.address != self.address && !desired.folder.is_empty() {
            return Err(SourceError::Invalid(
                "its address differs from the watcher's, so it needs a watcher of its own, with \
                 --path"
                    .to_owned(),
            ));
        } else if desired.settings.address != self.address {
            return Err(SourceError::Invalid(
                "the address in trueup.hcl has changed, so the watcher must be restarted"
                    .to_owned(),
            ));
        }
        if desired.owner != owner {
            return Err(SourceError::Invalid(format!(
                "the owner has changed from {owner} to {}, so the watcher must be restarted",
                desired.owner
            )));
        }
        self.show_if_new(&[&desired.warnings[..], &warnings].concat());
        if self.verbose {
            self.explain_passed_over(desired);
        }
        Ok(())
    }

    fn refuse(&self, diagnostics: Vec<Diagnostic>) -> SourceError {
        self.show_if_new(&diagnostics);
        let error = LoadError::Invalid(diagnostics);
        SourceError::Invalid(format!("the source has an error: {error}"))
    }

    fn show_if_new(&self, diagnostics: &[Diagnostic]) {
        let texts: Vec<_> = diagnostics.iter().map(ToString::to_string).collect();
        if std::mem::replace(&mut self.reported.lock().diagnostics, texts.clone()) != texts {
            self.host.show_diagnostics(diagnostics);
        }
    }

    fn explain_passed_over(&self, desired: &LoadedSource) {
        let lines: Vec<_> = desired
            .skipped
            .iter()
            .map(|(path, why)| format!("passed over {path}: {why}"))
            .collect();
        let before = std::mem::replace(&mut self.reported.lock().passed_over, lines.clone());
        let new = lines.into_iter().filter(|line| !before.contains(line));
        new.for_each(|line| self.events.info(line));
    }
}

fn check_can_be_watched(settings: &Settings) -> Result<(), LoadError> {
    if settings.preview.is_some() {
        let error = Diagnostic::error(
            "a preview cannot be watched, because it could then never be removed",
        );
        return Err(error.help("run `trueup apply` for each push").into());
    }
    settings.require_environment()
}

/// Reads the source's owner and the `address` in its `trueup.hcl`, which a watcher needs before it
/// can connect. If the source is slow or broken, they come from the last good revision instead.
/// The outer error means that the read panicked.
pub async fn find_identity(
    source: &Source,
    last_good: Option<&LastGood>,
) -> Result<Result<Identity, LoadError>, JoinError> {
    let source = source.clone();
    let read = tokio::task::spawn_blocking(move || {
        let (owner, settings) = source.load_settings()?;
        check_can_be_watched(&settings).map(|()| Identity {
            owner,
            address: settings.address,
            namespace: settings.namespace,
        })
    });
    let Some(last_good) = last_good else { return read.await };
    Ok(Ok(match tokio::time::timeout(START_TIMEOUT, read).await {
        Ok(Ok(Ok(found))) => found,
        _ => last_good.identity(),
    }))
}
