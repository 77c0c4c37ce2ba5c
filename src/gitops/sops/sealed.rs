//! Encrypts a file of our own with age, so that the keys which SOPS uses can open it. It is also
//! encrypted to a key of this user's own, which is made when it is first needed.

use std::fs;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use age::armor::{ArmoredReader, ArmoredWriter, Format};
use age::pq;
use age::secrecy::ExposeSecret;

use super::keys::{Keys, config_folder};
use crate::host::read_text;

const OWN_KEY_FILE: &str = "trueup/plan.key";

/// Returns one armored copy for each kind of recipient, because age does not mix post-quantum keys
/// with others.
pub fn seal(plain: &[u8], recipients: &[String]) -> io::Result<Vec<String>> {
    #[expect(deprecated, reason = "most files that SOPS has encrypted have such recipients")]
    let classic: Vec<age::x25519::Recipient> =
        recipients.iter().flat_map(|it| it.parse()).collect();
    let mut hybrid: Vec<pq::Recipient> = recipients.iter().flat_map(|it| it.parse()).collect();
    match own_key_or_new() {
        Ok(own) => hybrid.push(own.to_public()),
        Err(error) if classic.is_empty() && hybrid.is_empty() => {
            return Err(io::Error::other(format!(
                "it holds secrets, SOPS_AGE_KEY is not set, and no key can be kept in \
                 ~/.config/{OWN_KEY_FILE}: {error}"
            )));
        }
        Err(_) => {}
    }
    let kinds = [
        Vec::from_iter(classic.iter().map(|it| it as &dyn age::Recipient)),
        Vec::from_iter(hybrid.iter().map(|it| it as &dyn age::Recipient)),
    ];
    kinds.into_iter().filter(|it| !it.is_empty()).map(|it| encrypt(plain, it)).collect()
}

fn encrypt(plain: &[u8], recipients: Vec<&dyn age::Recipient>) -> io::Result<String> {
    let encryptor = age::Encryptor::with_recipients(recipients.into_iter());
    let armor = ArmoredWriter::wrap_output(Vec::new(), Format::AsciiArmor)?;
    let mut writer = encryptor.map_err(io::Error::other)?.wrap_output(armor)?;
    writer.write_all(plain)?;
    String::from_utf8(writer.finish()?.finish()?).map_err(io::Error::other)
}

/// Returns `None` if no key here opens any of the copies.
pub fn unseal(copies: &[String], keys: &Keys) -> Option<io::Result<Vec<u8>>> {
    let own = own_key().ok();
    copies.iter().find_map(|copy| {
        let identities = keys.identities().chain(own.iter().map(|it| it as &dyn age::Identity));
        let opened = age::Decryptor::new(ArmoredReader::new(copy.as_bytes()))
            .and_then(|decryptor| decryptor.decrypt(identities));
        let mut plain = Vec::new();
        match opened {
            Err(age::DecryptError::NoMatchingKeys) => None,
            Err(error) => Some(Err(io::Error::other(error))),
            Ok(mut reader) => Some(reader.read_to_end(&mut plain).map(|_| plain)),
        }
    })
}

fn own_key_file() -> io::Result<PathBuf> {
    Ok(config_folder().ok_or(io::Error::other("HOME is not set"))?.join(OWN_KEY_FILE))
}

fn own_key() -> io::Result<pq::Identity> {
    read_text(own_key_file()?)?.trim().parse().map_err(io::Error::other)
}

fn own_key_or_new() -> io::Result<pq::Identity> {
    let file = own_key_file()?;
    if let Some(folder) = file.parent().filter(|_| !file.exists()) {
        fs::create_dir_all(folder)?;
        let mut new = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(new, "{}", pq::Identity::generate().to_string().expose_secret())?;
        new.as_file().sync_all()?;
        // If two commands race, both use the key of the first.
        match new.persist_noclobber(&file) {
            Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(lost.error);
            }
            _ => {}
        }
    }
    own_key()
}
