//! The commands in the Raft log. These types are a stored format, so variants and fields may be
//! added but never renamed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{AccessCommand, Rejection};
use crate::api::{AllocReport, VolumeReport};
use crate::model::{
    AllocId, Allocation, Deployment, DeploymentId, DeploymentStatus, DynamicVolume, EvalId, Job,
    JobKey, Nanos, Node, NodeId, NodeStatus, PlacementFailures, Time, Variable, VolumeId,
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

    /// Stops one allocation. The scheduler then fills its slot again.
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
    /// Deletes a node. The scheduler then marks its allocations as lost.
    RemoveNode {
        node: NodeId,
    },
    Access(AccessCommand),
    Report(Vec<AllocReport>),
    /// The scheduler's decisions. They are rejected unless the state is still at the index
    /// `based_on`, from which they were made.
    Decide {
        based_on: u64,
        jobs: Vec<(JobKey, Vec<Decision>)>,
    },
    /// Garbage-collects allocations and jobs. Those that have not ended are left alone.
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
    /// The leader proposes this once every member knows `level`.
    RaiseProtocolLevel {
        level: u32,
    },
    /// Deletes the sticky data of a job that is stopped.
    DeleteDisks {
        job: JobKey,
    },
    /// The node runs nothing any more that the restored state does not know.
    StraysEnded {
        node: NodeId,
    },
    /// The wall clock has jumped by this much.
    ShiftDeadlines {
        by: Nanos,
    },
    /// Replaces a service's failed allocations now.
    ForceReschedule {
        job: JobKey,
        eval: EvalId,
    },
    /// Creates a volume, or changes its settings. Its `id` counts only for a new one.
    PutVolume {
        volume: Box<DynamicVolume>,
        expect_index: Option<u64>,
    },
    /// Lets the groups that have written to a volume start afresh, and stops them. A dynamic volume
    /// goes on as `new_id`. `node` narrows it for a `host_volume`, which several nodes may have.
    ReleaseVolume {
        namespace: String,
        name: String,
        node: Option<NodeId>,
        new_id: VolumeId,
    },
    DeleteVolume {
        id: VolumeId,
    },
    ReportVolumes {
        node: NodeId,
        reports: Vec<VolumeReport>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    /// When the remaining allocations are stopped, whether or not they fit on another node.
    pub deadline: Option<Time>,
    /// The same deadline as a length of time, which holds even if the clock of the server that took
    /// the request is wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<Nanos>,
    pub ignore_system_jobs: bool,
}

impl Drain {
    pub fn new(within: Option<Nanos>, now: Time, ignore_system_jobs: bool) -> Self {
        Self { deadline: within.map(|it| now + it), within, ignore_system_jobs }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    /// The job with its defaults filled in, and without the fields that the server sets.
    pub job: Arc<Job>,
    pub stopped: bool,
    /// The `JobModifyIndex` that the job must have, or zero if the job must not exist.
    pub expect_index: Option<u64>,
    /// Adds a version even if nothing has changed.
    pub force: bool,
    pub eval: EvalId,
}

/// One change that the scheduler has decided on for a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Decision {
    Place(Box<Allocation>),
    Stop {
        alloc: AllocId,
        reason: String,
    },
    /// Marks an allocation as lost. Its node is gone, so no report will ever end it.
    Lose {
        alloc: AllocId,
    },
    /// Marks an allocation as unknown, because its node does not answer and it may still be
    /// running. With `set_aside`, it also gives up its slot.
    Disconnect {
        alloc: AllocId,
        set_aside: bool,
    },
    /// The allocation's node is back. If the allocation is still wanted, it gets its slot back.
    Reconnect {
        alloc: AllocId,
    },
    /// Moves a running allocation to the job's current version.
    UpdateInPlace {
        alloc: AllocId,
        deployment: DeploymentId,
    },
    StartDeployment(Box<Deployment>),
    /// Changes a system job's desired total, because its set of nodes changed during the rollout.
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
    /// A periodic job's launch time has come. There is no child if the job prohibits overlap and
    /// the previous child is still running.
    Tick {
        at: Time,
        child: Option<(Arc<Job>, EvalId)>,
    },
    /// Stops a launch of a periodic job that has found no node.
    StopLaunch {
        child: JobKey,
        eval: EvalId,
    },
    /// Completes the pending evaluations, and records what still cannot be placed.
    Evaluated {
        #[serde(rename = "shortfalls")]
        placement_failures: PlacementFailures,
        blocked_eval: EvalId,
    },
    /// Lets an allocation take a change to its templates.
    GrantTurn {
        alloc: AllocId,
        turn: u64,
    },
    /// Marks the job as finished: nothing of this version will run again.
    Finish,
}

pub type ApplyResult = Result<Applied, Rejection>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub index: u64,
}
