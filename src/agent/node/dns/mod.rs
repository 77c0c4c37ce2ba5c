//! DNS for the service catalogue.
//!
//! Tasks ask the resolver, a process that outlives the agent, so that they lose no name while that
//! restarts. It has an address for each namespace, answers from a file that the agent keeps current, and
//! passes other names on. The agent itself answers the host's programs from the same file.

mod files;
mod forward;
mod local_route;
mod resolver;
mod serve;
mod task_dns;
mod trial;
mod zone;

pub use resolver::run_if_asked;
pub use serve::Listeners;
pub use task_dns::{DnsSettings, TaskDns};
