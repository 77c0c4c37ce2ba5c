//! Checks, for tests, that the derived tables agree with the stored ones and that a job's history
//! stays bounded.

use std::sync::Arc;

use super::State;
use super::job_entry::{EVALUATIONS_KEPT, VERSIONS_KEPT};
use super::variable_index::folders_of;

impl State {
    /// Restores a copy of the state from a snapshot, as a new server would. Fails if the copy
    /// differs or an invariant is broken.
    pub fn restore_and_check(&self) -> Result<Self, String> {
        let snapshot = self.to_snapshot().map_err(|error| error.to_string())?;
        let copy = Self::from_snapshot(&snapshot).map_err(|error| error.to_string())?;
        if copy.without_change_indexes() != self.without_change_indexes() {
            return Err("a snapshot gives another state".to_owned());
        }
        for (key, entry) in self.jobs.iter() {
            let in_use = entry.allocs.len() + entry.terminations.len();
            if entry.evaluations.len() > EVALUATIONS_KEPT
                || entry.deployments.len() > VERSIONS_KEPT
                || entry.earlier.len() > VERSIONS_KEPT + in_use
            {
                return Err(format!("the history of {key} is not bounded"));
            }
            if self.allocs_of(entry).any(|alloc| entry.version_at(alloc.spec_index).is_none()) {
                return Err(format!("an allocation of {key} has lost its job version"));
            }
        }
        self.check_listings()?;
        match self.allocs().find(|alloc| self.entry(&alloc.job_key()).is_none()) {
            Some(orphan) => Err(format!("{} is listed, and its job is not", orphan.name)),
            None => Ok(copy),
        }
    }

    fn check_listings(&self) -> Result<(), String> {
        for after in [0, self.index / 2, self.index.saturating_sub(3)] {
            let jobs = || self.jobs().map(|(key, it)| (key, it.modify_index));
            let (checksum, changed) = self.job_changes(after);
            let mut are_right = checksum == jobs().map(|it| it.1).collect()
                && changed
                    .iter()
                    .map(|it| it.0)
                    .eq(jobs().filter(|it| it.1 > after).map(|it| it.0));
            let paths = self.variables().map(|it| &*it.path);
            for prefix in paths.flat_map(|path| folders_of(path).chain([path])) {
                let all = || self.variables_under(prefix);
                let changed = Vec::from_iter(all().filter(|it| it.modify_index > after));
                are_right &= self.variable_changes(prefix, after)
                    == (all().map(|it| it.modify_index).collect(), changed);
            }
            if !are_right {
                return Err(format!("the changes after {after} are not those of a whole listing"));
            }
        }
        Ok(())
    }

    fn without_change_indexes(&self) -> Self {
        let mut state = self.clone();
        state.derived.freed_index = 0;
        // It may list a node whose allocation has since been collected.
        state.derived.waiting_nodes.clear();
        state.derived.changed_topics.clear();
        state.derived.services.changed_at.values_mut().for_each(|index| *index = 0);
        state.derived.by_node.retain(|_, on_node| !on_node.allocs.is_empty());
        state.derived.by_node.values_mut().for_each(|it| Arc::make_mut(it).assignment_index = 0);
        state
    }
}
