//! Which allocations have yet to get a variable's new value.

use super::tables::State;
use crate::model::{Allocation, InputStatus, Time, Variable};

impl State {
    /// Tells the node that this allocation must ask before it takes a change to its templates.
    pub(super) fn offer_turns(&self, alloc: &mut Allocation) {
        let has_templates = || {
            let mut tasks = self.group_of(alloc).into_iter().flat_map(|group| &group.tasks);
            tasks.any(|task| !task.templates.is_empty())
        };
        if self.is_past_first_level() && has_templates() {
            alloc.granted_turn.get_or_insert(0);
        }
    }

    pub(super) fn offer_turns_to_earlier_allocs(&mut self) {
        for alloc in Vec::from_iter(self.allocs().filter(|it| it.is_live()).cloned()) {
            let mut offered = Allocation::clone(&alloc);
            self.offer_turns(&mut offered);
            if offered.granted_turn.is_some() {
                self.mark_assignment_changed(&alloc.node_id);
                self.put_alloc(offered, alloc.modify_time);
            }
        }
    }

    pub(super) fn compare_inputs(&self, alloc: &mut Allocation) {
        let Some(inputs) = &mut alloc.inputs else { return };
        inputs.is_outdated = inputs.variables.iter().any(|(path, index)| {
            self.variable(&alloc.namespace, path).is_some_and(|it| it.modify_index > *index)
        });
    }

    /// Whoever has written the variable can then tell, from the next read, that its readers lack it.
    pub(super) fn mark_readers_outdated(&mut self, namespace: &str, path: &str, at: Time) {
        if path.starts_with(Variable::RESERVED_PREFIX) {
            return;
        }
        let reads =
            |inputs: &InputStatus| !inputs.is_outdated && inputs.variables.contains_key(path);
        let wanted = self.readers_of(namespace, path).filter(|it| it.is_wanted());
        let readers = wanted.filter(|it| it.inputs.as_deref().is_some_and(reads));
        for mut alloc in Vec::from_iter(readers.map(|it| Allocation::clone(it))) {
            alloc.inputs.iter_mut().for_each(|it| it.is_outdated = true);
            self.put_alloc(alloc, at);
        }
        let failed = self.derived.jobs_with_terminations.iter().filter(|key| {
            let ended = self.entry(key).into_iter().flat_map(|it| it.terminations.values());
            key.namespace == namespace && ended.filter_map(|it| it.inputs.as_deref()).any(reads)
        });
        for key in Vec::from_iter(failed.cloned()) {
            self.edit_job(&key, |entry| {
                let inputs = entry.terminations.values_mut().flat_map(|it| &mut it.inputs);
                inputs.filter(|it| reads(it)).for_each(|it| it.is_outdated = true);
            });
        }
    }
}
