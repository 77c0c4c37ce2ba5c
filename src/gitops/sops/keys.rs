//! Finding this machine's age keys, and using them to decrypt a file's data key.

use std::io::Read;
use std::path::PathBuf;

use aes_gcm::aead::KeyInit;
use aes_gcm::aead::consts::U32;

use super::document::Document;
use super::error::Error;
use crate::host::read_text;
use crate::model::decode_text;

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

    /// The public keys, in the form of age recipients.
    pub fn recipients(&self) -> Vec<String> {
        self.0.iter().flatten().map(|key| key.1.clone()).collect()
    }

    pub(super) fn identities(&self) -> impl Iterator<Item = &dyn age::Identity> {
        self.0.iter().flatten().map(|key| &*key.0 as &dyn age::Identity)
    }

    fn gather() -> Result<Vec<Key>, Error> {
        let mut sources =
            Vec::from_iter(env_var("SOPS_AGE_KEY").map(|text| ("SOPS_AGE_KEY".to_owned(), text)));
        for file in
            env_var("SOPS_AGE_KEY_FILE").map(PathBuf::from).into_iter().chain(default_key_file())
        {
            let name = file.display().to_string();
            let text = read_text(file);
            let text = text.map_err(|error| Error::UnreadableKey(format!("{name}: {error}")))?;
            sources.push((name, text));
        }
        let mut keys = Vec::new();
        for (name, text) in sources {
            let text = decode_text(text.as_bytes()).0;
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
            decryptor.decrypt(self.identities()).ok()?.read_to_end(&mut key).ok()?;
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

pub(super) fn config_folder() -> Option<PathBuf> {
    Some(env_var("XDG_CONFIG_HOME").or_else(|| Some(env_var("HOME")? + "/.config"))?.into())
}

fn default_key_file() -> Option<PathBuf> {
    Some(config_folder()?.join("sops/age/keys.txt")).filter(|it| it.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gitops::sops::decrypt;

    #[test]
    fn a_fuzzed_document_gives_an_error_or_the_values_that_were_encrypted() {
        let key = include_str!("../../../examples/stack/demo-key.txt")
            .split_whitespace()
            .find_map(Key::parse);
        let keys = Keys(Ok(vec![key.unwrap()]));
        let sample = include_str!("../../../examples/stack/secrets/db.yaml");
        let values = |text: &str| {
            decrypt("a.yaml", text, &keys)
                .map(|it| it.into_items().into_values().collect::<String>())
        };
        let original = values(sample).unwrap();
        let dotenv = "a=ENC[AES256_GCM,data:AA==,iv:AA==,tag:AA==,type:str]\nsops_age__list_0__map_enc=x\n\
            sops_age__list_0__map_recipient=age1\nsops_mac=x\nsops_unencrypted_regex=^a$\n";
        crate::testing::fuzz::run([sample, dotenv], |text| match values(text) {
            Ok(values) => {
                assert_eq!(values, original);
                String::new()
            }
            Err(error) => error.to_string(),
        });
    }
}
