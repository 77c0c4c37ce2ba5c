//! The record that lists the previews of one source. It is one variable, so that compare-and-set can keep
//! them within `max`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::stored::{Next, Record, Stamp, is_default, short_hash};
use crate::model::{DEFAULT_NAMESPACE, Preview, Time, Variable};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PreviewsRecord {
    pub source: String,
    /// By name.
    pub previews: BTreeMap<String, PreviewEntry>,
    #[serde(flatten)]
    pub stamp: Stamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PreviewEntry {
    pub pattern: String,
    /// The sources that may have something in it.
    pub owners: BTreeSet<String>,
    pub expires: Time,
    /// Its removal has begun. Any later pass takes that up, unless an apply has opened it again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removing: bool,
}

#[derive(Clone, Debug)]
pub struct PreviewTransition {
    pub preview: Preview,
    pub owner: String,
    pub now: Time,
    pub change: PreviewChange,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PreviewChange {
    /// Adds the preview if there is room, and starts its `ttl` again.
    Open,
    /// Starts its `ttl` again, unless its removal has begun.
    Renew,
    BeginRemoval,
    /// The same, unless it has been applied within its `ttl`.
    Expire,
    /// The owner has nothing left in it.
    FinishRemoval,
}

impl PreviewEntry {
    pub fn is_due_for_removal(&self, now: Time) -> bool {
        self.removing || self.expires <= now
    }
}

impl PreviewsRecord {
    pub fn variable_for(source: &str) -> Variable {
        let path = format!("{}{}", Self::PATH_PREFIX, short_hash(source));
        Variable { namespace: DEFAULT_NAMESPACE.to_owned(), path, ..Variable::default() }
    }

    /// The other previews of the same pattern, but for those that are being removed.
    pub fn beside<'a>(
        &'a self,
        preview: &'a Preview,
    ) -> impl Iterator<Item = (&'a String, &'a PreviewEntry)> {
        let others = self.previews.iter().filter(|(name, _)| **name != preview.name);
        others.filter(|(_, it)| it.pattern == preview.pattern && !it.removing)
    }
}

impl Record for PreviewsRecord {
    type Transition = PreviewTransition;
    const PATH_PREFIX: &str = "trueup/previews/";

    fn next(before: Option<&Self>, transition: &PreviewTransition) -> Next<Self> {
        let PreviewTransition { preview, owner, now, change } = transition;
        let mut record =
            Self { source: preview.source.clone(), ..before.cloned().unwrap_or_default() };
        let has_room = record.beside(preview).count() < preview.max;
        let old = record.previews.remove(&preview.name);
        let is_open = old.as_ref().is_some_and(|it| !it.removing);
        let is_due = old.as_ref().is_some_and(|it| it.is_due_for_removal(*now));
        let mut entry = old.unwrap_or_default();
        entry.owners.insert(owner.clone());
        match change {
            PreviewChange::Open | PreviewChange::Renew
                if is_open || has_room && *change == PreviewChange::Open =>
            {
                entry.pattern.clone_from(&preview.pattern);
                (entry.expires, entry.removing) = (*now + preview.ttl, false);
            }
            PreviewChange::BeginRemoval => entry.removing = true,
            PreviewChange::Expire if is_due => entry.removing = true,
            PreviewChange::FinishRemoval if entry.removing => drop(entry.owners.remove(owner)),
            _ => return Next::Inapplicable,
        }
        record.previews.extend((!entry.owners.is_empty()).then(|| (preview.name.clone(), entry)));
        if record.previews.is_empty() { Next::Delete } else { Next::Write(record) }
    }

    fn location(&self) -> Variable {
        Self::variable_for(&self.source)
    }

    fn stamp(&self) -> Stamp {
        self.stamp
    }

    fn with_stamp(self, stamp: Stamp) -> Self {
        Self { stamp, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_still_opens() {
        let sample = include_str!("../../../testdata/stored/previews-record-1.json");
        let record = PreviewsRecord::from_variable(&serde_json::from_str(sample).unwrap()).unwrap();
        let entry = &record.previews["pr-7"];
        assert_eq!((&*record.source, &*entry.pattern, entry.removing), ("shop", "pr-*", false));
        assert!(entry.owners.contains("shop@pr-7") && entry.expires > Time(0));
    }
}
