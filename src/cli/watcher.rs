//! Sets `reconcile --watch` up, and is what it calls to read its source and to revive its agent.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};

use super::deployment::embedded_objections;
use super::exit::{Exit, Failure};
use super::reporter::Reporter;
use super::target::Target;
use super::{diagnostics, reconcile, wait_args};
use crate::agent::{self, Started};
use crate::jobspec::Diagnostic;
use crate::plan::Intent;
use crate::reconcile::{Event, Host, Triggers, Unusable, Watcher, intent_of};
use crate::source::{Desired, LoadError, Source};

pub async fn run(args: reconcile::Args, _verbose: bool) -> Result<Exit, Failure> {
    let source = args.source.source();
    let (owner, settings) =
        tokio::task::block_in_place(|| source.load_owner()).map_err(diagnostics::failure)?;
    let target = args.target.resolve(settings.address.as_deref())?;
    super::deployment::announce_source(&Intent { owner, ..Intent::default() });
    target.announce();
    let connection = target.connect_or_start().await?;

    let reporter = Reporter::new(args.wait.format, true);
    let events = reporter.events();
    let watch = source.watch().map_err(diagnostics::failure)?;
    if let Some(url) = &watch.clone_of {
        events(Event::Warning(format!(
            "this folder is a clone, and is never fetched; to follow its remote, watch {url}"
        )));
    }
    let triggers = Triggers::new(watch, args.interval.to_std(), &events);
    let (nudge, mut hangups) = (
        triggers.nudge(),
        signal(SignalKind::hangup()).map_err(|error| Failure::new(Exit::Unexpected, error))?,
    );
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            nudge.notify_one();
        }
    });
    let host = Surroundings {
        source,
        address: settings.address,
        target,
        is_embedded: connection.is_embedded,
        reporter,
        printed: Mutex::default(),
        said_of_agent: Mutex::default(),
    };
    let watcher = Watcher {
        client: connection.client.clone(),
        host: Arc::new(host),
        limits: args.wait.limits(),
        permissions: args.guards.permissions(),
        interval: args.interval.to_std(),
        events,
        stop: wait_args::interrupt()?,
    };
    watcher.run(triggers, None).await;
    Ok(wait_args::exit_of_a_service())
}

struct Surroundings {
    source: Source,
    /// The `address` of `trueup.hcl` when the target was chosen.
    address: Option<String>,
    target: Target,
    is_embedded: bool,
    reporter: Reporter,
    /// The diagnostics of the last load, which are not printed again.
    printed: Mutex<Vec<String>>,
    said_of_agent: Mutex<Option<String>>,
}

impl Surroundings {
    fn print_if_new(&self, diagnostics: &[Diagnostic]) {
        let texts: Vec<_> = diagnostics.iter().map(ToString::to_string).collect();
        if std::mem::replace(&mut *self.printed.lock(), texts.clone()) != texts {
            self.reporter.aside(|| diagnostics::print(diagnostics));
        }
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
        let intent = intent_of(desired);
        self.reporter.hide(&intent.secrets);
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
            Ok(Err(error)) => Err(Unusable::Unreachable(error.to_string())),
            Err(panic) => Err(Unusable::Invalid(format!("reading the source failed: {panic}"))),
        }
    }

    async fn revive(&self) {
        let Ok(Some(data_dir)) = self.target.stopped_agent() else { return };
        let news = match data_dir.reason_not_to_restart() {
            Some(reason) => {
                format!("the agent is not started again, because {reason}; waiting for it")
            }
            None => match agent::ensure_running(data_dir).await {
                Ok(Started::Now) => {
                    *self.said_of_agent.lock() = None;
                    "the agent had died, and was started again".to_owned()
                }
                Ok(Started::Already) => return,
                Err(error) => error.to_string(),
            },
        };
        if self.said_of_agent.lock().replace(news.clone()).as_ref() != Some(&news) {
            self.reporter.events()(Event::Warning(news));
        }
    }
}
