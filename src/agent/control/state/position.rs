//! How far the state has come, by which a member recognises an older copy of it.

use super::State;
use crate::api::StatePosition;

impl State {
    pub fn position(&self) -> StatePosition {
        let restored_at = self.access.restored_at.unwrap_or_default();
        StatePosition { restored_at, index: self.index() }
    }

    /// Records that an operator has chosen this state, so that members accept it although they have
    /// seen a later one.
    pub fn mark_restored(&mut self) {
        self.access.restored_at = Some(self.access.version());
    }
}
