//! How far the state has come, by which a member recognises an older copy of it.

use super::State;
use crate::api::{StatePosition, TermStart};
use crate::model::Time;

const TERMS_KEPT: usize = 16;

impl State {
    pub fn position(&self) -> StatePosition {
        let restored_at = self.access.restored_at.unwrap_or_default();
        StatePosition { restored_at, index: self.index(), terms: self.terms.clone() }
    }

    /// Notes the term of the entry that is about to be applied.
    pub fn note_term(&mut self, term: u64, at: Time) {
        if self.is_past_first_level() && self.terms.last().is_none_or(|it| it.term != term) {
            self.terms.push(TermStart { term, at, after_index: self.index });
            self.terms.drain(..self.terms.len().saturating_sub(TERMS_KEPT));
        }
    }
}
