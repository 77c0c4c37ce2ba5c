//! An invitation: one string that holds everything a machine needs in order to join a cluster.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use super::secrets::SECRET_BYTES;

const PREFIX: &str = "trueup1-";
/// The size of an uncompressed P-256 point.
const KEY_BYTES: usize = 65;
/// A checksum tells a truncated or mistyped invitation from one that the cluster rejects.
const CHECKSUM_BYTES: usize = 3;

#[derive(Clone, PartialEq)]
pub struct Invitation {
    /// The authority's public key and the secret, both in hex.
    pub authority: String,
    pub secret: String,
    /// The addresses of the cluster's servers.
    pub addresses: Vec<String>,
}

impl fmt::Display for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fixed =
            hex::decode([&*self.authority, &*self.secret].concat()).map_err(|_| fmt::Error)?;
        let body = [&fixed, self.addresses.join(",").as_bytes()].concat();
        let checked = [&Sha256::digest(&body)[..CHECKSUM_BYTES], &body].concat();
        write!(f, "{PREFIX}{}", URL_SAFE_NO_PAD.encode(checked))
    }
}

impl FromStr for Invitation {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let encoded = text.trim().strip_prefix(PREFIX);
        let encoded = encoded.ok_or("it is not an invitation from `trueup cluster invite`")?;
        let decode = || {
            let bytes = URL_SAFE_NO_PAD.decode(encoded).ok()?;
            let (checksum, body) = bytes.split_at_checked(CHECKSUM_BYTES)?;
            let (authority, rest) = body.split_at_checked(KEY_BYTES)?;
            let (secret, addresses) = rest.split_at_checked(SECRET_BYTES)?;
            let addresses = str::from_utf8(addresses).ok()?.split(',').map(Into::into).collect();
            let (authority, secret) = (hex::encode(authority), hex::encode(secret));
            Sha256::digest(body).starts_with(checksum).then_some(Self {
                authority,
                secret,
                addresses,
            })
        };
        decode().ok_or("the invitation is damaged; copy all of it again")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invitation_is_read_back_whole_or_not_at_all() {
        let invitation = Invitation {
            authority: crate::agent::mesh::Key::generate().unwrap().public(),
            secret: crate::agent::mesh::new_secret().unwrap(),
            addresses: vec!["10.0.0.1:4646".into(), "[fd00::2]:4646".into()],
        };
        let text = invitation.to_string();

        assert!(format!("{text}\n").parse() == Ok(invitation));
        for length in 0..text.len() {
            assert!(text[..length].parse::<Invitation>().is_err(), "cut to {length}");
        }
    }
}
