//! Decrypting each value of a file, and checking the MAC that covers them all.

use std::collections::BTreeMap;

use aes_gcm::aead::{Aead, Payload};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256, Sha512};

use super::document::{Document, Tree};
use super::error::Error;
use super::keys::{Cipher, Keys};

const ENCRYPTED_PREFIX: &str = "ENC[AES256_GCM,";

/// A decrypted file.
pub enum Plaintext {
    Tree(Map<String, Value>),
    /// A file that SOPS encrypted whole.
    Text(String),
}

impl Plaintext {
    /// Converts the file into a variable's items. A list or a map becomes JSON.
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

pub fn is_encrypted(text: &str) -> bool {
    text.contains(ENCRYPTED_PREFIX) && text.contains("lastmodified")
}

/// The age recipients that can decrypt the file.
pub fn recipients_of(name: &str, text: &str) -> Vec<String> {
    let recipients = Document::parse(name, text).map(|it| it.recipients).unwrap_or_default();
    recipients.into_iter().map(|(recipient, _)| recipient).collect()
}

pub fn decrypt(name: &str, text: &str, keys: &Keys) -> Result<Plaintext, Error> {
    let document = Document::parse(name, text)?;
    let tampered = |evidence: String| Error::Tampered { file: name.into(), evidence };
    let mut decryptor = Decryptor {
        cipher: keys.data_key_cipher(name, &document)?,
        mac: Sha512::new(),
        document: &document,
        not_text: None,
    };
    if document.setting("mac_only_encrypted") == Some("true") {
        decryptor.mac.update(Sha256::digest("sops"));
    }
    let tree = decryptor.map(&document.entries, &[]).map_err(tampered)?;
    let (mac, modified) = (document.setting("mac"), document.setting("lastmodified"));
    let stored =
        mac.zip(modified).and_then(|(mac, modified)| decryptor.decrypt_value(mac, modified));
    if stored.map(|(mac, _)| mac) != Some(hex::encode_upper(decryptor.mac.finalize()).into_bytes())
    {
        return Err(tampered("its MAC does not match".into()));
    }
    if let Some(key) = decryptor.not_text {
        return Err(Error::NotText { file: name.into(), key });
    }
    let is_structured = [".yaml", ".yml", ".json", ".env"].iter().any(|it| name.ends_with(it));
    Ok(match tree.get("data") {
        Some(Value::String(whole)) if tree.len() == 1 && !is_structured => {
            Plaintext::Text(whole.clone())
        }
        _ => Plaintext::Tree(tree),
    })
}

struct Decryptor<'a> {
    cipher: Cipher,
    /// The running hash of every value, in the order of the file.
    mac: Sha512,
    document: &'a Document,
    /// The first key whose value is not text.
    not_text: Option<String>,
}

impl Decryptor<'_> {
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
            it.text().is_some_and(|it| {
                it.starts_with(ENCRYPTED_PREFIX) && it.ends_with(",type:comment]")
            })
        };
        match tree {
            Tree::Map(entries) => self.map(entries, path).map(Value::Object),
            Tree::List(items) => {
                items.iter().filter(|it| !is_comment(it)).map(|it| self.value(it, path)).collect()
            }
            Tree::Scalar { value: Value::Null, .. } => Ok(Value::Null),
            Tree::Scalar { value, text, is_plain } => self.scalar(value, text, *is_plain, path),
        }
    }

    fn scalar(
        &mut self,
        value: &Value,
        text: &str,
        is_plain: bool,
        path: &[&str],
    ) -> Result<Value, String> {
        if !text.is_empty()
            && self.document.encrypts(path).unwrap_or(text.starts_with(ENCRYPTED_PREFIX))
        {
            let context = path.join(":") + ":";
            // SOPS takes the byte order mark of a dotenv file for part of its first key.
            let with_mark = || self.decrypt_value(text, &format!("\u{feff}{context}"));
            let decrypted = self.decrypt_value(text, &context).or_else(with_mark);
            let (plain, kind) =
                decrypted.ok_or_else(|| format!("`{}` does not decrypt", path.join(".")))?;
            self.mac.update(&plain);
            let plain = String::from_utf8(plain).unwrap_or_else(|_| {
                self.not_text.get_or_insert(path.join("."));
                String::new()
            });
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
                // SOPS hashes these as Go prints them.
                _ if is_plain => match text {
                    ".inf" => "+Inf",
                    "-.inf" => "-Inf",
                    ".nan" => "NaN",
                    _ => text,
                }
                .to_owned(),
                _ => text.to_owned(),
            });
        }
        Ok(value.clone())
    }

    /// Decrypts one value, and returns its bytes and its type. `context` is authenticated with it,
    /// so a value that was moved to another key does not decrypt.
    fn decrypt_value<'a>(&self, encrypted: &'a str, context: &str) -> Option<(Vec<u8>, &'a str)> {
        let mut parts = encrypted.strip_prefix(ENCRYPTED_PREFIX)?.strip_suffix(']')?.split(',');
        let mut part = |label| STANDARD.decode(parts.next()?.strip_prefix(label)?).ok();
        let (data, nonce, tag) = (part("data:")?, part("iv:")?, part("tag:")?);
        let nonce = <[u8; 32]>::try_from(nonce).ok()?;
        let payload = Payload { msg: &[data, tag].concat(), aad: context.as_bytes() };
        let plain = self.cipher.decrypt(&nonce.into(), payload).ok()?;
        Some((plain, parts.next()?.strip_prefix("type:")?))
    }
}
