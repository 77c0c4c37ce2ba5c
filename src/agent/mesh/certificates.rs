//! Keys, and the certificates that the cluster's authority issues for them.

use std::io;
use std::time::Duration;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm, SigningKey,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

use crate::api::{Certificate, Member};
use crate::model::{Nanos, Time};

/// Every member's certificate has this name.
pub const MEMBER_NAME: &str = "member.trueup";
/// Only a server's certificate has this name.
pub const SERVER_NAME: &str = "server.trueup";
/// How far a member's clock may lag behind the issuer's.
const BACKDATING: Duration = Duration::from_hours(24);

/// The P-256 key pair of a member or of the cluster's authority.
pub struct Key(KeyPair);

impl Key {
    pub fn generate() -> io::Result<Self> {
        KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map(Self).map_err(io::Error::other)
    }

    pub fn from_pem(pem: &str) -> io::Result<Self> {
        KeyPair::from_pem(pem).map(Self).map_err(io::Error::other)
    }

    pub fn to_pem(&self) -> String {
        self.0.serialize_pem()
    }

    pub(super) fn to_der(&self) -> PrivateKeyDer<'static> {
        PrivatePkcs8KeyDer::from(self.0.serialize_der()).into()
    }

    /// Returns the public key, in hex.
    pub fn public(&self) -> String {
        hex::encode(self.0.public_key_raw())
    }

    /// Signs an invitation's secret, to prove that the machine that presents it holds this key.
    pub fn prove(&self, secret: &str) -> io::Result<String> {
        self.0.sign(&proof_message(secret)).map(hex::encode).map_err(io::Error::other)
    }
}

fn proof_message(secret: &str) -> Vec<u8> {
    format!("trueup member {secret}").into_bytes()
}

/// Checks the result of [`Key::prove`] against a public key in hex.
pub fn verify_proof(key: &str, secret: &str, proof: &str) -> bool {
    let (Ok(key), Ok(proof)) = (hex::decode(key), hex::decode(proof)) else { return false };
    UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, key)
        .verify(&proof_message(secret), &proof)
        .is_ok()
}

struct PublicKey(Vec<u8>);

impl PublicKeyData for PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

fn sign(params: &CertificateParams, key: &str, by: &Key) -> io::Result<rcgen::Certificate> {
    let key = PublicKey(hex::decode(key).map_err(io::Error::other)?);
    params.signed_by(&key, &Issuer::new(authority_params(), &by.0)).map_err(io::Error::other)
}

/// These must be the same in every cluster and every release, so that an authority's certificate
/// can be rebuilt from its key alone.
fn authority_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "trueup cluster authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

pub fn authority_pem(key: &Key) -> io::Result<String> {
    Ok(authority_params().self_signed(&key.0).map_err(io::Error::other)?.pem())
}

/// Builds a root certificate for the authority with this public key. A throwaway key signs it,
/// because TLS does not check the signature on a root.
pub fn root(authority: &str) -> io::Result<CertificateDer<'static>> {
    Ok(sign(&authority_params(), authority, &Key::generate()?)?.into())
}

/// Only a server's certificate names its address. API clients trust that name, and a worker could
/// claim any address.
pub fn issue(authority: &Key, member: &Member, lifetime: Nanos) -> io::Result<Certificate> {
    let mut names = vec![MEMBER_NAME];
    if member.raft_id.is_some() {
        names.extend([SERVER_NAME, member.host(), "localhost", "127.0.0.1", "::1"]);
    }
    let names: Vec<_> = names.into_iter().map(str::to_owned).collect();
    let mut params = CertificateParams::new(names).map_err(io::Error::other)?;
    params.distinguished_name.push(DnType::CommonName, &*member.id);
    let now = Time::now();
    let issued = rcgen::date_time_ymd(1970, 1, 1) + Nanos(now.0).to_std();
    (params.not_before, params.not_after) = (issued - BACKDATING, issued + lifetime.to_std());
    params.serial_number = Some(fastrand::u64(1..).into());
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    params.use_authority_key_identifier_extension = true;
    let pem = sign(&params, &member.key, authority)?.pem();
    Ok(Certificate { pem, renew_at: now + Nanos(lifetime.0 / 3) })
}

/// A certificate is also due if it is not valid yet, which means that a wrong clock issued it.
pub fn is_due(certificate: &Certificate, now: Time) -> bool {
    let valid_from = || {
        let der = CertificateDer::from_pem_slice(certificate.pem.as_bytes()).ok()?;
        Some(x509_parser::parse_x509_certificate(&der).ok()?.1.validity().not_before.timestamp())
    };
    let seconds = now.to_timestamp().as_second();
    now >= certificate.renew_at || valid_from().is_none_or(|from| seconds < from)
}

/// Returns the public key of the first certificate, in hex.
pub fn key_in(chain: Option<&[CertificateDer]>) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(chain?.first()?).ok()?;
    Some(hex::encode(&certificate.public_key().subject_public_key.data))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_due_after_a_third_of_its_life_and_before_it_is_valid() {
        let member = Member { key: Key::generate().unwrap().public(), ..Member::default() };
        let certificate = issue(&Key::generate().unwrap(), &member, Nanos::from_hours(72)).unwrap();
        let is_due_in =
            |hours| is_due(&certificate, Time::now() + Nanos(hours * Nanos::from_hours(1).0));
        assert_eq!([-25, -23, 0, 23, 25].map(is_due_in), [true, false, false, false, true]);
    }
}
