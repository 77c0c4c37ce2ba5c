//! The only judgement of whether a job is as its source says. It reads no source: the passes leave
//! what their plans could not do in the source's record, and a watcher in its lock.

use super::lock_state::LockState;
use super::plan::{Drift, JobState, Observed};
use crate::api::record::{JobPhase, ResourceRecord, SourceRecord, SourceState, Stamp, Waiting};
use crate::model::{JobKey, ResourceKey, Variable, short_id};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SyncState {
    InSync,
    Drifted,
    Held,
    Suspended,
    Reverted,
    Pending,
    Removing,
    Unmanaged,
    /// The job's record cannot be read, or the source's record had no room to say.
    Unknown,
}

impl SyncState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InSync => "in sync",
            Self::Drifted => "drifted",
            Self::Held => "held",
            Self::Suspended => "suspended",
            Self::Reverted => "reverted",
            Self::Pending => "pending",
            Self::Removing => "removing",
            Self::Unmanaged => "unmanaged",
            Self::Unknown => "unknown",
        }
    }
}

/// What sync is judged from.
pub struct SyncFacts<'a> {
    observed: &'a Observed,
    /// The sources whose watcher cannot use them.
    stale: Vec<&'a str>,
    /// The changes that are still waiting, each with its source.
    waiting: std::collections::BTreeMap<&'a ResourceKey, (&'a str, &'a Waiting)>,
}

/// All that a job's sync depends on, besides the job and its own record.
#[derive(PartialEq)]
pub struct SourceFacts {
    sources: Vec<SourceRecord>,
    watched: Vec<(String, bool, Vec<Waiting>)>,
    resources: Vec<ResourceRecord>,
    unreadable: Vec<Variable>,
}

impl SourceFacts {
    pub fn of(observed: &Observed, locks: &[LockState]) -> Self {
        // Every commit changes these.
        let without_commit = |it: &SourceRecord| {
            let state = SourceState { applied: Vec::new(), ..it.state.clone() };
            SourceRecord { state, stamp: Stamp::default(), ..it.clone() }
        };
        let watched = locks.iter().filter(|it| it.is_watched());
        Self {
            sources: observed.sources.iter().map(without_commit).collect(),
            watched: watched
                .map(|it| (it.owner.clone(), it.staleness.is_some(), it.refused.clone()))
                .collect(),
            resources: observed.resource_records().cloned().collect(),
            unreadable: observed.unreadable.iter().map(|it| it.location.clone()).collect(),
        }
    }
}

/// A pass lists what is waiting when it begins and ends. A step, or a command for one file, may have
/// made the change since.
pub fn is_still_waiting(waiting: &Waiting, observed: &Observed) -> bool {
    let record = waiting.resource.as_job().and_then(|job| observed.record(&job));
    observed.recorded_hash(&waiting.resource) != waiting.hash.as_deref()
        || record.is_some_and(|it| it.is_owned() && it.is_retry_requested())
}

impl<'a> SyncFacts<'a> {
    pub fn new(observed: &'a Observed, locks: &'a [LockState]) -> Self {
        let recorded = observed.sources.iter().map(|it| (&*it.owner, &it.waiting));
        let watched = Vec::from_iter(locks.iter().filter(|it| it.is_watched()));
        let stale = watched.iter().filter(|it| it.staleness.is_some()).map(|it| &*it.owner);
        let refused = watched.iter().map(|it| (&*it.owner, &it.refused));
        let all = recorded
            .chain(refused)
            .flat_map(|(owner, list)| list.iter().map(move |it| (owner, it)));
        let is_its_business = |(owner, it): &(&str, &Waiting)| {
            let record = it.resource.as_job().and_then(|job| observed.record(&job));
            is_still_waiting(it, observed)
                && record.is_none_or(|record| !record.is_owned() || record.policy.owner == *owner)
        };
        Self {
            observed,
            stale: stale.collect(),
            waiting: all.filter(is_its_business).map(|it| (&it.1.resource, it)).collect(),
        }
    }

    /// The jobs that a source owns or asks for.
    pub fn jobs(&self) -> impl Iterator<Item = JobKey> {
        let recorded = self.observed.records.keys().filter(|job| self.owner_of(job).is_some());
        recorded.cloned().chain(self.waiting.keys().filter_map(|it| it.as_job()))
    }

    /// The source that owns the job, or else that asks for it.
    pub fn owner_of(&self, job: &JobKey) -> Option<&'a str> {
        let record = self.observed.record(job);
        let owner = record
            .filter(|it| it.is_owned() || self.rolled_back_to(job, &it.policy.owner).is_some());
        owner
            .map(|it| &*it.policy.owner)
            .or_else(|| Some(self.waiting.get(&ResourceKey::from(job))?.0))
    }

    fn source(&self, owner: &str) -> Option<&'a SourceRecord> {
        self.observed.sources.iter().filter(|it| it.owner == owner).max_by_key(|it| it.stamp.index)
    }

    /// A job that is still as it was, such as a batch job that was not run, is not held back from anything.
    fn rolled_back_to(&self, job: &JobKey, owner: &str) -> Option<&'a str> {
        let (rollback, key) = (self.source(owner)?.state.rollback.as_ref()?, job.into());
        (rollback.covers(&key) && !rollback.has_left(&key, self.observed.recorded_hash(&key)))
            .then_some(&*rollback.commit)
    }

    /// Returns the job's state, and the reason for it. The reason has not been redacted.
    pub fn judge(&self, key: &JobKey) -> (SyncState, Option<String>) {
        let observed = self.observed;
        if let Some(unreadable) = observed.unreadable_record_of(key) {
            return (SyncState::Unknown, Some(unreadable.error.to_string()));
        }
        let Some(owner) = self.owner_of(key) else { return (SyncState::Unmanaged, None) };
        let because = |state, why: &str| (state, Some(why.to_owned()));
        let record = observed.record(key).filter(|it| it.is_owned());
        let waiting = self.waiting.get(&ResourceKey::from(key)).map(|(_, it)| {
            let what = match (&it.hash, record) {
                (None, _) => "its removal",
                (_, None) => "its creation",
                _ => "a change",
            };
            format!("{what} is waiting: {}", it.why)
        });
        if record.is_some_and(|it| it.operator.suspended) {
            return (SyncState::Suspended, waiting);
        }
        if let Some(commit) = self.rolled_back_to(key, owner) {
            return because(
                SyncState::Held,
                &format!("its source was rolled back to {}", short_id(commit)),
            );
        }
        let Some(record) = record else {
            let is_someone_elses = observed.jobs.get(key).is_some_and(|it| !it.stop);
            return (
                if is_someone_elses { SyncState::Unmanaged } else { SyncState::Pending },
                waiting,
            );
        };
        let is_intact = Drift::of(record, observed).is_none();
        let (state, why) = match (JobState::of(record, observed), &record.attempt.phase) {
            (JobState::Held(hold), _) => {
                let commit = record
                    .attempt
                    .revision
                    .as_ref()
                    .map(|it| format!(" (the held change is that of commit {})", short_id(it)));
                because(SyncState::Held, &format!("{hold}{}", commit.unwrap_or_default()))
            }
            (JobState::Removing | JobState::Removed, _) => (SyncState::Removing, None),
            (JobState::Unsubmitted | JobState::Unconfirmed, _) => {
                because(SyncState::Pending, "its submission was interrupted")
            }
            (JobState::Drifted(drift), _) => because(SyncState::Drifted, drift.describe()),
            (JobState::Retrying, _) if record.is_retry_requested() && waiting.is_some() => {
                (SyncState::Pending, None)
            }
            (JobState::Retrying, _) if record.is_retry_requested() => {
                because(SyncState::Pending, "it has been resumed, and the next pass tries it again")
            }
            (JobState::Retrying, JobPhase::Failed { reason, .. }) if !is_intact => {
                because(SyncState::Reverted, reason)
            }
            (JobState::Retrying | JobState::Rolling, _) if !is_intact => {
                (SyncState::Reverted, None)
            }
            _ if waiting.is_some() => (SyncState::Pending, None),
            (
                JobState::InSync | JobState::Rolling | JobState::Recovered | JobState::Retrying,
                _,
            ) => match self.reverted_value(key) {
                Some(why) => (SyncState::Reverted, Some(why)),
                None => return self.unless_in_doubt(owner),
            },
        };
        (state, why.into_iter().chain(waiting).reduce(|one, other| format!("{one}; {other}")))
    }

    /// Says why the job reads an earlier value than a source has written, if it does.
    fn reverted_value(&self, job: &JobKey) -> Option<String> {
        self.observed.jobs.get(job)?.reverted_variables.iter().find_map(|(path, reversion)| {
            let (record, _) = self.observed.resource(&ResourceKey::variable(&job.namespace, path));
            record?.was_reverted_by(reversion).then(|| reversion.describe(path))
        })
    }

    fn unless_in_doubt(&self, owner: &str) -> (SyncState, Option<String>) {
        if let Some(unlisted) = self.source(owner).map(|it| it.unlisted).filter(|it| *it > 0) {
            return (
                SyncState::Unknown,
                Some(format!("it may be among {unlisted} more changes that are waiting")),
            );
        }
        let is_stale = self.stale.contains(&owner);
        (
            SyncState::InSync,
            is_stale.then(|| {
                "its watcher cannot use the source, so no new commit is applied".to_owned()
            }),
        )
    }
}
