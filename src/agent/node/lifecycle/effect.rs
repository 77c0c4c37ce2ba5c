//! What the state machine asks the node to do.

/// Store the state before performing these, or a restart of the agent may repeat a start.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// `run` counts the task's starts.
    Start {
        task: String,
        run: u32,
    },
    /// Find a run that an earlier agent began.
    Adopt {
        task: String,
        run: u32,
    },
    /// Give up a start in progress, or else send the signal (`None`: the driver's default).
    Stop {
        task: String,
        signal: Option<String>,
    },
    Kill {
        task: String,
    },
}
