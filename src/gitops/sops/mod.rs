//! Reading files that SOPS has encrypted to age recipients. No error quotes a value.

mod document;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;

use aes_gcm::aead::consts::U32;
use aes_gcm::aead::{Aead, KeyInit, Payload};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256, Sha512};

use document::{Document, Tree};

/// SOPS uses nonces of 32 bytes.
type Cipher = aes_gcm::AesGcm<aes_gcm::aes::Aes256, U32>;

const MARK: &str = "ENC[AES256_GCM,";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0} is not encrypted by SOPS as YAML, JSON, dotenv or binary")]
    NotEncrypted(String),
    #[error("{0} is not encrypted to an age recipient, or is split among key groups")]
    NotAge(String),
    #[error("there is no age key to decrypt {0}: set SOPS_AGE_KEY_FILE or SOPS_AGE_KEY")]
    NoKey(String),
    #[error("cannot read the age key in {0}")]
    UnreadableKey(String),
    #[error("the age key here does not decrypt {file}, which is encrypted to {recipients}")]
    WrongKey { file: String, recipients: String },
    #[error("{file} was changed after it was encrypted: {sign}")]
    Tampered { file: String, sign: String },
}

pub enum Plain {
    Tree(Map<String, Value>),
    /// A file that SOPS encrypted whole.
    Text(String),
}

impl Plain {
    /// As a variable's items. A list or a map becomes JSON.
    pub fn into_items(self) -> BTreeMap<String, String> {
        let text = |value| match value {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        };
        match self {
            Self::Text(data) => [("data".to_owned(), data)].into(),
            Self::Tree(tree) => tree.into_iter().map(|(key, value)| (key, text(value))).collect(),
        }
    }
}

/// An identity, and the recipient that it is.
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
        let variable = |name| std::env::var(name).ok().filter(|it| !it.is_empty());
        let settings = variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")? + "/.config"));
        let default = settings
            .map(|it| PathBuf::from(it).join("sops/age/keys.txt"))
            .filter(|it| it.is_file());
        let mut sources =
            Vec::from_iter(variable("SOPS_AGE_KEY").map(|text| ("SOPS_AGE_KEY".to_owned(), text)));
        for file in variable("SOPS_AGE_KEY_FILE").map(PathBuf::from).into_iter().chain(default) {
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

    fn unwrap(&self, name: &str, document: &Document) -> Result<Cipher, Error> {
        let keys = self.0.as_ref().map_err(Clone::clone)?;
        if keys.is_empty() {
            return Err(Error::NoKey(name.into()));
        }
        let open = |armored: &str| {
            let decryptor =
                age::Decryptor::new(age::armor::ArmoredReader::new(armored.as_bytes())).ok()?;
            let mut key = Vec::new();
            let identities = keys.iter().map(|it| &*it.0 as &dyn age::Identity);
            decryptor.decrypt(identities).ok()?.read_to_end(&mut key).ok()?;
            Cipher::new_from_slice(&key).ok()
        };
        document.recipients.iter().find_map(|(_, armored)| open(armored)).ok_or_else(|| {
            let recipients: Vec<_> =
                document.recipients.iter().map(|(name, _)| name.as_str()).collect();
            match keys.iter().any(|key| recipients.contains(&key.1.as_str())) {
                true => {
                    Error::Tampered { file: name.into(), sign: "its data key is damaged".into() }
                }
                false => Error::WrongKey { file: name.into(), recipients: recipients.join(", ") },
            }
        })
    }
}

pub fn is_encrypted(text: &str) -> bool {
    text.contains(MARK) && text.contains("lastmodified")
}

pub fn decrypt(name: &str, text: &str, keys: &Keys) -> Result<Plain, Error> {
    let document = Document::parse(name, text)?;
    let tampered = |sign: String| Error::Tampered { file: name.into(), sign };
    let mut opener =
        Opener { cipher: keys.unwrap(name, &document)?, mac: Sha512::new(), document: &document };
    if document.setting("mac_only_encrypted") == Some("true") {
        opener.mac.update(Sha256::digest("sops"));
    }
    let tree = opener.map(&document.entries, &[]).map_err(tampered)?;
    let (mac, modified) = (document.setting("mac"), document.setting("lastmodified"));
    let stored = mac.zip(modified).and_then(|(mac, modified)| opener.open(mac, modified));
    if stored.map(|(mac, _)| mac) != Some(hex::encode_upper(opener.mac.finalize())) {
        return Err(tampered("its MAC does not match".into()));
    }
    let is_structured = [".yaml", ".yml", ".json", ".env"].iter().any(|it| name.ends_with(it));
    Ok(match tree.get("data") {
        Some(Value::String(whole)) if tree.len() == 1 && !is_structured => {
            Plain::Text(whole.clone())
        }
        _ => Plain::Tree(tree),
    })
}

struct Opener<'a> {
    cipher: Cipher,
    /// Of every value, in the order of the file.
    mac: Sha512,
    document: &'a Document,
}

impl Opener<'_> {
    fn map(
        &mut self,
        entries: &[(String, Tree)],
        path: &[&str],
    ) -> Result<Map<String, Value>, String> {
        let mut map = Map::new();
        for (key, tree) in entries {
            map.insert(key.clone(), self.value(tree, &[path, &[key]].concat())?);
        }
        Ok(map)
    }

    fn value(&mut self, tree: &Tree, path: &[&str]) -> Result<Value, String> {
        let is_comment = |it: &&Tree| {
            it.text().is_some_and(|it| it.starts_with(MARK) && it.ends_with(",type:comment]"))
        };
        match tree {
            Tree::Map(entries) => self.map(entries, path).map(Value::Object),
            Tree::List(items) => {
                items.iter().filter(|it| !is_comment(it)).map(|it| self.value(it, path)).collect()
            }
            Tree::Scalar { value: Value::Null, .. } => Ok(Value::Null),
            Tree::Scalar { value, text } => self.scalar(value, text, path),
        }
    }

    fn scalar(&mut self, value: &Value, text: &str, path: &[&str]) -> Result<Value, String> {
        if !text.is_empty() && self.document.encrypts(path).unwrap_or(text.starts_with(MARK)) {
            let opened = self.open(text, &(path.join(":") + ":"));
            let (plain, kind) =
                opened.ok_or_else(|| format!("`{}` does not decrypt to text", path.join(".")))?;
            self.mac.update(&plain);
            return Ok(match kind {
                "int" | "float" | "bool" => {
                    serde_json::from_str(&plain.to_lowercase()).unwrap_or(plain.into())
                }
                _ => plain.into(),
            });
        }
        if self.document.setting("mac_only_encrypted") != Some("true") {
            self.mac.update(match value {
                Value::Bool(flag) => if *flag { "True" } else { "False" }.to_owned(),
                Value::Number(number) if number.is_f64() => {
                    number.as_f64().unwrap_or_default().to_string()
                }
                _ => text.to_owned(),
            });
        }
        Ok(value.clone())
    }

    /// The text and its type. `place` is authenticated with it.
    fn open<'a>(&self, sealed: &'a str, place: &str) -> Option<(String, &'a str)> {
        let mut parts = sealed.strip_prefix(MARK)?.strip_suffix(']')?.split(',');
        let mut part = |label| STANDARD.decode(parts.next()?.strip_prefix(label)?).ok();
        let (data, nonce, tag) = (part("data:")?, part("iv:")?, part("tag:")?);
        let nonce = <[u8; 32]>::try_from(nonce).ok()?;
        let payload = Payload { msg: &[data, tag].concat(), aad: place.as_bytes() };
        let plain = self.cipher.decrypt(&nonce.into(), payload).ok()?;
        Some((String::from_utf8(plain).ok()?, parts.next()?.strip_prefix("type:")?))
    }
}
