//! Finds and reads the agent's settings file.

use std::io;
use std::path::Path;

use super::error::AgentError;
use super::node;
use crate::host::DataDir;

/// Reads the chosen file, or else `agent.hcl` in the data folder, which need not exist.
pub fn read_settings(
    data_dir: &DataDir,
    chosen: Option<&Path>,
) -> Result<node::Settings, AgentError> {
    let path = chosen.map_or_else(|| data_dir.settings_file(), Path::to_owned);
    match std::fs::read_to_string(&path) {
        Err(error) if chosen.is_none() && error.kind() == io::ErrorKind::NotFound => {
            Ok(node::Settings::default())
        }
        Err(cause) => Err(AgentError::NoSettings { path, cause }),
        Ok(text) => Ok(node::Settings::parse(&text, &path)?),
    }
}
