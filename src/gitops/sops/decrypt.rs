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

const MARK: &str = "ENC[AES256_GCM,";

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
