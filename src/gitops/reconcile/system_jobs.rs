//! Warns of unchanged system jobs that do not run on every node.

use futures_util::future::try_join_all;

use super::reader::ClusterReader;
use crate::api::client::ClientResult;
use crate::gitops::plan::{Intent, Plan};
use crate::model::{JobKind, ResourceKey};

pub async fn missing_allocation_warnings(
    reader: &dyn ClusterReader,
    intent: &Intent,
    plan: &Plan,
) -> ClientResult<Vec<String>> {
    let is_changed = |key: ResourceKey| plan.steps.iter().any(|it| it.key == key && it.acts());
    let unchanged = intent.jobs.iter().filter(|(job, wanted)| {
        wanted.job.kind() == JobKind::System
            && intent.selects(job, &wanted.file)
            && !is_changed((*job).into())
    });
    let jobs = Vec::from_iter(unchanged.map(|(job, _)| job));
    let missing = try_join_all(jobs.iter().map(|job| reader.nodes_missing(job))).await?;
    let gaps = jobs.iter().zip(missing).filter(|(_, nodes)| !nodes.is_empty());
    let warning = |(job, nodes): (_, Vec<String>)| {
        format!("{job} is unchanged, but its allocation is missing on {}", nodes.join(", "))
    };
    Ok(gaps.map(warning).collect())
}
