//! The nouns that every layer shares. They serialise as Nomad's JSON.

mod allocation;
mod ids;
mod job;
mod json;
mod node;
mod task_state;
mod time;
mod window;

pub use allocation::*;
pub use ids::*;
pub use job::*;
pub use json::null_as_default;
pub use node::*;
pub use task_state::*;
pub use time::*;
pub use window::*;
