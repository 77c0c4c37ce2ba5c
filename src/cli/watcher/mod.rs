//! Sets `reconcile --watch` up, and ends it.

mod herald;
pub mod identity;
mod last_good;
mod listen;
mod notify;
mod options;
mod surroundings;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};

pub use options::WatchArgs;

use super::exit::{Exit, Failure};
use super::reporter::Reporter;
use super::{deployment, diagnostics, reconcile, wait_args};
use crate::gitops::plan::Intent;
use crate::gitops::reconcile::{Event, Events};
use crate::gitops::source::Source;
use crate::gitops::watch::{Post, Triggers, Vitals, Watcher};
use crate::model::{DEFAULT_NAMESPACE, Secrets};
use herald::Herald;
use last_good::{LastGood, Shelf};
use surroundings::Surroundings;

/// How long a start waits for the source, when it has an earlier revision to go by.
const START_PATIENCE: Duration = Duration::from_secs(10);
const QUEUED_NOTICES: usize = 256;
const FAREWELL_LIMIT: Duration = Duration::from_secs(10);

pub async fn run(args: reconcile::Args, verbose: bool) -> Result<Exit, Failure> {
    let (source, notifier) = (args.source.source(), args.watch.notifier()?);
    let statuses = args.status.statuses()?;
    let reporter = Reporter::new(args.wait.format, true);
    let (events, vitals) = (reporter.events(), Arc::new(Vitals::default()));
    let watch = source.watch().map_err(diagnostics::failure)?;
    if let Some(url) = &watch.clone_of {
        events(Event::Warning(format!(
            "this folder is a clone, and is never fetched; to follow its remote, watch {url}"
        )));
    }
    let triggers = Triggers::new(watch, args.watch.interval.to_std(), &events);
    nudge_on_hangup(triggers.nudge())?;
    args.watch.listen(triggers.nudge(), vitals.clone(), &events).await?;

    let shelf = args.target.data_dir.locate().ok().map(|data_dir| Shelf::of(&source, data_dir));
    let last_good = shelf.as_ref().map(|shelf| recall(shelf, &events)).transpose()?.flatten();
    let (owner, address) = find_owner_and_address(&source, last_good.as_ref()).await?;
    let target = args.target.resolve(address.as_deref())?;
    let remembered =
        last_good.filter(|it| it.target == target.to_string()).map(LastGood::into_reading);
    deployment::announce_source(&Intent { owner: owner.clone(), ..Intent::default() });
    target.announce();
    let connection = target.connect_or_start().await?;

    let post = Post::vacant(&owner, source.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE));
    let ((notices, queue), secrets) =
        (mpsc::channel(QUEUED_NOTICES), Arc::<Mutex<Secrets>>::default());
    let herald =
        Herald { owner, notifier, statuses, secrets: secrets.clone(), events: events.clone() };
    let herald = tokio::spawn(herald.pass_on(queue));
    let host = Surroundings {
        source,
        address,
        target,
        is_embedded: connection.is_embedded,
        shelf,
        reporter,
        secrets,
        notices,
        verbose,
        said: Mutex::default(),
    };
    remembered.iter().for_each(|reading| host.hide(&reading.intent.secrets));
    let watcher = Watcher {
        client: connection.client.clone(),
        host: Arc::new(host),
        post,
        identity: identity::own(),
        triggers,
        limits: args.wait.limits(),
        permissions: args.guards.permissions(),
        interval: args.watch.interval.to_std(),
        events,
        vitals,
        stop: wait_args::interrupt()?,
    };
    watcher.run(remembered).await;
    let _ = tokio::time::timeout(FAREWELL_LIMIT, herald).await;
    Ok(wait_args::exit_of_a_service())
}

fn nudge_on_hangup(nudge: Arc<Notify>) -> Result<(), Failure> {
    let mut hangups =
        signal(SignalKind::hangup()).map_err(|error| Failure::new(Exit::Unexpected, error))?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            nudge.notify_one();
        }
    });
    Ok(())
}

/// A file of a newer format ends the start, because going on would overwrite it.
fn recall(shelf: &Shelf, events: &Events) -> Result<Option<LastGood>, Failure> {
    shelf.read().or_else(|error| {
        let message =
            format!("cannot read the last good revision in {}: {error}", shelf.file.display());
        if error.kind() == std::io::ErrorKind::Unsupported {
            return Err(Failure::new(Exit::Invalid, message)
                .hint("run the newer trueup, or delete the file"));
        }
        events(Event::Warning(message));
        Ok(None)
    })
}

async fn find_owner_and_address(
    source: &Source,
    last_good: Option<&LastGood>,
) -> Result<(String, Option<String>), Failure> {
    let source = source.clone();
    let read = async {
        let read = tokio::task::spawn_blocking(move || source.load_owner()).await;
        read.map_err(|panic| Failure::new(Exit::Unexpected, panic))
    };
    let (owner, settings) = match last_good {
        None => read.await?.map_err(diagnostics::failure)?,
        Some(last_good) => match tokio::time::timeout(START_PATIENCE, read).await {
            Ok(Ok(Ok(read))) => read,
            _ => return Ok((last_good.intent.owner.clone(), last_good.address.clone())),
        },
    };
    Ok((owner, settings.address))
}
