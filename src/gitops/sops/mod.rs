//! Reading files that SOPS has encrypted to age recipients. No error quotes a value.

mod decrypt;
mod document;
mod error;
mod keys;

pub use decrypt::{Plaintext, decrypt, is_encrypted};
pub use error::Error;
pub use keys::Keys;
