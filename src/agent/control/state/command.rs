//! What the log holds. These types are a stored format: add to them, and never rename.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::AccessCommand;
use crate::api::AllocReport;
use crate::model::{
    AllocId, Allocation, Deployment, DeploymentId, DeploymentStatus, EvalId, Job, JobKey, Node,
    NodeId, NodeStatus, Shortfalls, Time, Variable,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Register(Registration),
    Deregister {
        job: JobKey,
        purge: bool,
        eval: EvalId,
    },
    /// Starts a child of a periodic or parameterized job.
    Launch {
        child: Arc<Job>,
        eval: EvalId,
    },
    Promote {
        job: JobKey,
        deployment: DeploymentId,
    },
    /// Asks the scheduler to fail a rollout, and to revert it if the job says so.
    Abandon {
        job: JobKey,
        deployment: DeploymentId,
    },

    /// The scheduler then fills its slot again.
    StopAlloc {
        alloc: AllocId,
        eval: EvalId,
    },
    PutNode(Arc<Node>),
    SetNodeStatus {
        node: NodeId,
        status: NodeStatus,
    },
    SetNodeDrain {
        node: NodeId,
        drain: Option<Drain>,
    },
    SetNodeEligibility {
        node: NodeId,
        eligible: bool,
    },
    /// Whatever runs there is lost.
    RemoveNode {
        node: NodeId,
    },
    Access(AccessCommand),
    Report(Vec<AllocReport>),
    /// The scheduler's work. Valid only on the state that it was made from.
    Decide {
        based_on: u64,
        jobs: Vec<(JobKey, Vec<Decision>)>,
    },
    /// Forgets what has ended. Whatever has not is left alone.
    Collect {
        allocs: Vec<AllocId>,
        jobs: Vec<JobKey>,
    },
    PutVariable {
        variable: Variable,
        expect_index: Option<u64>,
    },
    DeleteVariable {
        namespace: String,
        path: String,
        expect_index: Option<u64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    /// When whatever is left is stopped, with or without room elsewhere.
    pub deadline: Option<Time>,
    pub ignore_system_jobs: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    /// With defaults filled in, and without the server's own fields.
    pub job: Arc<Job>,
    pub stopped: bool,
    /// The `JobModifyIndex` that the job must have; zero if it must not exist.
    pub expect_index: Option<u64>,
    /// Make a version even if nothing has changed.
    pub force: bool,
    pub eval: EvalId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Decision {
    Place(Box<Allocation>),
    Stop {
        alloc: AllocId,
        reason: String,
    },
    /// The allocation's node is gone, so no report will end it.
    Lose {
        alloc: AllocId,
    },
    /// The allocation's node is silent, and it may or may not run. Set aside, it frees its slot.
    Disconnect {
        alloc: AllocId,
        set_aside: bool,
    },
    /// Its node is back. If it is still wanted, it has its slot again.
    Reconnect {
        alloc: AllocId,
    },
    /// Moves a running allocation to the job's current version.
    UpdateInPlace {
        alloc: AllocId,
        deployment: DeploymentId,
    },
    StartDeployment(Box<Deployment>),
    /// A system job's nodes have changed during its rollout.
    ResizeDeployment {
        group: String,
        total: u32,
    },
    PromoteDeployment,
    ResumeDeployment,
    EndDeployment {
        status: DeploymentStatus,
        description: String,
        may_resume: bool,
    },
    Revert {
        to_index: u64,
        eval: EvalId,
    },
    /// A periodic job's turn has come. There is no child if the last one is still running.
    Tick {
        at: Time,
        child: Option<(Arc<Job>, EvalId)>,
    },
    /// Completes the pending evaluations, and says what remains blocked.
    Evaluated {
        shortfalls: Shortfalls,
        blocked_eval: EvalId,
    },
    /// Nothing of this version will run again.
    Finish,
}

pub type Outcome = Result<Applied, Rejection>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub index: u64,
}

/// Why a command changed nothing. Where clients match on Nomad's words, these start with them.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Rejection {
    #[error("Enforcing job modify index {expected}: {}", conflict(*expected, *found))]
    JobConflict { expected: u64, found: Option<u64> },
    #[error("the variable has changed since it was read")]
    VariableConflict(Box<Variable>),
    #[error("{0} not found")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    #[error("the state has changed since these decisions were made")]
    Stale,
}

fn conflict(expected: u64, found: Option<u64>) -> String {
    match (expected, found) {
        (_, None) => "job does not exist".to_owned(),
        (0, _) => "job already exists".to_owned(),
        (_, Some(found)) => format!("job exists with conflicting job modify index: {found}"),
    }
}
