//! Reads the source whenever it may have changed, together with those that it lists, and hands each its part.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::controller::ControllerSettings;
use super::followed::Followed;
use super::last_good::{LastGood, LastGoodStore, LastGoodWriter};
use super::loader::RevisionCheck;
use super::pass_reporter::PassReporter;
use super::revision::SourceState;
use super::watcher::{WatchedSource, Watcher};
use crate::gitops::reconcile::{Event, Events};
use crate::gitops::source::{Identity, LoadCache, LoadError, Member};
use crate::model::{DEFAULT_NAMESPACE, Redactor};

/// How long the first read may take before the remembered revisions are put in force.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Takes each source to act for, and the task that delivers its notices.
pub type Starts = UnboundedSender<(Arc<WatchedSource>, JoinHandle<()>)>;

struct Follower<'a> {
    watcher: &'a Watcher,
    starts: Starts,
    /// The `address` that `trueup.hcl` had when the target was chosen.
    address: Option<String>,
    /// By folder. That of the source which the user named is empty.
    sources: BTreeMap<String, Followed>,
    /// The folders that the last good revision lists, until a read has said which there are now.
    remembered_folders: Vec<String>,
    /// The error of each listed source whose owner is not known.
    unknown: BTreeMap<String, String>,
}

impl Watcher {
    pub(super) async fn follow(
        &self,
        identity: Identity,
        last_good: Option<LastGood>,
        starts: Starts,
    ) {
        let lists = last_good.iter().flat_map(|it| &it.intent.list);
        let remembered_folders = lists.flat_map(|it| it.owners.keys().cloned()).collect();
        let address = identity.address.clone();
        let mut follower = Follower {
            watcher: self,
            starts,
            address,
            sources: BTreeMap::new(),
            remembered_folders,
            unknown: BTreeMap::new(),
        };
        follower.start(String::new(), identity, last_good);
        let (mut backoff, cache) = (self.triggers.backoff(), Arc::default());
        loop {
            let began = Instant::now();
            follower.sources.values_mut().for_each(Followed::begin_read);
            let mut read = std::pin::pin!(self.read(&cache));
            let outcome = match tokio::time::timeout(FIRST_READ_TIMEOUT, &mut read).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    follower.start_remembered();
                    follower.sources.values_mut().for_each(Followed::fall_back);
                    follower.share_namespaces();
                    read.await
                }
            };
            let delay = if matches!(outcome, Err(LoadError::Unreachable(_))) {
                backoff.next_delay()
            } else {
                backoff.reset();
                self.interval
            };
            match outcome {
                Ok(members) => follower.take(members, began).await,
                Err(error) => follower.take_error(error, began).await,
            }
            follower.share_namespaces();
            let next_read =
                follower.sources.values().filter_map(|it| it.losses.next_read(began)).min();
            self.triggers.wait(delay, next_read).await;
        }
    }

    async fn read(&self, cache: &Arc<LoadCache>) -> Result<Vec<Member>, LoadError> {
        loop {
            if let Some(busy) = self.triggers.wait_until_git_is_done().await {
                return Err(LoadError::Refused(format!("git is in the middle of {busy}")));
            }
            let (source, cache) = (self.source.clone(), cache.clone());
            let loaded = tokio::task::spawn_blocking(move || source.load_with_cache(&cache)).await;
            // If git began to change the files meanwhile, they may be a mix of two revisions.
            if !self.triggers.is_busy() {
                return Ok(loaded
                    .map_err(|panic| {
                        LoadError::Refused(format!("reading the source failed: {panic}"))
                    })??
                    .members);
            }
        }
    }

    fn store_of(&self, folder: &str) -> Option<LastGoodStore> {
        Some(LastGoodStore::of(&self.source, folder, self.data_dir.clone()?))
    }

    fn last_good_of(&self, folder: &str) -> Option<LastGood> {
        self.store_of(folder)?
            .load(&self.events)
            .inspect_err(|error| self.events.warn(error))
            .ok()?
    }

    /// Each listed source has secrets of its own, and its messages say whose they are.
    fn events_of(&self, owner: &str) -> Events {
        let (events, owner, redactor) =
            (self.events.clone(), owner.to_owned(), Redactor::default());
        Events::new(redactor.clone(), move |event| {
            events.send(match event {
                Event::Info(text) => Event::Info(redactor.redact(format!("{owner}: {text}"))),
                Event::Warning(text) => Event::Warning(redactor.redact(format!("{owner}: {text}"))),
                other => other,
            });
        })
    }
}

impl Follower<'_> {
    fn start(
        &mut self,
        folder: String,
        Identity { owner, namespace, .. }: Identity,
        last_good: Option<LastGood>,
    ) {
        let watcher = self.watcher;
        let events =
            if folder.is_empty() { watcher.events.clone() } else { watcher.events_of(&owner) };
        let reporter = PassReporter {
            owner: owner.clone(),
            client: watcher.client.clone(),
            notifier: watcher.notifier.clone(),
            statuses: watcher.statuses.clone(),
            events: events.clone(),
        };
        let (notices, delivery) = reporter.spawn();
        let remembered = last_good.and_then(|it| it.revision_for(&watcher.target));
        let source = Arc::new(WatchedSource {
            owner,
            namespace: namespace.unwrap_or(DEFAULT_NAMESPACE.to_owned()),
            check: RevisionCheck {
                address: self.address.clone(),
                is_embedded: watcher.is_embedded,
                verbose: watcher.verbose,
                host: watcher.host.clone(),
                events: events.clone(),
                reported: Default::default(),
                intents: Default::default(),
            },
            settings: ControllerSettings {
                client: watcher.client.clone(),
                timeouts: watcher.timeouts,
                overrides: watcher.overrides.clone(),
                interval: watcher.interval,
                events,
                notices,
                metrics: if folder.is_empty() {
                    watcher.metrics.clone()
                } else {
                    watcher.metrics.of_member(&folder)
                },
                reload: watcher.triggers.reload_signal(),
                stop: watcher.stop.child_token(),
            },
            last_good: watcher
                .store_of(&folder)
                .map(|it| LastGoodWriter::new(it, self.address.clone(), &watcher.target)),
            state: SourceState::new(remembered.as_ref()),
        });
        // The receiver is gone only once the watcher is stopping.
        let _ = self.starts.send((source.clone(), delivery));
        self.sources.insert(folder, Followed::new(source, remembered));
    }

    fn start_remembered(&mut self) {
        for folder in std::mem::take(&mut self.remembered_folders) {
            if let Some(last_good) = self.watcher.last_good_of(&folder) {
                self.start(folder, last_good.identity(), Some(last_good));
            }
        }
    }

    async fn take(&mut self, members: Vec<Member>, began: Instant) {
        self.remembered_folders.clear();
        let folders = BTreeSet::from_iter(members.iter().map(|it| it.folder.clone()));
        for (folder, gone) in self.sources.extract_if(.., |folder, _| !folders.contains(folder)) {
            let list = members.first().and_then(|it| it.loaded.as_ref().ok()?.list.as_ref());
            let why =
                list.map_or(format!("{folder} is no longer listed"), |it| it.absence_of(&folder));
            gone.source.settings.events.warn(format!("{why}, and its jobs are left running"));
            gone.source.settings.stop.cancel();
        }
        self.unknown.retain(|folder, _| folders.contains(folder));
        self.watcher.metrics.keep_members(&folders);
        for Member { folder, identity, loaded } in members {
            if !self.sources.contains_key(&folder) {
                let last_good = self.watcher.last_good_of(&folder);
                match identity.or(last_good.as_ref().map(LastGood::identity)) {
                    Some(identity) => self.start(folder.clone(), identity, last_good),
                    None => loaded
                        .as_ref()
                        .err()
                        .into_iter()
                        .for_each(|error| self.report_unknown(&folder, error)),
                }
            }
            if let Some(followed) = self.sources.get_mut(&folder) {
                followed.take(followed.source.check.reading_of(loaded), began, false).await;
            }
        }
    }

    fn report_unknown(&mut self, folder: &str, error: &LoadError) {
        self.watcher.metrics.of_member(folder).update(|it| it.is_stale = true);
        let warning = format!(
            "{folder} has an error: {error}; nothing of it is changed until it can be used"
        );
        if self.unknown.insert(folder.to_owned(), warning.clone()).as_ref() != Some(&warning) {
            self.watcher.events.warn(warning);
        }
    }

    async fn take_error(&mut self, error: LoadError, began: Instant) {
        self.start_remembered();
        let Some(Err(error)) =
            self.sources.get("").map(|it| it.source.check.reading_of(Err(error)))
        else {
            return;
        };
        for (folder, followed) in &mut self.sources {
            followed.take(Err(error.clone()), began, !folder.is_empty()).await;
        }
    }

    fn share_namespaces(&self) {
        let of = |it: &Followed| {
            let revision = it.source.state.revision.borrow();
            BTreeSet::from_iter(revision.iter().flat_map(|it| it.intent.namespaces()))
        };
        for (folder, followed) in &self.sources {
            let used = if folder.is_empty() {
                self.sources.values().flat_map(of).collect()
            } else {
                of(followed)
            };
            followed
                .source
                .state
                .namespaces
                .send_if_modified(|known| std::mem::replace(known, used.clone()) != used);
        }
    }
}
