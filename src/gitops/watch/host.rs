//! What a watcher cannot do itself, because it draws nothing and does not know the agent.

use async_trait::async_trait;

use crate::host::DataDir;
use crate::spec::jobspec::Diagnostic;

/// The command that runs a watcher.
#[async_trait]
pub trait Host: Send + Sync {
    /// Starts the embedded agent unless it is running. Returns whether it started one.
    async fn start_agent(&self, data_dir: &DataDir) -> Result<bool, String>;
    /// Shows the errors or warnings of a revision.
    fn show_diagnostics(&self, diagnostics: &[Diagnostic]);
}
