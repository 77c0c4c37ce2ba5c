//! Turns a seed into a cluster's shape and a list of steps.

use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

const STEPS: usize = 12;
/// The numbers of servers and workers, which the seeds take in turn.
const SHAPES: [(usize, usize); 7] = [(1, 0), (1, 2), (1, 1), (3, 1), (3, 0), (1, 1), (3, 1)];
/// The seeds take this many actions in turn, so that a few seeds have them all.
const ACTIONS_IN_TURN: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    EditWeb,
    RemoveWeb,
    EditDb,
    /// Submits a version that crashes, which is then reverted automatically.
    BreakDb,
    RevertDb,
    /// Makes a volume if there is none, and edits or renames the job that writes to it.
    EditStore,
    RunBatch,
    SchedulePeriodic,
    SubmitAbsurdJob,
    StopAlloc,
    CrashTask,
    Drain,
    CollectGarbage,
    RestoreSnapshot,
    Partition,
    LoseMessages,
    StopAgent,
    KillAgent,
    CutPower,
    CutAllPower,
    FillDisk,
    JumpClock,
    EmptyStateFile,
    OutdateStateFile,
    EmptyAllocRecords,
    /// Empties one of the files that say who the machine is and what it runs.
    EmptyOtherFile,
}

use Action::*;

pub const ACTIONS: &[Action] = &[
    EditWeb,
    RemoveWeb,
    EditDb,
    BreakDb,
    RevertDb,
    RunBatch,
    SchedulePeriodic,
    SubmitAbsurdJob,
    StopAlloc,
    CrashTask,
    Drain,
    CollectGarbage,
    RestoreSnapshot,
    Partition,
    LoseMessages,
    StopAgent,
    KillAgent,
    CutPower,
    CutAllPower,
    FillDisk,
    JumpClock,
    EmptyStateFile,
    OutdateStateFile,
    EmptyAllocRecords,
    EmptyOtherFile,
    EditStore,
];

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Step {
    pub action: Action,
    /// The machine that it happens to, if it concerns one.
    pub machine: usize,
    /// How long a fault lasts.
    pub lasts: Duration,
    /// The time until the next step. It is often shorter, so faults overlap.
    pub pause: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    pub seed: u64,
    pub servers: usize,
    pub workers: usize,
    pub steps: Vec<Step>,
}

impl History {
    /// Each history uses only some kinds of action, so that those meet each other more often.
    pub fn of(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let first = seed as usize * ACTIONS_IN_TURN % ACTIONS.len();
        let in_turn = || ACTIONS.iter().cycle().skip(first).take(ACTIONS_IN_TURN).copied();
        let count = rng.usize(1..8);
        let mut actions = rng.choose_multiple(ACTIONS.iter().copied(), count);
        actions.extend(in_turn());
        let mut history = Self::with(seed, SHAPES[seed as usize % SHAPES.len()], &actions);
        history.steps.iter_mut().zip(in_turn()).for_each(|(step, action)| step.action = action);
        rng.shuffle(&mut history.steps);
        history
    }

    pub fn with(seed: u64, (servers, workers): (usize, usize), actions: &[Action]) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        let mut pick = |millis: &[u64]| Duration::from_millis(*rng.choice(millis).unwrap());
        let times = [(); STEPS].map(|()| {
            (pick(&[100, 1000, 3000, 8000, 16_000]), pick(&[0, 50, 300, 1000, 3000, 8000]))
        });
        let steps = times.map(|(lasts, pause)| Step {
            action: *rng.choice(actions).unwrap(),
            machine: rng.usize(..servers + workers),
            lasts,
            pause,
        });
        Self { seed, servers, workers, steps: steps.to_vec() }
    }
}
