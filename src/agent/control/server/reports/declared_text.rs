//! Tells whether a text that a node reports can be what a text of the job becomes, once each
//! `${...}` in it is replaced.

use std::collections::BTreeMap;

use crate::model::{Allocation, Job, Task, TaskGroup, short_id};

/// The variables whose values follow from the job and the allocation. Any other name, such as a
/// port or a property of the node, can stand for any text.
pub struct KnownVariables(BTreeMap<String, String>);

impl KnownVariables {
    pub fn of(job: &Job, group: &TaskGroup, task: Option<&Task>, alloc: &Allocation) -> Self {
        let slot = alloc.slot().to_string();
        let of_task = task.map(|task| ("TASK_NAME", task.name.as_str()));
        let built_in = [
            ("ALLOC_ID", &*alloc.id),
            ("SHORT_ALLOC_ID", short_id(&alloc.id)),
            ("ALLOC_NAME", &alloc.name),
            ("ALLOC_INDEX", &slot),
            ("JOB_ID", &job.id),
            ("JOB_NAME", &job.name),
            ("GROUP_NAME", &group.name),
            ("NAMESPACE", job.namespace()),
            ("REGION", job.region()),
        ];
        let built_in = built_in.into_iter().chain(of_task);
        let mut known = BTreeMap::from_iter(
            built_in.map(|(name, value)| (format!("NOMAD_{name}"), value.to_owned())),
        );
        for (key, value) in job.meta_of(group, task) {
            known.extend(Job::meta_variables(key).map(|name| (name, value.clone())));
        }
        let env = || task.into_iter().flat_map(|task| &task.env);
        known.extend(env().map(|(name, value)| (name.clone(), value.clone())));
        // A variable whose own name is computed may override any other.
        let has_computed_name = env().any(|(name, _)| name.contains("${"));
        known.retain(|_, value| !has_computed_name && !value.contains("${"));
        Self(known)
    }

    pub fn resolve(&self, written: &str) -> DeclaredText {
        let mut pieces = written.split("${");
        let (mut parts, mut last) = (Vec::new(), pieces.next().unwrap_or_default().to_owned());
        for piece in pieces {
            let (name, rest) = piece.split_once('}').unwrap_or((piece, ""));
            match self.0.get(name.trim()).filter(|_| piece.contains('}')) {
                Some(value) if last.len() <= LONGEST_PART => last += value,
                _ => parts.push(std::mem::take(&mut last)),
            }
            last += rest;
        }
        parts.push(last);
        DeclaredText(parts)
    }
}

/// A job that was stored before there were limits may expand to any length.
const LONGEST_PART: usize = 64 << 10;

/// The fixed parts of a text, with any text between each two.
pub struct DeclaredText(Vec<String>);

impl DeclaredText {
    pub fn allows(&self, reported: &str) -> bool {
        let [first, middle @ .., last] = &self.0[..] else { return self.0 == [reported] };
        let inner = reported.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        middle.iter().fold(inner, |rest, part| Some(rest?.split_once(part)?.1)).is_some()
    }
}
