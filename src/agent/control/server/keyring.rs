//! The cluster key, which is kept outside the replicated state. It encrypts variables before they
//! enter the log, encrypts saved snapshots, and signs workload identities.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use aws_lc_rs::{hmac, rand};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use pem::{EncodeConfig, LineEnding, Pem};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::host::{DataDir, Durability, write_atomically};
use crate::model::Variable;

const FORMAT: &str = "trueup-key-1:";
/// A stored variable has a single item of this name, which holds all its items encrypted.
const SEALED: &str = "sealed-1";

#[derive(Clone)]
pub struct Keyring {
    file: PathBuf,
    keys: Arc<OnceLock<Keys>>,
}

struct Keys {
    sealing: LessSafeKey,
    signing: Ed25519KeyPair,
}

impl Keys {
    fn parse(text: &str) -> Option<Self> {
        let seed =
            hex::decode(text.trim().strip_prefix(FORMAT)?).ok().filter(|it| it.len() == 32)?;
        let derive =
            |purpose: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &seed), purpose);
        let sealing = UnboundKey::new(&AES_256_GCM, derive(b"variables").as_ref()).ok()?;
        let signing = Ed25519KeyPair::from_seed_unchecked(derive(b"identities").as_ref()).ok()?;
        Some(Self { sealing: LessSafeKey::new(sealing), signing })
    }

    fn public(&self) -> &[u8] {
        self.signing.public_key().as_ref()
    }

    fn public_pem(&self) -> io::Result<String> {
        let der = self.signing.public_key().as_der().map_err(io::Error::other)?;
        let block = Pem::new("PUBLIC KEY", der.as_ref());
        Ok(pem::encode_config(&block, EncodeConfig::new().set_line_ending(LineEnding::LF)))
    }

    fn id(&self) -> String {
        hex::encode(&Sha256::digest(self.public())[..8])
    }
}

impl Keyring {
    pub const PUBLIC_FILE_NAME: &str = "identity.pub";

    /// The key file is not read until the key is first needed.
    pub fn in_folder(data_dir: &Path) -> Self {
        Self { file: data_dir.join(DataDir::KEYRING_FILE_NAME), keys: Arc::default() }
    }

    /// Creates the key, for the server that bootstraps a cluster. Do not call this while variables
    /// exist: if their key is lost, a new one cannot decrypt them.
    pub fn create_if_absent(&self) -> io::Result<()> {
        if self.file.try_exists()? {
            return self.write_public_key(self.keys()?);
        }
        let mut seed = [0; 32];
        rand::fill(&mut seed).map_err(|_| io::Error::other("the system gives no random bytes"))?;
        self.import(&format!("{FORMAT}{}\n", hex::encode(seed)))
    }

    /// Reads the key now. Later damage to the file then does not affect this process.
    pub fn load(&self) -> io::Result<()> {
        self.keys().map(drop)
    }

    pub fn export(&self) -> io::Result<String> {
        std::fs::read_to_string(&self.file).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot read {}: {error}", self.file.display()))
        })
    }

    /// Writes the key file, and its public half beside it.
    pub fn import(&self, text: &str) -> io::Result<()> {
        let keys = Keys::parse(text).ok_or_else(|| self.unreadable())?;
        // The key comes first, because a public half without it means that the key was lost.
        write_atomically(&self.file, text.as_bytes(), Durability::PowerCut)?;
        self.write_public_key(&keys)
    }

    fn write_public_key(&self, keys: &Keys) -> io::Result<()> {
        let (file, pem) = (self.file.with_file_name(Self::PUBLIC_FILE_NAME), keys.public_pem()?);
        if std::fs::read_to_string(&file).is_ok_and(|stored| stored == pem) {
            return Ok(());
        }
        write_atomically(&file, pem.as_bytes(), Durability::PowerCut)
    }

    /// A public half that is missing or damaged proves nothing.
    pub fn has_public_half_of_another(&self) -> bool {
        let stored = std::fs::read(self.file.with_file_name(Self::PUBLIC_FILE_NAME));
        let stored = stored.ok().and_then(|text| pem::parse(text).ok());
        stored.zip(self.keys().ok()).is_some_and(|(it, own)| !it.contents().ends_with(own.public()))
    }

    fn unreadable(&self) -> io::Error {
        let file = self.file.display();
        io::Error::other(format!("{file} is damaged, or was written by a newer trueup"))
    }

    fn keys(&self) -> io::Result<&Keys> {
        if let Some(keys) = self.keys.get() {
            return Ok(keys);
        }
        let keys = Keys::parse(&self.export()?).ok_or_else(|| self.unreadable())?;
        Ok(self.keys.get_or_init(|| keys))
    }

    /// Encrypts bytes, which can then be decrypted only with the same `context`. Returns base64.
    pub(super) fn seal_bytes(&self, context: &str, mut bytes: Vec<u8>) -> io::Result<String> {
        let (failed, mut nonce) = (|_| io::Error::other("cannot encrypt"), [0; NONCE_LEN]);
        rand::fill(&mut nonce).map_err(failed)?;
        let unique_nonce = Nonce::assume_unique_for_key(nonce);
        let key = &self.keys()?.sealing;
        key.seal_in_place_append_tag(unique_nonce, Aad::from(context), &mut bytes)
            .map_err(failed)?;
        Ok(STANDARD.encode([&nonce[..], &bytes].concat()))
    }

    /// Returns `None` if the text was not sealed with this key and this `context`.
    pub(super) fn open_bytes(&self, context: &str, sealed: &str) -> io::Result<Option<Vec<u8>>> {
        let key = &self.keys()?.sealing;
        let open = |mut bytes: Vec<u8>| {
            let (nonce, sealed) = bytes.split_at_mut_checked(NONCE_LEN)?;
            let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
            Some(key.open_in_place(nonce, Aad::from(context), sealed).ok()?.to_vec())
        };
        Ok(STANDARD.decode(sealed).ok().and_then(open))
    }

    /// Encrypts a variable for storage. It can be decrypted only under the same namespace and path.
    pub fn seal(&self, variable: Variable) -> io::Result<Variable> {
        let sealed =
            self.seal_bytes(&context_of(&variable), serde_json::to_vec(&variable.items)?)?;
        Ok(Variable { items: [(SEALED.to_owned(), sealed)].into(), ..variable })
    }

    /// Decrypts a stored variable.
    pub fn open(&self, stored: &Variable) -> io::Result<Variable> {
        Ok(Variable { items: self.open_items(stored)?, ..stored.without_items() })
    }

    pub(super) fn open_items<T: DeserializeOwned>(&self, stored: &Variable) -> io::Result<T> {
        let sealed = stored.items.get(SEALED).map_or("", String::as_str);
        let bytes = self.open_bytes(&context_of(stored), sealed)?;
        bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).ok_or_else(|| {
            let (path, file) = (&stored.path, self.file.display());
            io::Error::other(format!(
                "{file} is not the key that the variable {path} was stored with"
            ))
        })
    }

    /// Signs a JSON Web Token with these claims.
    pub(super) fn sign(&self, claims: &Value) -> io::Result<String> {
        let keys = self.keys()?;
        let header = json!({"alg": "EdDSA", "typ": "JWT", "kid": keys.id()});
        let signed =
            [&header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(keys.signing.sign(signed.as_bytes()))))
    }

    /// The JSON Web Key Set that verifies the tokens from `sign`.
    pub(super) fn public_keys(&self) -> io::Result<Value> {
        let keys = self.keys()?;
        let x = URL_SAFE_NO_PAD.encode(keys.public());
        Ok(json!({"keys": [
            {"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "kid": keys.id(), "x": x}
        ]}))
    }
}

#[cfg(test)]
impl Keyring {
    /// A keyring with a fixed key, and no file.
    pub(super) fn in_memory() -> Self {
        let keys = Keys::parse(&format!("{FORMAT}{}", "07".repeat(32))).unwrap();
        Self { file: PathBuf::new(), keys: Arc::new(keys.into()) }
    }
}

fn context_of(variable: &Variable) -> String {
    format!("{}\0{}", variable.namespace, variable.path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fresh() -> (tempfile::TempDir, Keyring) {
        let folder = tempfile::tempdir().unwrap();
        let keyring = Keyring::in_folder(folder.path());
        keyring.create_if_absent().unwrap();
        (folder, keyring)
    }

    #[test]
    fn a_variable_opens_only_with_its_key_and_in_its_place() {
        let ((_a, keyring), (_b, other)) = (fresh(), fresh());
        let items = [("password".to_owned(), "marker".to_owned())].into();
        let variable = Variable { path: "a".into(), items, ..Variable::default() };
        let sealed = keyring.seal(variable.clone()).unwrap();

        assert_eq!(keyring.open(&sealed).unwrap(), variable);
        assert!(other.open(&sealed).is_err());
        assert!(keyring.open(&Variable { path: "b".into(), ..sealed }).is_err());
    }

    #[test]
    fn the_key_files_have_exactly_these_bytes() {
        let folder = tempfile::tempdir().unwrap();
        let key = format!("trueup-key-1:{}\n", "07".repeat(32));
        Keyring::in_folder(folder.path()).import(&key).unwrap();

        let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!(read("cluster.key"), key);
        // This is what `openssl pkey -pubout` prints for the derived signing key.
        assert_eq!(
            read("identity.pub"),
            "-----BEGIN PUBLIC KEY-----\n\
             MCowBQYDK2VwAyEAmGlFmTyIUmiA4FcOoBITZk/Xb/z5YGcEYYXrSO4TGM8=\n\
             -----END PUBLIC KEY-----\n"
        );
    }

    #[test]
    fn a_key_of_a_newer_format_is_refused_untouched() {
        let (folder, keyring) = fresh();
        let newer = keyring.export().unwrap().replace("key-1", "key-2");
        std::fs::write(&keyring.file, &newer).unwrap();

        let error = Keyring::in_folder(folder.path()).create_if_absent().unwrap_err();
        assert!(error.to_string().contains("newer trueup"));
        assert_eq!(keyring.export().unwrap(), newer);
    }
}
