//! What a machine keeps about its place in a cluster. One that has never listened has no such file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Key;
use crate::api::{Certificate, ListenRequest, Member, Roster};

const FORMAT: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Membership {
    #[serde(skip)]
    file: PathBuf,
    format: u32,
    pub member: Member,
    /// What the agent binds, also when it is started without `--listen`.
    pub listen: ListenRequest,
    /// The authority's public key, in hex.
    pub authority: String,
    /// Its private key as PEM. Only servers have it.
    pub authority_pem: Option<String>,
    pub certificate: Certificate,
    pub roster: Roster,
    /// The digest of the invitation that was used, so that `--join` may stay in a unit file.
    pub joined_with: Option<String>,
    pub removed: bool,
}

impl Membership {
    pub fn new(file: PathBuf, member: Member, authority: String) -> Self {
        Self { file, format: FORMAT, member, authority, ..Self::default() }
    }

    pub fn load(file: PathBuf) -> io::Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let text = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text?,
        };
        let Versioned { format } = serde_json::from_slice(&text)?;
        if format > FORMAT {
            return Err(io::Error::other(format!(
                "it is in format {format}, and this trueup knows formats up to {FORMAT}; use a newer trueup"
            )));
        }
        Ok(Some(Self { file, ..serde_json::from_slice(&text)? }))
    }

    pub fn save(&self) -> io::Result<()> {
        write_private(&self.file, &serde_json::to_vec_pretty(self)?)
    }

    /// What changes while the agent runs can be learnt again after a restart.
    pub(super) fn save_or_warn(&self) {
        if let Err(error) = self.save() {
            tracing::warn!("cannot write {}: {error}", self.file.display());
        }
    }

    pub(super) fn authority_key(&self) -> io::Result<Option<Key>> {
        self.authority_pem.as_deref().map(Key::from_pem).transpose()
    }
}

/// Whole or not at all, on disk when this returns, and for this user alone.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let draft = path.with_added_extension("new");
    let _ = fs::remove_file(&draft);
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let written = file.write_all(bytes).and_then(|()| file.sync_all());
    written
        .and_then(|()| fs::rename(&draft, &path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}
