//! Reading files that SOPS has encrypted to age recipients. No error quotes a value.

mod decrypt;
mod document;
mod error;
mod keys;

pub use decrypt::{Plain, decrypt, is_encrypted};
pub use error::Error;
pub use keys::Keys;
