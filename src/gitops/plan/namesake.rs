//! Tells a source from an unrelated one that has the same `name`, and so the same owner.

use std::collections::BTreeSet;

use super::intent::Intent;
use super::lineage::History;
use super::observed::Observed;

use crate::model::SourceOrigin;

const MAX_ORIGINS: usize = 8;

/// Another source has applied under this one's name.
#[derive(Clone, Debug, PartialEq)]
pub struct Namesake {
    /// Where that source is, in words.
    pub place: String,
    pub evidence: Evidence,
}

/// How much says that it is another source, and not this one in an earlier place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence {
    Certain,
    /// The remote is another, and a shallow clone cannot tell whether the history is.
    OtherRemote,
    /// A folder outside git may be copied anywhere, and earlier releases did not record the place.
    Weak,
}

impl Namesake {
    /// A source is still itself if it is in the same place, as after a force-push, or has any commit that
    /// was applied, as after a move to another remote.
    pub fn of(intent: &Intent, observed: &Observed, history: &dyn History) -> Option<Self> {
        let own = intent.origin.as_ref()?;
        let state = observed.newest_source().map(|record| &record.state);
        let origins = state.map_or(&[][..], |it| &it.origins);
        let records = Vec::from_iter(observed.records_of(&intent.owner).filter(|it| it.is_owned()));
        let owns_nothing =
            records.is_empty() && observed.resource_records().all(|it| it.owner != intent.owner);
        if owns_nothing || origins.contains(own) {
            return None;
        }
        let applied = state.into_iter().flat_map(|it| &it.applied).map(|it| it.id.as_str());
        let earlier = records.iter().flat_map(|it| &it.history).map(|it| it.commit.id.as_str());
        let latest = records.iter().filter_map(|it| it.attempt.revision.as_deref());
        let commits = Vec::from_iter(BTreeSet::from_iter(applied.chain(earlier).chain(latest)));
        let shares_history = if commits.is_empty() { None } else { history.has_any(&commits) };
        let Some(other) = origins.last() else {
            // Earlier releases did not record where a source was.
            let place = "a repository with other commits".to_owned();
            return (shares_history == Some(false))
                .then_some(Self { place, evidence: Evidence::Weak });
        };
        let name = intent.owner.split('@').next().unwrap_or_default();

        let has_moved = other.folder != own.folder || intent.commit.is_none();
        let evidence = match shares_history {
            _ if has_moved && history.has_source_at(other, name) => Evidence::Certain,
            _ if origins.iter().any(|it| it.repository == own.repository) => return None,
            Some(true) => return None,
            Some(false) => Evidence::Certain,
            None if intent.commit.is_some() && !commits.is_empty() => Evidence::OtherRemote,
            None => Evidence::Weak,
        };
        Some(Self { place: other.to_string(), evidence })
    }
}

/// The origins for the source's record to have after this pass.
pub fn origins(
    before: &[SourceOrigin],
    intent: &Intent,
    replaces_namesake: bool,
) -> Vec<SourceOrigin> {
    let mut origins = before.to_vec();
    if let Some(own) = intent.origin.as_ref().filter(|own| !before.contains(own)) {
        origins.retain(|it| it.folder == own.folder && !replaces_namesake);
        origins.push(own.clone());
    }
    origins.split_off(origins.len().saturating_sub(MAX_ORIGINS))
}
