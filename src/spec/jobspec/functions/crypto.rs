//! Hashes, UUIDs and decryption.

use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::{Pkcs1v15Encrypt, PrivateKey};
use sha2::Digest;
use uuid::Uuid;

use super::args::{Args, whole};
use super::encoding::from_base64;
use super::error::CallResult;
use super::function::{Function, function};
use crate::spec::jobspec::value::Value;

const DEFAULT_COST: u32 = 10;

pub const FUNCTIONS: &[Function] = &[
    function("bcrypt", 1..=2, bcrypt).with_work(bcrypt_work),
    function("md5", 1..=1, digest::<md5::Md5>),
    function("rsadecrypt", 2..=2, rsadecrypt).with_work(|_, bytes| bytes.saturating_mul(1_000)),
    function("sha1", 1..=1, digest::<sha1::Sha1>),
    function("sha256", 1..=1, digest::<sha2::Sha256>),
    function("sha512", 1..=1, digest::<sha2::Sha512>),
    function("uuidv4", 0..=0, |args| {
        Ok(uuid::Builder::from_random_bytes(args.context.random_bytes())
            .into_uuid()
            .to_string()
            .into())
    }),
    function("uuidv5", 2..=2, uuidv5),
];

fn digest<D: Digest>(args: &Args) -> CallResult {
    Ok(hex::encode(D::digest(args.text(0)?.as_bytes())).into())
}

/// Each step of the cost doubles the time. A cost of 14 is the highest that fits in a file's budget
/// of work.
fn bcrypt_work(values: &[Value], _: usize) -> usize {
    let cost = values.get(1).and_then(|cost| whole(cost).ok()).unwrap_or(DEFAULT_COST);
    8_192 << cost.clamp(DEFAULT_COST - 6, 20)
}

fn bcrypt(args: &Args) -> CallResult {
    let cost = args.rest(1, whole::<u32>)?.pop().filter(|&cost| cost >= 4).unwrap_or(DEFAULT_COST);
    let hash = bcrypt::hash_with_salt(&*args.text(0)?, cost, args.context.random_bytes());
    Ok(hash.map_err(|error| error.to_string())?.format_for_version(bcrypt::Version::TwoA).into())
}

fn uuidv5(args: &Args) -> CallResult {
    let namespace = match &*args.text(0)? {
        "dns" => Uuid::NAMESPACE_DNS,
        "url" => Uuid::NAMESPACE_URL,
        "oid" => Uuid::NAMESPACE_OID,
        "x500" => Uuid::NAMESPACE_X500,
        other => {
            other.parse().map_err(|_| "the namespace must be dns, url, oid, x500 or a UUID")?
        }
    };
    Ok(Uuid::new_v5(&namespace, args.text(1)?.as_bytes()).to_string().into())
}

fn rsadecrypt(args: &Args) -> CallResult {
    let key = PrivateKey::from_pkcs1_pem(args.text(1)?.trim());
    let key = key.map_err(|_| "the key is not an unencrypted RSA private key in PEM form")?;
    let clear = key.decrypt(Pkcs1v15Encrypt, &from_base64(&args.text(0)?)?);
    let clear = clear.map_err(|_| "the key does not decrypt the text")?;
    Ok(String::from_utf8(clear).map_err(|_| "the decrypted bytes are not UTF-8")?.into())
}
