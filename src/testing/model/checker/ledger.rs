//! The checker's own bookkeeping. After a crash or a race it cannot tell what the reconciler has
//! stored, so it keeps both what is surely so and what may be so.

use std::collections::{BTreeMap, BTreeSet};

use crate::testing::model::names::{Key, Name, Namespace, Owner};
use crate::testing::model::observation::{Claim, Ending, Fact, Progress, Revision};
use crate::testing::model::repository::{Commit, CommitId};
use crate::testing::model::spec::Spec;
use crate::testing::model::step::{Command, Flag, Verb};
use crate::testing::model::tree::Wanted;

#[derive(Clone, Default)]
pub struct Ledger {
    pub facts: BTreeMap<Key, Fact>,
    pub claims: BTreeMap<Key, Claim>,
    pub events: BTreeMap<Key, Events>,
    pub sources: [Source; 2],
    pub has_outage: bool,
    /// The sensitive values of jobs that have been purged, or whose record has been deleted.
    pub forgotten: BTreeSet<String>,
    /// The index of the reconciler's last write.
    pub index: u64,
}

/// What has happened to one job or variable.
#[derive(Clone, Default)]
pub struct Events {
    pub is_suspended: bool,
    pub may_be_suspended: bool,
    /// The specs at which a batch job has succeeded, under this name or an earlier one.
    pub succeeded: BTreeSet<Spec>,
    pub failed: BTreeSet<Spec>,
    pub was_rolled_back: bool,
    pub sensitive_values: BTreeSet<String>,
    /// Something has happened to it since a pass last found it as it should be.
    pub is_unsettled: bool,
    pub last_batch_run: Option<BatchRun>,
    /// Somebody has asked for the batch job to run again.
    pub may_run_again: bool,
}

#[derive(Clone, Copy)]
pub struct BatchRun {
    pub owner: Owner,
    pub spec: Spec,
    /// Zero if it ran under an earlier name.
    pub index: u64,
    pub has_started: bool,
}

/// What one source's passes have asked for.
#[derive(Clone, Default)]
pub struct Source {
    /// The commits that may be the last applied.
    pub applied: Vec<Commit>,
    /// The cluster may know of no applied commit, or namespace.
    pub may_be_new: bool,
    /// The namespaces that the last pass may have run in.
    pub namespaces: BTreeSet<Namespace>,
    pub requests: BTreeMap<Key, Request>,
    /// A rollback may be holding anything of it.
    pub may_be_rolled_back: bool,
    /// What it surely asked for before a rollback that surely still holds it back. `None` is a removal.
    pub held: BTreeMap<Key, Option<Spec>>,
    /// What each commit that has been run asks for.
    pub asked: BTreeMap<CommitId, BTreeSet<(Name, Spec)>>,
}

/// What one source's passes have asked of one job or variable.
#[derive(Clone, Default)]
pub struct Request {
    pub is_protected: bool,
    pub may_be_protected: bool,
    /// What may have been asked for last. `None` is its removal.
    pub specs: BTreeSet<Option<Spec>>,
    /// The files that it may have had last.
    pub files: BTreeSet<u8>,
    /// Once a pass may have planned its removal, the jobs that this surely waits for.
    pub successors: Option<Vec<Key>>,
    /// The jobs that its removal may be waiting for.
    pub may_wait_for: BTreeSet<Key>,
    /// The jobs that have ever come after it. It may be removed only after they have changed.
    pub came_before: BTreeSet<Key>,
    pub last_write: Option<LastWrite>,
    /// For each commit, when a one-shot pass of it last wrote the record.
    pub announced: Vec<(Commit, u64)>,
}

#[derive(Clone, Copy)]
pub struct LastWrite {
    pub commit: Commit,
    pub spec: Option<Spec>,
    pub index: u64,
    /// When its record told of it. A source that is read after that is no older than the write.
    pub announced: u64,
    /// A run that may go back to another commit overlapped the one that wrote.
    pub is_overruled: bool,
}

/// A revision, and what it meant for the cluster when a run read it.
#[derive(Clone)]
pub struct Reading {
    pub revision: Revision,
    pub index: u64,
    /// What the source owns and no longer has.
    pub going: Vec<Key>,
    /// Those of them whose removal no earlier pass can have planned.
    pub newly_going: Vec<Key>,
    pub creates: Vec<Key>,
    /// The batch jobs that have succeeded under the name that `moved_from` gives.
    pub renamed_batch_jobs: Vec<Key>,
}

#[derive(Clone)]
pub struct Run {
    pub command: Command,
    /// A pass has one, and a watcher one for each revision that it was given.
    pub readings: Vec<Reading>,
    pub before: Ledger,
    /// Another run that may write overlapped it.
    pub is_raced: bool,
    /// One of those may go back to an older commit.
    pub is_overruled: bool,
    /// Something other than a run changed the cluster meanwhile.
    pub is_disturbed: bool,
    pub had_mishap: bool,
    pub saw_outage: bool,
    /// The best that each spec did at any moment of the run.
    pub seen: BTreeMap<(Key, Spec), Seen>,
    pub seen_idle: BTreeSet<Key>,
    pub has_owned: BTreeSet<Key>,
    pub edited_from_outside: BTreeSet<Key>,
    /// What its first plan says is stopped early.
    pub makes_way: Vec<Key>,
    pub has_written: bool,
    /// It has written more than records.
    pub has_changed: bool,
    /// The index of each job that it submitted.
    pub submitted: BTreeMap<Key, u64>,
    pub stopped_last: Vec<Key>,
    pub stopped_early: Vec<Key>,
    /// What it has written, and what its pages of events name.
    pub changed: BTreeSet<Key>,
    pub in_events: BTreeSet<Key>,
    /// Whether a watcher's last notification of each job was of trouble.
    pub told: BTreeMap<Key, bool>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub enum Seen {
    Registered,
    Up,
    Good,
}

/// A command that was refused something, for as long as nothing has changed that.
#[derive(Clone)]
pub struct Refused {
    pub command: Command,
    pub ending: Ending,
}

impl Ledger {
    pub fn holder(&self, key: Key) -> Option<Owner> {
        self.claims.get(&key)?.holder()
    }

    pub fn source(&self, owner: Owner) -> &Source {
        &self.sources[owner as usize]
    }

    pub fn request(&self, owner: Owner, key: Key) -> Request {
        self.source(owner).requests.get(&key).cloned().unwrap_or_default()
    }

    pub fn request_mut(&mut self, owner: Owner, key: Key) -> &mut Request {
        self.sources[owner as usize].requests.entry(key).or_default()
    }

    pub fn happened(&self, key: Key, test: impl FnOnce(&Events) -> bool) -> bool {
        self.events.get(&key).is_some_and(test)
    }

    pub fn events_mut(&mut self, key: Key) -> &mut Events {
        self.events.entry(key).or_default()
    }

    pub fn forget_sensitive_values(&mut self, job: Key) {
        let values = self.events_mut(job).sensitive_values.clone();
        self.forgotten.extend(values);
    }

    /// The job or variable, unless it is missing or stopped.
    pub fn active(&self, key: Key) -> Option<&Fact> {
        self.facts.get(&key).filter(|fact| !fact.is_stopped)
    }

    pub fn has_succeeded(&self, key: Key, spec: Spec) -> bool {
        self.happened(key, |it| it.succeeded.contains(&spec))
    }

    fn may_use_staging(&self, revision: &Revision) -> bool {
        let active = self.facts.keys().filter(|it| self.active(**it).is_some());
        let mut all =
            self.claims.keys().chain(active).chain(revision.wanted.iter().map(|it| &it.key));
        all.any(|it| it.namespace == Namespace::Staging)
            || self.sources.iter().any(|it| it.namespaces.contains(&Namespace::Staging))
    }

    fn may_use_pool(&self, revision: &Revision) -> bool {
        let live =
            self.facts.values().filter(|it| !it.is_stopped || it.is_running).map(|it| it.spec);
        live.chain(revision.wanted.iter().map(|it| it.spec)).any(|it| it.is_in_pool)
    }

    /// Whether there may be a reason to keep something that the source no longer has.
    pub fn may_be_kept(&self, owner: Owner, revision: &Revision, key: Key) -> bool {
        let request = self.request(owner, key);
        let mut excluded = revision.tree.files.iter().filter(|file| file.is_excluded);
        key.holds_data()
            || key == Key::SPACE && self.may_use_staging(revision)
            || key == Key::POOL && self.may_use_pool(revision)
            || request.may_be_protected
            || self.source(owner).may_be_rolled_back
            || revision.tree.protected.contains(&key.name)
            || revision.tree.has_unread_folder
            || self.happened(key, |it| it.may_be_suspended)
            || excluded.any(|file| request.files.contains(&file.number))
    }
}

impl Run {
    pub fn owner(&self) -> Owner {
        self.command.owner
    }

    pub fn is_watcher(&self) -> bool {
        self.command.verb == Verb::Watch
    }

    /// Whether it may write what an older commit asks for.
    pub fn may_go_back(&self) -> bool {
        self.command.has(Flag::AllowOlder)
            || matches!(self.command.verb, Verb::Watch | Verb::Destroy(_) | Verb::RollbackSource)
    }

    /// Whether it had the cluster to itself, so that it made a single plan.
    pub fn is_alone(&self) -> bool {
        !self.is_raced && !self.is_disturbed && !self.is_watcher()
    }

    pub fn is_calm(&self) -> bool {
        self.is_alone() && !self.had_mishap
    }

    /// An older commit that would change nothing is refused without a word.
    pub fn may_be_refused_silently(&self) -> bool {
        let (own, applied) =
            (self.readings[0].revision.commit, &self.before.source(self.owner()).applied);
        !self.has_changed
            && !self.may_go_back()
            && (self.is_raced || applied.iter().any(|it| !own.contains(*it)))
    }

    pub fn covers(&self, key: Key) -> bool {
        self.command.file.is_none_or(|name| name == key.name)
    }

    /// One file covers the job that it was renamed from.
    pub fn covers_removal(&self, revision: &Revision, key: Key) -> bool {
        self.command.file.is_none()
            || revision.wanted.iter().any(|it| it.moved_from == Some(key) && self.covers(it.key))
    }

    pub fn has_seen(&self, key: Key, spec: Spec, at_least: Seen) -> bool {
        self.seen.get(&(key, spec)).is_some_and(|seen| *seen >= at_least)
    }

    pub fn see(&mut self, key: Key, fact: Option<&Fact>) {
        if !fact.is_some_and(|fact| fact.is_running) {
            self.seen_idle.insert(key);
        }
        let Some(fact) = fact.filter(|fact| !fact.is_stopped) else { return };
        let now = match fact.progress {
            Progress::Good => Seen::Good,
            Progress::Up => Seen::Up,
            Progress::NotStarted | Progress::Failed { .. } => Seen::Registered,
        };
        let best = self.seen.entry((key, fact.spec)).or_insert(now);
        *best = now.max(*best);
    }

    /// Whether the run can have seen that it is healthy, has succeeded, or has the right value.
    pub fn has_seen_ready(&self, ledger: &Ledger, wanted: &Wanted) -> bool {
        self.has_seen(wanted.key, wanted.spec, Seen::Good)
            || ledger.has_succeeded(wanted.key, wanted.spec)
            || wanted.moved_from.is_some_and(|old| ledger.has_succeeded(old, wanted.spec))
    }

    /// Whether the run can tell that the text starts with a secret. Neither the cluster nor the
    /// source says so of a variable's earlier value, or of a value in a job that has lost its
    /// record.
    pub fn can_know(&self, ledger: &Ledger, text: &str) -> bool {
        let readings = self
            .readings
            .iter()
            .filter(|_| self.command.verb.is_pass() || self.command.verb == Verb::RollbackSource);
        let wanted = readings.flat_map(|it| it.revision.wanted.iter()).filter_map(|it| {
            match it.key.is_job() {
                true => it.spec.sensitive_value(),
                false => (!self.command.has(Flag::NoKey)).then(|| it.spec.value(it.key.name)),
            }
        });
        let is_owned = |key: Key| {
            !key.is_job()
                && self.before.holder(key).is_some()
                && !self.edited_from_outside.contains(&key)
        };
        let stored = self
            .before
            .facts
            .iter()
            .filter(|it| is_owned(*it.0))
            .map(|(key, it)| it.spec.value(key.name));
        let submitted = ledger.events.values().flat_map(|it| &it.sensitive_values);
        let recorded = submitted.filter(|it| !ledger.forgotten.contains(*it)).cloned();
        wanted.chain(stored).chain(recorded).any(|secret| text.starts_with(&secret))
    }

    /// A clone that lacks the other commit can only compare their times.
    pub fn lacks(&self, own: Commit, other: Commit) -> bool {
        !own.contains(other) && (!self.command.has(Flag::ShallowClone) || other.id > own.id)
    }
}

/// Every job that this one comes after, however indirectly.
pub fn dependencies<'a>(revision: &'a Revision, job: &Wanted) -> Vec<&'a Wanted> {
    let (mut open, mut found) = (job.after.clone(), Vec::<&Wanted>::new());
    while let Some(key) = open.pop() {
        if found.iter().all(|it| it.key != key) {
            let earlier = revision.get(key).unwrap();
            open.extend(&earlier.after);
            found.push(earlier);
        }
    }
    found
}
