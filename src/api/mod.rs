//! The API's requests and replies, and the pure rules for reading them. Those that Nomad's API also
//! has are named and shaped as they are there.

pub mod client;
mod directory;
mod drain;
mod event_log;
mod jobs;
mod listing;
mod membership;
mod node_protocol;
mod nodes;
mod quorum;
pub mod record;
mod root_cause;
mod tasks;
mod tokens;
mod trueup_routes;
mod volumes;

pub use directory::*;
pub use drain::{DRAIN_GRACE_PERIOD, DrainState};
pub use event_log::*;
pub use jobs::*;
pub use listing::*;
pub use membership::*;
pub use node_protocol::*;
pub use nodes::*;
pub use quorum::Quorum;
pub use root_cause::root_cause;
pub use tasks::*;
pub use tokens::*;
pub use trueup_routes::*;
pub use volumes::*;

/// Every reply has this header. Pass it back as `index` to wait for the next change.
pub const INDEX_HEADER: &str = "X-Nomad-Index";
/// A page of a listing has this header if more follow. Pass it back as `next_token`.
pub const NEXT_PAGE_HEADER: &str = "X-Nomad-NextToken";
