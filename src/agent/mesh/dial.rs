//! Calls to other members. No call has a timeout of its own, so callers must set one.

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::certificates::MEMBER_NAME;
use super::connection::{ADDRESS_HEADER, CallError, LEVEL_HEADER, connect, decode, failed, post};
use super::handle::Mesh;
#[cfg(test)]
use crate::agent::simulation::seams;
use crate::api::Member;

impl Mesh {
    /// Posts JSON to a route under `/v1/trueup/member`, and decodes the reply.
    pub async fn call<T: DeserializeOwned>(
        &self,
        member: &Member,
        route: &str,
        body: &impl Serialize,
    ) -> Result<T, CallError> {
        self.call_with_bytes(member, route, serde_json::to_vec(body).map_err(failed)?.into()).await
    }

    pub async fn call_with_bytes<T: DeserializeOwned>(
        &self,
        member: &Member,
        route: &str,
        body: Bytes,
    ) -> Result<T, CallError> {
        decode(self.send(member, post(route, body)?).await?).await
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        member: &Member,
        path: &str,
    ) -> Result<T, CallError> {
        let request = Request::get(path).header(header::HOST, MEMBER_NAME).body(Body::empty());
        decode(self.send(member, request.map_err(failed)?).await?).await
    }

    /// Sends any request, over a pooled connection if there is one.
    pub async fn send(
        &self,
        member: &Member,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, CallError> {
        let address = HeaderValue::try_from(self.me().address).map_err(failed)?;
        request.headers_mut().insert(ADDRESS_HEADER, address);
        request.headers_mut().insert(LEVEL_HEADER, self.0.protocol_level.into());
        #[cfg(test)]
        if seams::is_active() {
            return seams::send(Some(self.me().key), &member.address, request).await;
        }
        let runtime = tokio::runtime::Handle::current().id();
        let peer = (member.key.clone(), member.address.clone(), runtime);
        let mut sender = match self.0.pool.take(&peer) {
            Some(sender) => sender,
            None => {
                let config = self.0.tls.read().client.clone();
                connect(config, &member.address, Some(&member.key)).await?
            }
        };
        let response = sender.send_request(request).await;
        let response = response.map_err(|error| failed(format!("{}: {error}", member.address)))?;
        let mesh = self.clone();
        tokio::spawn(async move {
            // The connection is ready again once the response's body has been read to its end.
            if sender.ready().await.is_ok() {
                mesh.0.pool.put(peer, sender);
            }
        });
        Ok(response.map(Body::new))
    }

    /// Tells a member where this server listens. Afterwards both have the newer of their rosters.
    pub async fn exchange_rosters(&self, member: &Member) {
        if let Ok(roster) = self.call(member, "hello", &self.roster()).await {
            self.update_roster(roster);
        }
    }
}
