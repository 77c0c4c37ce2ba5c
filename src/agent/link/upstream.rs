//! Implements the node's view of the servers, [`Upstream`], on top of the link.

use std::sync::Arc;

use tokio::time::{Instant, timeout};

use super::client::{Link, REGISTER_TIMEOUT, Registration, Target};
use super::sticky_data;
use crate::agent::control::server::add_own_version;
use crate::agent::node::{Upstream, UpstreamError};
use crate::api::{
    AllocReport, Assignment, DirectoryVersion, Lookup, LookupReply, NodeCall, NodeReply,
    ServiceDirectory, VolumeReport,
};
use crate::model::{AllocId, Node};

impl Link {
    async fn call_for_node(&self, call: NodeCall) -> Result<NodeReply, UpstreamError> {
        // Outdated servers would drop reports, and would give tasks outdated values.
        if self.assignment.borrow().servers_are_outdated() {
            return Err("the servers' state is outdated".into());
        }
        Ok(self.call(call).await.map_err(|error| error.1)?)
    }
}

#[async_trait::async_trait]
impl Upstream for Link {
    /// A member of a cluster must start even if no server answers, so there a failure is ignored,
    /// and the next successful heartbeat registers the node.
    async fn register(&self, mut node: Node) -> Result<(), UpstreamError> {
        add_own_version(&mut node);
        let mut registration = self.registration.lock().await;
        *registration = Registration { node: Some(Arc::new(node)), is_sent: false };
        if self.mesh.get().is_none() {
            self.send_registration(&mut registration).await.map_err(|error| error.1)?;
        } else if self.disconnected_at.borrow().is_some_and(|at| at > Instant::now()) {
            let _ = timeout(REGISTER_TIMEOUT, self.send_registration(&mut registration)).await;
        }
        Ok(())
    }

    async fn assignment(&self, after_index: u64) -> Assignment {
        let _ = self.assignment.subscribe().wait_for(|it| it.version() > after_index).await;
        self.assignment.borrow().for_node()
    }

    async fn report(&self, mut reports: Vec<AllocReport>) -> Result<(), UpstreamError> {
        // This does not change what the node must run, so it wakes no subscriber.
        self.assignment.send_if_modified(|assignment| {
            assignment.record_ended(&mut reports);
            false
        });
        self.call_for_node(NodeCall::Report(reports)).await.map(drop)
    }

    async fn look_up(&self, lookup: Lookup) -> Result<LookupReply, UpstreamError> {
        match self.call_for_node(NodeCall::LookUp(lookup)).await? {
            NodeReply::LookUp(reply) => Ok(reply),
            _ => Err("this machine is not a member of the cluster".into()),
        }
    }

    async fn collect(&self, allocs: Vec<AllocId>) -> Result<(), UpstreamError> {
        self.call_for_node(NodeCall::Collect(allocs)).await.map(drop)
    }

    async fn sticky_data(&self, alloc: &AllocId) -> Result<axum::body::Body, UpstreamError> {
        let mesh = self.mesh.get().ok_or("this machine is in no cluster")?;
        let target = self.target.borrow().clone();
        Ok(match (&self.server, target) {
            (Some(server), _) => {
                let (holder, slot) = sticky_data::locate(server, &self.node, alloc).await?;
                sticky_data::fetch(mesh, &holder, sticky_data::OF_SLOT, &slot).await?
            }
            (None, Some(Target::Remote(server))) => {
                sticky_data::fetch(mesh, &server, sticky_data::FOR_ALLOCATION, alloc).await?
            }
            (None, _) => return Err("no server answers".into()),
        })
    }

    async fn report_volumes(&self, reports: Vec<VolumeReport>) -> Result<(), UpstreamError> {
        self.call_for_node(NodeCall::ReportVolumes(reports)).await.map(drop)
    }

    async fn directory(
        &self,
        known: Option<DirectoryVersion>,
    ) -> Result<(DirectoryVersion, ServiceDirectory), UpstreamError> {
        match self.call_for_node(NodeCall::Directory { known }).await? {
            NodeReply::Directory(version, directory) => Ok((version, directory)),
            _ => Err("this machine is not a member of the cluster".into()),
        }
    }

    async fn confirm_strays_ended(&self) -> Result<(), UpstreamError> {
        self.call_for_node(NodeCall::StraysEnded).await.map(drop)
    }
}
