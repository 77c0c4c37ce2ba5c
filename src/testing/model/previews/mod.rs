//! Previews of one source, among the other runs of a history. Their writes go to a checker of their own, so
//! the main one judges production as if they were not there.

mod checker;
mod generate;
mod writes;

pub use checker::PreviewChecker;
pub use generate::add_to;
pub use writes::PreviewWrite;

use crate::model::Nanos;

/// The histories of this seed and the later ones have previews.
pub const FIRST_SEED: u64 = 1_000_000;
pub const TTL: Nanos = Nanos::from_secs(40);
pub const MAX: usize = 2;
