//! Finding this machine's age keys, and using them to decrypt a file's data key.

use std::collections::HashMap;
use std::io::Read;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aes_gcm::aead::KeyInit;
use aes_gcm::aead::consts::U32;
use parking_lot::Mutex;

use super::document::Document;
use super::error::Error;
use crate::host::{output_within, read_text};
use crate::model::decode_text;

const KEY_COMMAND: &str = "SOPS_AGE_KEY_CMD";
const KEY_COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// For how many of a file's recipients the command is asked.
const MAX_ASKED: usize = 32;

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
#[derive(Default)]
pub struct Keys {
    usable: Vec<Key>,
    /// What is wrong with the first source that gave none. It matters only if no other key fits.
    fault: Option<Error>,
    /// The key command, unless it has hung, and what it has printed for each recipient.
    command: Option<String>,
    asked: Mutex<HashMap<String, Option<Arc<[Key]>>>>,
}

impl Keys {
    pub fn from_environment() -> Self {
        let files =
            env_var("SOPS_AGE_KEY_FILE").map(PathBuf::from).into_iter().chain(default_key_file());
        let files = files
            .map(|file| (file.display().to_string(), read_text(file).map_err(|it| it.to_string())));
        let given = env_var("SOPS_AGE_KEY").map(|text| ("SOPS_AGE_KEY".to_owned(), Ok(text)));
        let (command, start) = (env_var(KEY_COMMAND), Instant::now());
        let printed = command.as_ref().map(|line| (KEY_COMMAND.to_owned(), output_of(line, None)));
        let command = command.filter(|_| start.elapsed() < KEY_COMMAND_TIMEOUT);
        let mut keys = Self { command, ..Self::default() };
        for (name, text) in given.into_iter().chain(files).chain(printed) {
            match text.and_then(|it| keys_in(&it)) {
                Ok(found) => keys.usable.extend(found),
                Err(why) => {
                    _ = keys.fault.get_or_insert(Error::UnreadableKey(format!("{name}: {why}")))
                }
            }
        }
        keys
    }

    /// The public keys, in the form of age recipients.
    pub fn recipients(&self) -> Vec<String> {
        self.usable.iter().map(|key| key.1.clone()).collect()
    }

    pub(super) fn identities(&self) -> impl Iterator<Item = &dyn age::Identity> {
        self.usable.iter().map(|key| &*key.0 as &dyn age::Identity)
    }

    pub(super) fn data_key_cipher(&self, name: &str, document: &Document) -> Result<Cipher, Error> {
        let (keys, recipients) = (&self.usable, &document.recipients);
        let with_own = recipients.iter().find_map(|(_, armored)| data_key(armored, keys));
        let with_asked = || {
            let mut native = recipients.iter().filter(|it| is_native(&it.0)).take(MAX_ASKED);
            native.find_map(|(recipient, armored)| data_key(armored, &self.ask_for(recipient)?))
        };
        if let Some(cipher) = with_own.or_else(with_asked) {
            return Ok(cipher);
        }
        let recipients: Vec<_> = recipients.iter().map(|(name, _)| name.as_str()).collect();
        Err(if keys.iter().any(|key| recipients.contains(&key.1.as_str())) {
            Error::Tampered { file: name.into(), evidence: "its data key is damaged".into() }
        } else if !recipients.iter().any(|it| is_native(it)) {
            Error::UnsupportedRecipients(name.into())
        } else if let Some(fault) = &self.fault {
            fault.clone()
        } else if keys.is_empty() {
            Error::NoKey(name.into())
        } else {
            Error::WrongKey { file: name.into(), recipients: recipients.join(", ") }
        })
    }

    /// `sops` tells the command which recipient's key it wants, and some commands print only that one.
    fn ask_for(&self, recipient: &str) -> Option<Arc<[Key]>> {
        let line = self.command.as_ref()?;
        let ask = || keys_in(&output_of(line, Some(recipient)).ok()?).ok().map(Arc::from);
        self.asked.lock().entry(recipient.to_owned()).or_insert_with(ask).clone()
    }
}

fn data_key(armored: &str, keys: &[Key]) -> Option<Cipher> {
    let decryptor = age::Decryptor::new(age::armor::ArmoredReader::new(armored.as_bytes())).ok()?;
    let (identities, mut key) = (keys.iter().map(|key| &*key.0 as &dyn age::Identity), Vec::new());
    decryptor.decrypt(identities).ok()?.read_to_end(&mut key).ok()?;
    Cipher::new_from_slice(&key).ok()
}

/// A plugin's recipient has the plugin's name before the last `1`.
fn is_native(recipient: &str) -> bool {
    matches!(recipient.rsplit_once('1'), Some(("age" | "age1pq", _)))
}

fn keys_in(text: &str) -> Result<Vec<Key>, String> {
    let text = decode_text(text.as_bytes()).0;
    let words = text.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
    let found = Vec::from_iter(words.filter_map(Key::parse));
    let why = match () {
        () if !found.is_empty() => return Ok(found),
        () if text.contains("AGE-PLUGIN-") => {
            "it has only the identity of an age plugin, which trueup cannot use"
        }
        () if text.contains("AGE ENCRYPTED FILE") || text.starts_with("age-encryption.org/") => {
            "it has a passphrase, and trueup never prompts; SOPS_AGE_KEY_CMD can name a command that prints the key"
        }
        () => "it has no AGE-SECRET-KEY line",
    };
    Err(why.to_owned())
}

/// Runs the command without a shell, as `sops` does.
fn output_of(line: &str, recipient: Option<&str>) -> Result<String, String> {
    let words = shlex::split(line).filter(|it| !it.is_empty()).ok_or("it is not a command")?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(recipient.map(|it| ("SOPS_AGE_RECIPIENT", it)));
    let printed = output_within(&mut command, KEY_COMMAND_TIMEOUT);
    let printed = printed.map_err(|error| format!("cannot run {}: {error}", words[0]))?;
    Some(printed).filter(|it| !it.is_empty()).ok_or(format!("{} printed no key", words[0]))
}

fn env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|it| !it.is_empty())
}

pub(super) fn config_folder() -> Option<PathBuf> {
    let in_home = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    env_var("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(in_home)))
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
        let keys = Keys { usable: vec![key.unwrap()], ..Keys::default() };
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
