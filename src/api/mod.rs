//! The API's requests and replies. Those that Nomad's API has are named and shaped as there.

pub mod client;
mod jobs;
mod membership;
mod node_link;
mod own_routes;
pub mod record;

pub use jobs::*;
pub use membership::*;
pub use node_link::*;
pub use own_routes::*;

/// On every reply: pass it back as `index` to wait for the next change.
pub const INDEX_HEADER: &str = "X-Nomad-Index";
/// On a page of a listing that has more: pass it back as `next_token`.
pub const NEXT_PAGE_HEADER: &str = "X-Nomad-NextToken";
