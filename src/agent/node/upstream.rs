//! The calls that a node makes to the server.

use async_trait::async_trait;

use crate::api::{
    AllocReport, Assignment, DirectoryVersion, Lookup, LookupReply, ServiceDirectory, VolumeReport,
};
use crate::model::{AllocId, Node};

pub type UpstreamError = Box<dyn std::error::Error + Send + Sync>;

/// The server, as a node sees it. The node repeats a call that fails.
#[async_trait]
pub trait Upstream: Send + Sync + 'static {
    /// Registers the node. It is called again whenever the description changes.
    async fn register(&self, node: Node) -> Result<(), UpstreamError>;
    /// Waits for an assignment with a higher index.
    async fn assignment(&self, after_index: u64) -> Assignment;
    async fn report(&self, reports: Vec<AllocReport>) -> Result<(), UpstreamError>;
    /// Answers the queries of a task, and may wait up to a minute for them to change. Each task
    /// with live templates keeps one such call open.
    async fn look_up(&self, lookup: Lookup) -> Result<LookupReply, UpstreamError>;
    /// Asks the server to drop these ended allocations, because the disk is filling up.
    async fn collect(&self, allocations: Vec<AllocId>) -> Result<(), UpstreamError>;
    /// The sticky data that the allocation copies from another node, as a tar stream.
    async fn sticky_data(&self, alloc: &AllocId) -> Result<axum::body::Body, UpstreamError>;

    async fn report_volumes(&self, reports: Vec<VolumeReport>) -> Result<(), UpstreamError>;

    /// Waits for a directory of another version than `known`.
    async fn directory(
        &self,
        known: Option<DirectoryVersion>,
    ) -> Result<(DirectoryVersion, ServiceDirectory), UpstreamError>;

    /// Says that nothing runs here any more which the assignment does not list.
    async fn confirm_strays_ended(&self) -> Result<(), UpstreamError>;
}
