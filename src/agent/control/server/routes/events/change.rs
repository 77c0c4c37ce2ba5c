//! A change that a subscriber has yet to be told of, and the event that tells of it.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::agent::control::server::routes::{node_reads, nomad_json};
use crate::agent::control::server::views;
use crate::agent::control::state::State;
use crate::model::{AllocId, DeploymentId, EvalId, JobKey, Node, ServiceRegistration};

/// It only names what belongs to a job, because that may be large.
pub enum Change {
    Job(Arc<JobKey>),
    Evaluation(Arc<JobKey>, EvalId),
    Deployment(Arc<JobKey>, DeploymentId),
    Allocation(AllocId),
    Node { node: Arc<Node>, is_gone: bool },
    Service { service: Arc<ServiceRegistration>, is_gone: bool },
}

/// What an event is about.
pub struct Subject<'a> {
    pub topic: &'static str,
    pub namespace: &'a str,
    /// The subject's id, followed by the other keys that a subscription may name.
    pub keys: &'a [&'a str],
}

impl Change {
    /// Calls `read` with the subject, the event's type, and a function that makes the payload. It is
    /// `None` if the subject has been collected.
    pub fn describe<T>(
        &self,
        state: &State,
        index: u64,
        read: impl FnOnce(Subject, &str, &dyn Fn() -> Value) -> T,
    ) -> Option<T> {
        Some(match self {
            Self::Job(job) => {
                let entry = state.entry(job)?;
                let version = entry.version_at(index)?;
                let kind = if version.stopped { "JobDeregistered" } else { "JobRegistered" };
                let subject = Subject { topic: "Job", namespace: &job.namespace, keys: &[&job.id] };
                read(subject, kind, &|| json!(views::job(state, entry, version)))
            }
            Self::Evaluation(job, id) => {
                let entry = state.entry(job)?;
                let it = entry.evaluations.iter().find(|it| it.id == *id)?;
                let keys = &[&**id, &job.id, &it.deployment_id];
                let subject = Subject { topic: "Evaluation", namespace: &job.namespace, keys };
                read(subject, "EvaluationUpdated", &|| nomad_json::evaluation(entry, it))
            }
            Self::Deployment(job, id) => {
                let entry = state.entry(job)?;
                let it = entry.deployments.iter().find(|it| it.id == *id)?;
                let keys = &[&**id, &job.id];
                let subject = Subject { topic: "Deployment", namespace: &job.namespace, keys };
                read(subject, "DeploymentStatusUpdate", &|| {
                    nomad_json::deployment(state, entry, it)
                })
            }
            Self::Allocation(id) => {
                let it = state.alloc(id)?;
                let keys = &[&**id, &it.job_id, &it.deployment_id];
                let subject = Subject { topic: "Allocation", namespace: &it.namespace, keys };
                read(subject, "AllocationUpdated", &|| {
                    nomad_json::merge(it, json!({"Services": null}))
                })
            }
            Self::Node { node, is_gone } => {
                let kind = if *is_gone { "NodeDeregistration" } else { "NodeRegistration" };
                let payload = || {
                    nomad_json::merge(
                        &node_reads::node_json(state, node),
                        json!({"ModifyIndex": null}),
                    )
                };
                read(Subject { topic: "Node", namespace: "", keys: &[&node.id] }, kind, &payload)
            }
            Self::Service { service: it, is_gone } => {
                let kind = if *is_gone { "ServiceDeregistration" } else { "ServiceRegistration" };
                let keys = &[&*it.id, &it.job_id, &it.service_name];
                read(Subject { topic: "Service", namespace: &it.namespace, keys }, kind, &|| {
                    json!(it)
                })
            }
        })
    }

    pub fn event(&self, state: &State, index: u64) -> Option<Value> {
        self.describe(state, index, |subject, kind, payload| {
            json!({
                "Topic": subject.topic,
                "Type": kind,
                "Key": subject.keys[0],
                "FilterKeys": subject.keys[1..],
                "Namespace": subject.namespace,
                "Index": index,
                "Payload": {subject.topic: payload()},
            })
        })
    }
}
