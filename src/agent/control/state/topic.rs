//! The parts of the state that a task can wait for.

use crate::model::{JobKey, NodeId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Everything,
    /// The nodes, the cluster's members, and the servers of the Raft group.
    Machines,
    /// A member has left the cluster.
    Departures,
    /// The allocations that this node is to run.
    Assignment(NodeId),
    Jobs,
    /// A job, with its allocations, deployments and evaluations.
    Job(JobKey),
    /// The variables of any namespace in this folder or below it. It is empty, or ends with a slash.
    VariableFolder(String),
    /// The variable with this namespace and path.
    Variable(String, String),
    Services,
    /// The instances of the service with this name, in any namespace.
    Service(String),
    Volumes,
}

impl Topic {
    /// The narrowest topic that covers the variables whose paths start with `prefix`.
    pub fn variables_under(prefix: &str) -> Self {
        Self::VariableFolder(prefix[..prefix.rfind('/').map_or(0, |at| at + 1)].to_owned())
    }

    /// The name `*` stands for every service.
    pub fn service(name: &str) -> Self {
        if name == "*" { Self::Services } else { Self::Service(name.to_owned()) }
    }
}
