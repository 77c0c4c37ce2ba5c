//! Verifies a server's certificate as Nomad's CLI and git do, where rustls alone is stricter or has no setting.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

/// What rustls calls a server's certificate that is also an authority, as `openssl req -x509` makes.
pub const OWN_AUTHORITY: &str = "CaUsedAsEndEntity";

/// The authorities to trust, in PEM.
#[derive(Clone, Copy)]
pub enum Trust<'a> {
    Only(&'a [u8]),
    SystemAnd(&'a [u8]),
}

/// `renamed` has the server's host, and the name that its certificate must have instead.
pub fn config(
    trust: Trust,
    identity: Option<&[u8]>,
    renamed: Option<(&str, &str)>,
) -> Result<ClientConfig, String> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let certificates = |pem| {
        CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().unwrap_or_default()
    };
    let (Trust::Only(authorities) | Trust::SystemAnd(authorities)) = trust;
    let trusted = certificates(authorities);
    let inner: Arc<dyn ServerCertVerifier> = if matches!(trust, Trust::Only(_)) {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        verifier.build().map_err(|_| "the CA file holds no PEM certificate")?
    } else {
        Arc::new(
            rustls_platform_verifier::Verifier::new_with_extra_roots(
                trusted.clone(),
                provider.clone(),
            )
            .map_err(|it| it.to_string())?,
        )
    };
    let name = |text: &str| {
        ServerName::try_from(text.to_owned()).map_err(|_| format!("{text:?} is not a host name"))
    };
    let renamed =
        renamed.map(|(host, wanted)| Ok::<_, String>((name(host)?, name(wanted)?))).transpose()?;
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?.dangerous();
    let builder =
        builder.with_custom_certificate_verifier(Arc::new(Verifier { inner, trusted, renamed }));
    let Some(pem) = identity else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_slice(pem).map_err(|error| unusable_identity(&error))?;
    builder.with_client_auth_cert(certificates(pem), key).map_err(|error| unusable_identity(&error))
}

pub fn unusable_identity(error: &(dyn std::error::Error + 'static)) -> String {
    let cause = std::iter::successors(Some(error), |&it| it.source()).last().unwrap_or(error);
    format!("the client certificate or its key is unusable: {cause}")
}

#[derive(Debug)]
struct Verifier {
    inner: Arc<dyn ServerCertVerifier>,
    trusted: Vec<CertificateDer<'static>>,
    renamed: Option<(ServerName<'static>, ServerName<'static>)>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let name = self.renamed.as_ref().filter(|it| it.0 == *host).map_or(host, |it| &it.1);
        match self.inner.verify_server_cert(own, intermediates, name, ocsp, now) {
            // Its dates are checked before this is, and the user trusts this very certificate.
            Err(Error::InvalidCertificate(CertificateError::Other(why)))
                if why.to_string().contains(OWN_AUTHORITY)
                    && self.trusted.iter().any(|it| it == own) =>
            {
                verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.inner.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own_authority(last_year: i32) -> CertificateDer<'static> {
        let mut wanted = rcgen::CertificateParams::new(["nomad.test".to_owned()]).unwrap();
        wanted.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        wanted.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        wanted.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().der().clone()
    }

    fn is_accepted(
        shown: &CertificateDer<'static>,
        trusted: &CertificateDer<'static>,
        host: &str,
    ) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add(trusted.clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let inner =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
        let renamed = Some(("10.0.0.1".try_into().unwrap(), "nomad.test".try_into().unwrap()));
        let verifier = Verifier { inner, trusted: vec![trusted.clone()], renamed };
        verifier
            .verify_server_cert(shown, &[], &host.try_into().unwrap(), &[], UnixTime::now())
            .is_ok()
    }

    #[test]
    fn a_certificate_that_is_its_own_authority_needs_trust_its_name_and_its_dates() {
        let (good, other, expired) =
            (own_authority(4000), own_authority(4000), own_authority(2001));
        assert!(is_accepted(&good, &good, "nomad.test"));
        assert!(is_accepted(&good, &good, "10.0.0.1"));
        assert!(!is_accepted(&good, &good, "other.test"));
        assert!(!is_accepted(&other, &good, "nomad.test"));
        assert!(!is_accepted(&expired, &expired, "nomad.test"));
    }
}
