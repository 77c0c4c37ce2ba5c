//! What has changed in the listings of jobs and of variables, at a cost that depends on the changes.

use super::{JobEntry, State};
use crate::api::Checksum;
use crate::model::{JobKey, Variable};

/// After more changes than this, it is quicker to look at each variable of the listing.
const MOST_LOOKED_UP: usize = if cfg!(test) { 3 } else { 500 };

impl State {
    /// The checksum of all jobs, and those that have changed after `index`, by key.
    pub fn job_changes(&self, index: u64) -> (Checksum, Vec<(&JobKey, &JobEntry)>) {
        let changed = self.jobs_changed_after(index).filter_map(|key| Some((key, self.job(key)?)));
        let mut changed = if index == 0 { Vec::from_iter(self.jobs()) } else { changed.collect() };
        changed.sort_by_key(|(key, _)| *key);
        (self.derived.jobs_checksum, changed)
    }

    /// The same for the variables whose paths start with `prefix`, by namespace and path.
    pub fn variable_changes<'a>(
        &'a self,
        prefix: &'a str,
        index: u64,
    ) -> (Checksum, Vec<&'a Variable>) {
        let (known, all) = (&self.derived.variables, || self.variables_under(prefix));
        let checksum =
            known.checksum_of(prefix).unwrap_or_else(|| all().map(|it| it.modify_index).collect());
        let mut recent = Vec::from_iter(known.changed_after(index).take(MOST_LOOKED_UP));
        if recent.len() == MOST_LOOKED_UP {
            return (checksum, all().filter(|it| it.modify_index > index).collect());
        }
        recent.retain(|(_, path)| path.starts_with(prefix));
        recent.sort();
        (
            checksum,
            recent
                .into_iter()
                .filter_map(|(namespace, path)| self.variable(namespace, path))
                .collect(),
        )
    }
}
