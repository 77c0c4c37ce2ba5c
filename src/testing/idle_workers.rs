//! Thousands of workers in one process, for a benchmark. Each joins with a key of its own, and makes
//! the calls of an idle node over the real protocol. None runs anything.

use std::time::Duration;

use futures_util::StreamExt;
use serde_json::json;
use tokio::runtime::Runtime;
use tokio::time::{Instant, sleep, sleep_until};

use super::Machine;
use super::placement::simulated_node;
use crate::agent::control::state::PROTOCOL_LEVEL;
use crate::agent::mesh::{Invitation, Key, Membership, Mesh, ask_to_join};
use crate::api::{JoinRequest, Member, NodeCall, NodeReply};
use crate::model::Nanos;

const JOINS_AT_ONCE: usize = 32;
const RETRY_DELAY: Duration = Duration::from_millis(250);

pub struct IdleWorkers<'a> {
    /// Every call goes to this server.
    server: &'a Machine,
    /// The address that the workers give as theirs. Nothing listens there.
    address: String,
    runtime: Runtime,
}

impl<'a> IdleWorkers<'a> {
    pub fn new(server: &'a Machine, address: String) -> Self {
        Self { server, address, runtime: Runtime::new().unwrap() }
    }

    /// Returns once they have all registered.
    pub fn add(&self, count: usize) {
        let invite = |_| {
            let request = json!({"TTL": Nanos::from_hours(1)});
            let text = self.server.api("POST", "/v1/trueup/cluster/invitations", &request);
            text.as_str().unwrap().parse::<Invitation>().unwrap()
        };
        let invitations = futures_util::stream::iter(Vec::from_iter((0..count).map(invite)));
        self.runtime.block_on(invitations.for_each_concurrent(JOINS_AT_ONCE, |it| self.join(it)));
    }

    async fn join(&self, Invitation { authority, secret, .. }: Invitation) {
        let (key, id) = (Key::generate().unwrap(), uuid::Uuid::new_v4().to_string().into());
        let request = JoinRequest {
            member: Member {
                id,
                address: self.address.clone(),
                key: key.public(),
                ..Member::default()
            },
            proof: key.prove(&secret).unwrap(),
            secret: Some(secret),
            protocol_level: Some(PROTOCOL_LEVEL),
        };
        let reply = ask_to_join(&authority, vec![(self.server.address.clone(), None)], &request)
            .await
            .unwrap();
        let server = reply
            .roster
            .servers
            .iter()
            .find(|it| it.address == self.server.address)
            .unwrap()
            .clone();
        let described = simulated_node(&reply.member.id).into();
        let mut membership = Membership::new(Default::default(), reply.member, authority);
        membership.certificate = reply.certificate;
        let mesh = Mesh::new(key, membership, Nanos::from_hours(1), PROTOCOL_LEVEL).unwrap();
        let register = NodeCall::Register { described, is_starting: true };
        mesh.call::<NodeReply>(&server, "node", &register).await.unwrap();
        tokio::spawn(send_heartbeats(mesh.clone(), server.clone()));
        tokio::spawn(follow_assignment(mesh, server));
    }
}

async fn send_heartbeats(mesh: Mesh, server: Member) {
    loop {
        let (sent, heartbeat) =
            (Instant::now(), NodeCall::Heartbeat { address: mesh.me().address });
        match mesh.call(&server, "node", &heartbeat).await {
            Ok(NodeReply::Alive { again_in, .. }) => sleep_until(sent + again_in.to_std()).await,
            _ => sleep(RETRY_DELAY).await,
        }
    }
}

async fn follow_assignment(mesh: Mesh, server: Member) {
    let mut after = 0;
    loop {
        match mesh.call(&server, "node", &NodeCall::Assignment { after }).await {
            Ok(NodeReply::AssignmentAt(assignment, _)) => after = assignment.index,
            _ => sleep(RETRY_DELAY).await,
        }
    }
}
