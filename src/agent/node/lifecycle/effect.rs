//! What the state machine asks the node to do.

/// Store the state before performing an effect. Otherwise a restart of the agent may start a task
/// twice.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Start the task. `run` numbers its starts, from 1.
    Start {
        task: String,
        run: u32,
    },
    /// Fetch the task's image and artifacts. This counts as a run, which starts nothing.
    Prefetch {
        task: String,
        run: u32,
    },
    /// Find a run that an earlier agent started, and follow it.
    Adopt {
        task: String,
        run: u32,
    },
    /// Cancel a start that is in progress, or else send the signal. `None` means the driver's
    /// default signal.
    Stop {
        task: String,
        signal: Option<String>,
    },
    Kill {
        task: String,
    },
}
