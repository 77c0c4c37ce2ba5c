//! The last good revision of a watched source, kept apart from the disposable git cache. It is a
//! stored format: add fields with defaults, and never rename one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::gitops::plan::Intent;
use crate::gitops::source::Source;
use crate::gitops::watch::Reading;
use crate::host::DataDir;
use crate::model::Time;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct LastGood {
    format: u32,
    /// The `address` in `trueup.hcl`.
    pub address: Option<String>,
    pub target: String,
    pub intent: Arc<Intent>,
    after_record: u64,
    /// It is the file's modification time, so that a poll need not write the rest again.
    #[serde(skip)]
    read_at: Time,
}

impl LastGood {
    pub fn new(reading: &Reading, address: Option<String>, target: String) -> Self {
        let Reading { intent, at, after_record } = reading.clone();
        Self { format: FORMAT, address, target, intent, after_record, read_at: at }
    }

    pub fn into_reading(self) -> Reading {
        Reading { intent: self.intent, at: self.read_at, after_record: self.after_record }
    }
}

#[derive(Clone)]
pub struct Shelf {
    data_dir: DataDir,
    pub file: PathBuf,
}

impl Shelf {
    pub fn of(source: &Source, data_dir: DataDir) -> Self {
        let Source { location, reference, path, environment, namespace, allowed_signers, .. } =
            source;
        // A relative path means another source in another folder, and a token may be replaced.
        let place = match location.contains(':') {
            true => source.to_string().into(),
            false => std::path::absolute(location).unwrap_or_default(),
        };
        let parts = (
            place.to_string_lossy(),
            reference,
            path,
            environment,
            namespace,
            allowed_signers.is_some(),
        );
        let digest = Sha256::digest(serde_json::to_vec(&parts).unwrap_or_default());
        let file = data_dir.path().join(format!("last-good/{}.json", hex::encode(&digest[..16])));
        Self { data_dir, file }
    }

    /// A newer format is `ErrorKind::Unsupported`.
    pub fn read(&self) -> io::Result<Option<LastGood>> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let bytes = match fs::read(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        if serde_json::from_slice::<Header>(&bytes)?.format > FORMAT {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "a newer trueup wrote it"));
        }
        let age = fs::metadata(&self.file)?.modified()?.duration_since(UNIX_EPOCH);
        let read_at = Time(0) + age.unwrap_or_default().into();
        Ok(Some(LastGood { read_at, ..serde_json::from_slice(&bytes)? }))
    }

    /// Only its owner can read it: jobs hold secrets.
    pub fn write(&self, last_good: &LastGood) -> io::Result<()> {
        self.data_dir.prepare().map_err(io::Error::other)?;
        let folder = self.file.parent().unwrap_or(&self.file);
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec(last_good)?)?;
        draft.as_file().sync_all()?;
        draft.persist(&self.file).map(drop).map_err(|failed| failed.error)
    }

    pub fn touch(&self) -> io::Result<()> {
        File::options().write(true).open(&self.file)?.set_modified(SystemTime::now())
    }
}
