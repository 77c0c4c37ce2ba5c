//! The API's requests and replies.

mod node_link;

pub use node_link::*;
