//! The nouns that every layer shares. They serialise as Nomad's JSON.

mod allocation;
mod artifact_source;
mod catalogue;
mod deployment;
mod evaluation;
mod ids;
mod image;
mod job;
mod json;
mod launch;
mod node;
mod reschedule;
mod secrets;
mod task_state;
mod time;
mod variable;
mod window;

pub use allocation::*;
pub use artifact_source::*;
pub use catalogue::*;
pub use deployment::*;
pub use evaluation::*;
pub use ids::*;
pub use image::*;
pub use job::*;
pub use json::{null_as_default, pairs};
pub use node::*;
pub use reschedule::*;
pub use secrets::*;
pub use task_state::*;
pub use time::*;
pub use variable::*;
pub use window::*;
