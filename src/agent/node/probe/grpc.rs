//! gRPC's standard health check: one unary call over HTTP/2.

use std::sync::Arc;

use bytes::Bytes;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

type Error = Box<dyn std::error::Error + Send + Sync>;

const MAX_REPLY_BYTES: usize = 1024;

pub fn tls_settings(skip_verify: bool) -> Result<Arc<ClientConfig>, Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let accept_any = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut settings = if skip_verify {
        builder.dangerous().with_custom_certificate_verifier(accept_any).with_no_client_auth()
    } else {
        builder.with_platform_verifier()?.with_no_client_auth()
    };
    settings.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(settings))
}

/// Returns the status that the server reports for `service`, such as `SERVING`.
pub async fn check_health(
    stream: TcpStream,
    tls: Option<(Arc<ClientConfig>, String)>,
    authority: &str,
    service: &str,
) -> Result<&'static str, Error> {
    let Some((settings, name)) = tls else {
        return call(stream, format!("http://{authority}"), service).await;
    };
    let stream =
        tokio_rustls::TlsConnector::from(settings).connect(name.try_into()?, stream).await?;
    call(stream, format!("https://{authority}"), service).await
}

async fn call(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    origin: String,
    service: &str,
) -> Result<&'static str, Error> {
    let (client, connection) = h2::client::handshake(stream).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let request = http::Request::post(format!("{origin}/grpc.health.v1.Health/Check"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(())?;
    let (response, mut sending) = client.ready().await?.send_request(request, false)?;
    sending.send_data(request_message(service), true)?;
    let (head, mut body) = response.await?.into_parts();
    let mut reply = Vec::new();
    while let Some(chunk) = body.data().await {
        reply.extend_from_slice(&chunk?);
        if reply.len() > MAX_REPLY_BYTES {
            return Err("the answer is not a health status".into());
        }
    }
    // A gRPC error has no message and no trailers, so its status is in the headers.
    let trailers = body.trailers().await?.unwrap_or(head.headers);
    match trailers.get("grpc-status").and_then(|it| it.to_str().ok()) {
        Some("0") => {}
        Some("5") => return Ok("NOT_FOUND"),
        Some("12") => return Ok("UNIMPLEMENTED"),
        Some(code) => return Err(format!("gRPC status {code}").into()),
        None => return Err(format!("HTTP {}, and no gRPC status", head.status.as_u16()).into()),
    }
    Ok(match reply.get(5..7) {
        Some([0x08, 1]) => "SERVING",
        Some([0x08, 2]) => "NOT_SERVING",
        _ => "UNKNOWN",
    })
}

/// Encodes a `HealthCheckRequest`, whose field 1 is the service, in gRPC's framing.
fn request_message(service: &str) -> Bytes {
    let (mut message, mut length) = (vec![0x0a], service.len());
    while length >= 0x80 {
        message.push(length as u8 | 0x80);
        length >>= 7;
    }
    message.push(length as u8);
    message.extend(service.bytes());
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat().into()
}

/// A verifier that accepts every certificate, for `tls_skip_verify`.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
