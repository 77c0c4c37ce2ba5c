//! The small process that outlives the agent.

/// Runs this process as a task's helper if its arguments say so.
pub fn run_if_asked() -> Option<std::process::ExitCode> {
    None
}
