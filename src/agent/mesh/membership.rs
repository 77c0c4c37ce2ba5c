//! The file in which a machine records its membership of a cluster. An agent that has never
//! listened on the network has no such file.

use std::path::PathBuf;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::certificates::Key;
use crate::api::{Certificate, ListenRequest, Member, Roster};
use crate::host::{Durability, from_versioned_json, write_atomically};

const FORMAT: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Membership {
    #[serde(skip)]
    file: PathBuf,
    format: u32,
    pub member: Member,
    /// Where the agent listens, even when it is started without `--listen`.
    pub listen: ListenRequest,
    /// The authority's public key, in hex.
    pub authority: String,
    /// The authority's private key, as PEM. Only servers have it.
    pub authority_pem: Option<String>,
    pub certificate: Certificate,
    pub roster: Roster,
    /// The digest of the invitation that was used, so that `--join` may stay in a unit file.
    pub joined_with: Option<String>,
    /// The cluster has removed this machine.
    pub removed: bool,
}

impl Membership {
    pub fn new(file: PathBuf, member: Member, authority: String) -> Self {
        Self { file, format: FORMAT, member, authority, ..Self::default() }
    }

    pub fn load(file: PathBuf) -> io::Result<Option<Self>> {
        let text = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text?,
        };
        Ok(Some(Self { file, ..from_versioned_json(&text, FORMAT).map_err(io::Error::other)? }))
    }

    pub fn save(&self) -> io::Result<()> {
        write_atomically(&self.file, &serde_json::to_vec_pretty(self)?, Durability::PowerCut)
    }

    /// A failure is only logged, because whatever changes while the agent runs can be learnt from
    /// the cluster again after a restart.
    pub(super) fn save_or_warn(&self) {
        if let Err(error) = self.save() {
            tracing::warn!("cannot write {}: {error}", self.file.display());
        }
    }

    pub(super) fn authority_key(&self) -> io::Result<Option<Key>> {
        self.authority_pem.as_deref().map(Key::from_pem).transpose()
    }
}
