//! Works out how long a task's texts are once the node has replaced each `${...}` that names the
//! job's own `meta` and `env`. It builds no text, because each level of names can multiply the size.

use std::collections::BTreeMap;

use crate::model::{Job, Task, TaskGroup};

/// The lengths of the variables that a job gives to one task, or to a group's services.
#[derive(Default)]
pub struct Expansion(BTreeMap<String, u64>);

impl Expansion {
    /// Takes the same steps as the node: `meta` in the order of its keys, then `env` twice.
    pub fn of(job: &Job, group: &TaskGroup, task: Option<&Task>) -> Self {
        let mut lengths = Self::default();
        for (key, value) in job.meta_of(group, task) {
            let length = lengths.length(value);
            lengths.0.extend(Job::meta_variables(key).map(|name| (name, length)));
        }
        let env = || task.into_iter().flat_map(|task| &task.env);
        let first = Vec::from_iter(env().map(|(name, text)| (name.clone(), lengths.length(text))));
        lengths.0.extend(first);
        for (name, text) in env() {
            let first = lengths.0.remove(name).unwrap_or(0);
            lengths.0.insert(name.clone(), lengths.length(text).max(first));
        }
        lengths
    }

    /// The length of the text after the replacements. A name that only the node knows counts as it
    /// is written.
    pub fn length(&self, text: &str) -> u64 {
        let mut pieces = text.split("${");
        let first = pieces.next().unwrap_or_default().len() as u64;
        let length = |piece: &str| {
            let replaced = piece.split_once('}').and_then(|(name, rest)| {
                Some(self.0.get(name.trim())?.saturating_add(rest.len() as u64))
            });
            replaced.unwrap_or(piece.len() as u64 + 2)
        };
        pieces.map(length).fold(first, u64::saturating_add)
    }

    /// Each variable's name, with the length of `NAME=value`.
    pub fn variables(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, length)| {
            (&**name, length.saturating_add(self.length(name)).saturating_add(1))
        })
    }
}
