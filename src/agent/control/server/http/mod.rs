//! The conventions of Nomad's API: plain-text errors, namespaces, pages and blocking queries.

mod body;
mod error;
mod filter;
mod lane;
mod params;
mod reply;

pub use body::{Body, MAX_BODY_BYTES, RawBody};
pub use error::ApiError;
pub use lane::Lane;
pub use params::{Page, Params, REGION};
pub use reply::{Reply, reply};
