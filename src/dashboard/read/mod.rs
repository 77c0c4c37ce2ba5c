//! One reader for each thing that a page shows.

pub mod cluster;
pub mod events;
pub mod job;
pub mod logs;
pub mod nodes;
pub mod plans;
pub mod usage;

mod target;

pub use cluster::FollowedJob;
pub use target::Target;
