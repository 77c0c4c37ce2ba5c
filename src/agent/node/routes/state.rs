//! The state that the node's routes share, and the lookup of the allocation that a request names.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;

use super::folder_watch::FolderWatch;
use super::samples::Samples;
use crate::agent::node::context::Context;
use crate::agent::node::tracked::TrackedAlloc;
use crate::api::AssignedAlloc;
use crate::model::{AllocId, TaskGroup};

/// How long a request waits for an unknown allocation. A client may learn of an allocation from the
/// server a moment before this node does.
const ARRIVAL_TIMEOUT: Duration = Duration::from_millis(500);

/// Errors are plain text, as Nomad's are.
pub type RouteResult<T> = Result<T, (StatusCode, String)>;

pub struct RouteState {
    pub context: Arc<Context>,
    pub folder_watch: FolderWatch,
    pub samples: Samples,
}

pub struct FoundAlloc {
    pub tracked: Arc<TrackedAlloc>,
    pub assigned: AssignedAlloc,
}

impl RouteState {
    pub async fn find_alloc(&self, id: &AllocId) -> RouteResult<FoundAlloc> {
        let mut assignments = self.context.assignment.subscribe();
        let arrival = async {
            loop {
                let tracked = self.context.tracked(id);
                if let Some((assigned, tracked)) =
                    tracked.and_then(|it| it.assigned().zip(Some(it)))
                {
                    return FoundAlloc { tracked, assigned };
                }
                let _ = assignments.changed().await;
            }
        };
        let unknown = |_| (StatusCode::NOT_FOUND, format!("Unknown allocation \"{id}\""));
        tokio::time::timeout(ARRIVAL_TIMEOUT, arrival).await.map_err(unknown)
    }
}

impl FoundAlloc {
    pub fn group(&self) -> Option<&TaskGroup> {
        self.assigned.job.group(&self.assigned.alloc.task_group)
    }

    pub fn require_task(&self, name: &str) -> RouteResult<()> {
        let unknown = || (StatusCode::BAD_REQUEST, format!("unknown task name \"{name}\""));
        self.group().and_then(|group| group.task(name)).map(drop).ok_or_else(unknown)
    }
}
