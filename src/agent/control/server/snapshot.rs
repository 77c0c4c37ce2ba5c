//! The file that `cluster snapshot save` writes. It holds no key and no token's secret.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::agent::control::state::State;
use crate::agent::mesh::digest;
use crate::host::{FormatError, from_versioned_json};
use crate::model::Time;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    format: u32,
    taken: Time,
    sha256: String,
    state: Box<RawValue>,
}

impl Snapshot {
    pub fn of(state: &State) -> serde_json::Result<Self> {
        let state: Box<RawValue> = serde_json::from_slice(&state.to_snapshot()?)?;
        Ok(Self { format: FORMAT, taken: Time::now(), sha256: digest(state.get()), state })
    }

    /// Returns the state in a snapshot file, or a message that says what is wrong with the file.
    pub fn open(bytes: &[u8]) -> Result<State, String> {
        let damaged = |error| format!("it is not a whole snapshot of trueup's ({error})");
        let Self { sha256, state, .. } =
            from_versioned_json(bytes, FORMAT).map_err(|error| match error {
                FormatError::Newer { .. } => error.to_string(),
                FormatError::Damaged(error) => damaged(error),
            })?;
        if digest(state.get()) != sha256 {
            return Err("it does not match its checksum".to_owned());
        }
        State::from_snapshot(state.get().as_bytes()).map_err(damaged)
    }
}
