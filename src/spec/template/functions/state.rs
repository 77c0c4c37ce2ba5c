//! The state that functions share while a template renders: the queries read, the scratchpad and
//! the work done.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::Value as Json;

use crate::model::Query;
use crate::spec::template::rendering::{Inputs, Outcome};
use crate::spec::template::value::{Entries, Map, Value};

/// For one rendering, in bytes handled. It bounds both time and memory.
const WORK_LIMIT: usize = 256 << 20;

/// What the functions share during one rendering.
pub struct Scope<'a> {
    pub inputs: &'a Inputs<'a>,
    pub reads: BTreeSet<Query>,
    /// The first thing that keeps this rendering from counting.
    pub hold_up: Option<Outcome>,
    pub scratch: Entries,
    changed_maps: Vec<Rc<Map>>,
    work: usize,
}

impl<'a> Scope<'a> {
    pub fn new(inputs: &'a Inputs) -> Self {
        Self {
            inputs,
            reads: BTreeSet::new(),
            hold_up: None,
            scratch: Entries::new(),
            changed_maps: Vec::new(),
            work: 0,
        }
    }

    pub fn spend(&mut self, work: usize) -> Result<(), String> {
        self.work = self.work.saturating_add(work);
        if self.work > WORK_LIMIT {
            Err("it does more work than a template may".into())
        } else {
            Ok(())
        }
    }

    /// `null` also stands in for an answer that is yet to be fetched.
    pub fn read(&mut self, query: Query) -> Result<&'a Json, String> {
        let answer = self.inputs.answers.get(&query);
        // Reading Vault can issue credentials, so it waits until its path is certain.
        if answer.is_some() || self.hold_up.is_none() || !query.subject.is_vaults() {
            self.reads.insert(query.clone());
        }
        match answer {
            Some(answer) => answer.as_ref().map_err(|why| format!("cannot read {query}: {why}")),
            None => {
                self.hold_up.get_or_insert(Outcome::Unanswered);
                Ok(&Json::Null)
            }
        }
    }

    /// As `read`, for what the template cannot do without.
    pub fn require(&mut self, query: Query) -> Result<&'a Json, String> {
        let answer = self.read(query.clone())?;
        if answer.is_null() || answer.as_array().is_some_and(Vec::is_empty) {
            self.hold_up.get_or_insert(Outcome::Missing(query));
        }
        Ok(answer)
    }

    pub fn set(&mut self, map: &Rc<Map>, key: String, value: Value) -> Result<(), String> {
        self.spend(key.len())?;
        self.changed_maps.push(map.clone());
        map.entries.borrow_mut().insert(key, value);
        Ok(())
    }
}

/// Changed maps may hold each other, in a ring or in a chain too long to drop by recursion.
impl Drop for Scope<'_> {
    fn drop(&mut self) {
        self.changed_maps.iter().for_each(|map| drop(map.entries.take()));
    }
}
