//! Finding this machine's age keys, and using them to decrypt a file's data key.

use std::io::Read;
use std::path::PathBuf;

use aes_gcm::aead::KeyInit;
use aes_gcm::aead::consts::U32;

use super::document::Document;
use super::error::Error;

/// SOPS uses nonces of 32 bytes.
pub type Cipher = aes_gcm::AesGcm<aes_gcm::aes::Aes256, U32>;

/// An age identity, and its public key in the form of a recipient.
struct Key(Box<dyn age::Identity + Send + Sync>, String);

impl Key {
    fn parse(text: &str) -> Option<Self> {
        let classic =
            |it: age::x25519::Identity| Self(Box::new(it.clone()), it.to_public().to_string());
        let hybrid = |it: age::pq::Identity| {
            let recipient = it.to_public().to_string();
            Self(Box::new(it), recipient)
        };
        text.parse().map(classic).ok().or_else(|| text.parse().map(hybrid).ok())
    }
}

/// The age identities that the `sops` command would find.
pub struct Keys(Result<Vec<Key>, Error>);

impl Keys {
    pub fn from_environment() -> Self {
        Self(Self::gather())
    }

    fn gather() -> Result<Vec<Key>, Error> {
        let mut sources =
            Vec::from_iter(env_var("SOPS_AGE_KEY").map(|text| ("SOPS_AGE_KEY".to_owned(), text)));
        for file in
            env_var("SOPS_AGE_KEY_FILE").map(PathBuf::from).into_iter().chain(default_key_file())
        {
            let name = file.display().to_string();
            let text = std::fs::read_to_string(file);
            let text = text.map_err(|error| Error::UnreadableKey(format!("{name}: {error}")))?;
            sources.push((name, text));
        }
        let mut keys = Vec::new();
        for (name, text) in sources {
            let words =
                text.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
            let found: Vec<_> = words.filter_map(Key::parse).collect();
            if found.is_empty() {
                return Err(Error::UnreadableKey(format!("{name}: it has no AGE-SECRET-KEY line")));
            }
            keys.extend(found);
        }
        Ok(keys)
    }

    pub(super) fn data_key_cipher(&self, name: &str, document: &Document) -> Result<Cipher, Error> {
        let keys = self.0.as_ref().map_err(Clone::clone)?;
        if keys.is_empty() {
            return Err(Error::NoKey(name.into()));
        }
        let decrypt_data_key = |armored: &str| {
            let decryptor =
                age::Decryptor::new(age::armor::ArmoredReader::new(armored.as_bytes())).ok()?;
            let mut key = Vec::new();
            let identities = keys.iter().map(|it| &*it.0 as &dyn age::Identity);
            decryptor.decrypt(identities).ok()?.read_to_end(&mut key).ok()?;
            Cipher::new_from_slice(&key).ok()
        };
        let recipients = &document.recipients;
        if let Some(cipher) = recipients.iter().find_map(|(_, armored)| decrypt_data_key(armored)) {
            return Ok(cipher);
        }
        let recipients: Vec<_> = recipients.iter().map(|(name, _)| name.as_str()).collect();
        Err(if keys.iter().any(|key| recipients.contains(&key.1.as_str())) {
            Error::Tampered { file: name.into(), evidence: "its data key is damaged".into() }
        } else {
            Error::WrongKey { file: name.into(), recipients: recipients.join(", ") }
        })
    }
}

fn env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|it| !it.is_empty())
}

fn default_key_file() -> Option<PathBuf> {
    let config = env_var("XDG_CONFIG_HOME").or_else(|| Some(env_var("HOME")? + "/.config"))?;
    Some(PathBuf::from(config).join("sops/age/keys.txt")).filter(|it| it.is_file())
}
