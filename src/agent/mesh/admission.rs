//! Gets a certificate from the cluster: the first one when a machine joins, and each renewal.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;

use super::certificates::is_due;
use super::connection::{CallError, connect, decode, failed, post};
use super::handle::Mesh;
use super::membership::Membership;
use super::tls;
#[cfg(test)]
use crate::agent::simulation::seams;
use crate::api::{JoinReply, JoinRequest};
use crate::model::Time;

const JOIN_TIMEOUT: Duration = Duration::from_secs(15);

/// Asks each server in turn until one admits or rejects this machine. A server is given as its
/// address and, if that is known, its public key.
pub async fn ask_to_join(
    authority: &str,
    servers: Vec<(String, Option<String>)>,
    request: &JoinRequest,
) -> Result<JoinReply, CallError> {
    let config = tls::anonymous(authority)?;
    let body = Bytes::from(serde_json::to_vec(request).map_err(failed)?);
    let mut causes = Vec::new();
    for (address, key) in servers {
        let ask = async {
            let request = post("join", body.clone())?;
            #[cfg(test)]
            if seams::is_active() {
                return decode(seams::send(None, &address, request).await?).await;
            }
            let mut sender = connect(config.clone(), &address, key.as_deref()).await?;
            decode(sender.send_request(request).await.map_err(failed)?.map(Body::new)).await
        };
        match tokio::time::timeout(JOIN_TIMEOUT, ask).await {
            Ok(Ok(admission)) => return Ok(admission),
            Ok(Err(CallError::Status(status, why))) if status.is_client_error() => {
                return Err(CallError::Status(status, why));
            }
            Ok(Err(error)) => causes.push(error.to_string()),
            Err(_) => causes.push(format!("{address} does not answer")),
        }
    }
    Err(failed(causes.join("; ")))
}

impl Mesh {
    /// The member proves who it is with its key, so this works even after the certificate has
    /// expired.
    pub async fn renew_certificate_if_due(&self) -> Result<(), CallError> {
        let Membership { member, authority, certificate, .. } = self.membership();
        if !is_due(&certificate, Time::now()) {
            return Ok(());
        }
        let certificate = if member.raft_id.is_some() {
            self.issue_certificate(&member)?
        } else {
            let request = JoinRequest {
                proof: self.0.key.prove("")?,
                secret: None,
                member,
                protocol_level: Some(self.0.protocol_level),
            };
            let servers = self.other_servers().into_iter().map(|it| (it.address, Some(it.key)));
            let admission = ask_to_join(&authority, servers.collect(), &request).await?;
            self.update_roster(admission.roster);
            admission.certificate
        };
        self.install_certificate(certificate)?;
        tracing::info!("renewed this member's certificate");
        Ok(())
    }
}
