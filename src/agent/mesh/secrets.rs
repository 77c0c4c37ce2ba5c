//! The random secrets in invitations and API tokens.

use std::io;

use sha2::{Digest, Sha256};

pub const SECRET_BYTES: usize = 20;

/// Returns a random secret, in hex.
pub fn new_secret() -> io::Result<String> {
    let mut bytes = [0; SECRET_BYTES];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| io::Error::other("no randomness"))?;
    Ok(hex::encode(bytes))
}

/// The hash that is stored in place of a secret. Secrets are long and random, so a fast hash is
/// enough.
pub fn digest(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}
