//! Finds and fetches the sticky data that an allocation copies from another node. Workers do not talk
//! to each other, so it passes through a server, which checks who asks.

use axum::body::Body;
use http::{Request, header};

use crate::agent::control::server::Server;
use crate::agent::mesh::Mesh;
use crate::api::{Member, SlotName};
use crate::model::{AllocId, NodeId};

/// A server's route, which takes the id of the caller's allocation.
pub const FOR_ALLOCATION: &str = "/v1/trueup/member/sticky-data";
/// Any member's route for servers, which takes a `SlotName`.
pub const OF_SLOT: &str = "/v1/trueup/member/own-sticky-data";
const MAX_ERROR_BYTES: usize = 4 << 10;

/// The member that has the data. Only the allocation's own node gets it, and only until it has started.
pub async fn locate(
    server: &Server,
    asker: &NodeId,
    id: &AllocId,
) -> Result<(Member, SlotName), String> {
    server.catch_up().await.map_err(|error| error.to_string())?;
    server.read(|state| {
        let alloc = state
            .alloc(id)
            .filter(|it| it.node_id == *asker)
            .ok_or("there is no such allocation")?;
        let holder = alloc.copies_from.as_ref().filter(|it| alloc.awaits_data_from(it));
        let member = state.access().member(holder.ok_or("the allocation needs no data")?);
        let slot = SlotName { namespace: alloc.namespace.clone(), name: alloc.name.clone() };
        Ok((member.ok_or("that node has left the cluster")?.clone(), slot))
    })
}

pub async fn fetch(
    mesh: &Mesh,
    member: &Member,
    route: &str,
    what: &impl serde::Serialize,
) -> Result<Body, String> {
    let body = serde_json::to_vec(what).map_err(|error| error.to_string())?;
    let request = Request::post(route)
        .header(header::HOST, "trueup")
        .header(header::CONTENT_TYPE, "application/json");
    let request = request.body(Body::from(body)).map_err(|error| error.to_string())?;
    let response = mesh.send(member, request).await.map_err(|error| error.to_string())?;
    if response.status().is_success() {
        return Ok(response.into_body());
    }
    let why = axum::body::to_bytes(response.into_body(), MAX_ERROR_BYTES).await.unwrap_or_default();
    Err(String::from_utf8_lossy(&why).into_owned())
}
