//! `trueup reconcile --watch`: puts a watcher together from the flags, and runs it until a signal.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use super::args::Args;
use crate::cli::exit::{Exit, Failure};
use crate::cli::reporter::{Format, Reporter};
use crate::cli::{diagnostics, local_agent, output, prepare, wait_args};
use crate::gitops::lock_holder::LockHolder;
use crate::gitops::lock_state::LockState;
use crate::gitops::plan::Intent;
use crate::gitops::watch::{
    AgentRestarter, ControllerSettings, Host, LastGoodStore, LastGoodWriter, Metrics, PassReporter,
    SourceLoader, Triggers, Watcher, find_owner_and_address,
};
use crate::host::DataDir;
use crate::model::{DEFAULT_NAMESPACE, Redactor};
use crate::spec::jobspec::Diagnostic;

/// How long a watcher that is stopping waits for its last notices to be delivered.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn run(args: Args, verbose: bool) -> Result<Exit, Failure> {
    output::never_block(args.wait.format == Format::Json)
        .map_err(|error| Failure::new(Exit::Unexpected, error))?;
    let (source, notifier) = (args.source.source(), args.watch.notifier()?);
    let statuses = args.status.statuses()?;
    let reporter = Reporter::new(args.wait.format, true);
    let (events, metrics) = (reporter.events(Redactor::default()), Arc::new(Metrics::default()));
    let watch = source.watch_paths().map_err(diagnostics::failure)?;
    if let Some(url) = &watch.clone_of {
        events.warn(format!(
            "this folder is a clone, and is never fetched; to follow its remote, watch {url}"
        ));
    }
    let triggers = Triggers::new(watch, args.watch.interval.to_std(), &events);
    reload_on_hangup(triggers.reload_signal())?;
    args.watch.listen(triggers.reload_signal(), metrics.clone(), &events).await?;

    let store = args.target.data_dir.locate().ok().map(|it| LastGoodStore::of(&source, it));
    let last_good = store.as_ref().map(|store| store.load(&events)).transpose()?.flatten();
    let (owner, address) = find_owner_and_address(&source, last_good.as_ref())
        .await
        .map_err(|panic| Failure::new(Exit::Unexpected, panic))?
        .map_err(diagnostics::failure)?;
    let target = args.target.resolve(address.as_deref())?;
    let remembered = last_good.and_then(|last_good| last_good.revision_for(&target));
    prepare::announce_source(&Intent { owner: owner.clone(), ..Intent::default() });
    target.announce();
    let connection = target.connect_or_start().await?;

    let namespace = source.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
    let unheld_lock = LockState::unheld(&owner, namespace);
    let last_good = store.map(|store| LastGoodWriter::new(store, address.clone(), &target));
    let (notices, delivery) = PassReporter {
        owner,
        client: connection.client.clone(),
        notifier,
        statuses,
        events: events.clone(),
    }
    .spawn();
    let host = Arc::new(CommandHost { reporter });
    let loader = SourceLoader {
        source,
        address,
        is_embedded: connection.is_embedded,
        verbose,
        host: host.clone(),
        events: events.clone(),
        reported: Mutex::default(),
    };
    let watcher = Watcher {
        restarter: AgentRestarter::new(target, host, events.clone()),
        settings: ControllerSettings {
            client: connection.client.clone(),
            timeouts: args.wait.timeouts(),
            overrides: args.guards.overrides(),
            interval: args.watch.interval.to_std(),
            events,
            notices,
            metrics,
            reload: triggers.reload_signal(),
            stop: wait_args::interrupt()?,
        },
        loader,
        last_good,
        unheld_lock,
        identity: LockHolder::this_process(),
        triggers,
    };
    watcher.run(remembered).await;
    let _ = tokio::time::timeout(FLUSH_TIMEOUT, delivery).await;
    Ok(wait_args::exit_after_signal())
}

fn reload_on_hangup(reload: Arc<Notify>) -> Result<(), Failure> {
    let mut hangups =
        signal(SignalKind::hangup()).map_err(|error| Failure::new(Exit::Unexpected, error))?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            reload.notify_one();
        }
    });
    Ok(())
}

/// Draws for the watcher, and starts the local agent when the watcher asks.
struct CommandHost {
    reporter: Reporter,
}

#[async_trait]
impl Host for CommandHost {
    async fn start_agent(&self, data_dir: &DataDir) -> Result<bool, String> {
        local_agent::start_if_stopped(data_dir).await.map_err(|failure| failure.message)
    }

    fn show_diagnostics(&self, diagnostics: &[Diagnostic]) {
        self.reporter.suspend(|| diagnostics::print(diagnostics));
    }
}
