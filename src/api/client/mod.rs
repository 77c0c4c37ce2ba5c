//! A client for Nomad's HTTP API. It talks to the local agent on its socket, or to a cluster over
//! the network.

mod agent;
mod changes;
mod checks;
mod errors;
mod events;
mod jobs;
mod logs;
mod nomad_versions;
mod objects;
mod operator;
mod patience;
mod preflight;
mod remote;
mod stored_job;
mod tasks;
#[cfg(test)]
mod tests;

mod transport;
mod variables;
mod volumes;
mod wording;

pub use changes::Changes;
pub use checks::CheckState;
pub use errors::{ClientError, ClientResult};
pub use logs::LogRequest;
pub use objects::{object_in, variable_of_object};
pub use patience::Patience;
pub use remote::RemoteConfig;
pub use transport::{Client, REQUEST_TIMEOUT};
pub use wording::{lacks_csi_plugin, warnings_in};
