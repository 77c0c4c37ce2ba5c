//! How a run's commit relates to the commit that was last applied.

use super::intent::Intent;
use super::observed::Observed;
use crate::api::record::{AppliedCommit, JobRecord};
use crate::model::{Relation, SourceOrigin};
use std::collections::BTreeSet;

/// The history of the commit that is being planned.
pub trait History: Send + Sync {
    fn relation_to(&self, other: &str) -> Relation;

    /// It may leave out the commits that this one contains, if that is quicker than comparing each.
    fn not_contained(&self, commits: Vec<String>) -> Vec<String> {
        commits
    }

    /// Whether the repository has any of these commits, if it can tell.
    fn has_any(&self, commits: &[&str]) -> Option<bool>;

    /// Whether this commit has a source with this name in the folder of `other`.
    fn has_source_at(&self, other: &SourceOrigin, name: &str) -> bool;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Lineage {
    /// The run has what was applied, or there are no commits to compare.
    #[default]
    Current,
    /// The run has these of the applied commits.
    Contains(Vec<String>),
    /// This applied commit descends from the run's.
    Older(String),
    /// This applied commit is on another branch, or history has been rewritten. `may_join` says
    /// that the run's commit is no earlier, so it can stand beside that one if it changes nothing.
    Diverged { applied: String, may_join: bool },
}

impl Lineage {
    pub fn of(intent: &Intent, observed: &Observed, history: &dyn History) -> Self {
        let Some(own) = &intent.commit else { return Self::Current };
        let relation = |other: &AppliedCommit| {
            let known = match other.id == own.id {
                true => Relation::Contains,
                false => history.relation_to(&other.id),
            };
            // A pull request is often rebased, and its pipeline may check out a new merge each time.
            let is_rewritten = matches!(known, Relation::Diverged | Relation::Missing);
            let known =
                if is_rewritten && intent.preview.is_some() { Relation::Unknown } else { known };
            // A pipeline's shallow clone may lack the other commit. Then their times decide.
            match known {
                Relation::Unknown if own.committed < other.committed => Relation::Older,
                Relation::Unknown => Relation::Contains,
                known => known,
            }
        };
        // An unchanged job may name a commit that a force-push dropped long ago, so only a later
        // one counts.
        let is_later = |other: &AppliedCommit| match relation(other) {
            Relation::Diverged | Relation::Missing => own.committed < other.committed,
            known => known == Relation::Older,
        };
        let mut unrecorded = applied_by_earlier_releases(intent, observed);
        if unrecorded.len() > 1 {
            let others = BTreeSet::from_iter(
                history.not_contained(unrecorded.iter().map(|it| it.id.clone()).collect()),
            );
            unrecorded.retain(|it| others.contains(&it.id));
        }
        if let Some(later) = unrecorded.into_iter().find(is_later) {
            return Self::Older(later.id);
        }
        let applied = observed.sources.iter().flat_map(|record| &record.state.applied);
        let relations: Vec<_> = applied.map(|it| (relation(it), it)).collect();
        let with = |wanted| relations.iter().find(|it| it.0 == wanted).map(|it| it.1.id.clone());
        let may_join = relations.iter().all(|(relation, other)| match relation {
            Relation::Missing => own.committed > other.committed,
            _ => own.committed >= other.committed,
        });
        let lacked = with(Relation::Diverged).or(with(Relation::Missing));
        // While the record moves to another namespace, its old copy must not speak for the new one.
        let follows_every_copy = observed.sources.iter().all(|record| {
            let applied = &record.state.applied;
            applied.is_empty() || applied.iter().any(|it| relation(it) == Relation::Contains)
        });
        let contained = Vec::from_iter(
            relations.iter().filter(|it| it.0 == Relation::Contains).map(|it| it.1.id.clone()),
        );
        (with(Relation::Older).map(Self::Older))
            .or(Some(contained)
                .filter(|it| follows_every_copy && !it.is_empty())
                .map(Self::Contains))
            .or(lacked.map(|applied| Self::Diverged { applied, may_join }))
            .unwrap_or_default()
    }
}

/// A release that keeps no record of the source names its commits only in the jobs' records. It
/// does not number its attempts.
fn applied_by_earlier_releases(intent: &Intent, observed: &Observed) -> Vec<AppliedCommit> {
    let recorded_at = observed.sources.iter().map(|record| record.stamp.index).max().unwrap_or(0);
    let is_unrecorded =
        |record: &&JobRecord| record.attempt.number == 0 && record.stamp.index > recorded_at;
    let attempts = observed.records_of(&intent.owner).filter(is_unrecorded).map(|it| &it.attempt);
    let mut commits: Vec<_> = attempts
        .filter_map(|it| Some(AppliedCommit { id: it.revision.clone()?, committed: it.committed }))
        .collect();
    commits.sort_by(|one, other| (other.committed, &other.id).cmp(&(one.committed, &one.id)));
    commits.dedup();
    commits
}
