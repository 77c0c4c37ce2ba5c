//! Reading files that SOPS has encrypted to age recipients. No error quotes a value.

mod decrypt;
mod document;
mod error;
mod keys;
mod sealed;

pub use decrypt::{Plaintext, decrypt, is_encrypted, recipients_of};
pub use error::Error;
pub use keys::Keys;
pub use sealed::{seal, unseal};
