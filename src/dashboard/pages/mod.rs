//! Draws the pages. Each is a function of the latest reads and of its address, and waits for nothing.

mod confirm;
mod events;
mod frame;
mod graph;
mod job;
mod logs;
mod nodes;
mod order;
mod overview;
mod params;
mod parts;

pub use confirm::{ONLY_READS, confirm, refusal};
pub use events::events;
pub use frame::{Draw, Page, not_found};
pub use job::job;
pub use logs::logs;
pub use nodes::nodes;
pub use order::order;
pub use overview::overview;
pub use params::Params;
