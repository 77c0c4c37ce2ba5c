//! A model test of the reconciler. It runs the real reconciler against the agent's real routes,
//! state and scheduler, in memory and on a virtual clock, through seeded histories of commits,
//! commands, outside edits, races and crashes. `checker` judges every write and every result.
//!
//! `TRUEUP_SEEDS=0..10000 cargo test --release --lib testing::model::tests::every` runs a range of
//! seeds, and `TRUEUP_SEEDS=7..8` replays one.

mod adapter;
mod checker;
mod clock;
mod cluster;
mod generate;
mod names;
mod node;
mod observation;
mod previews;
mod repository;
mod seam;
mod seeds;
mod shrink;
mod spec;
mod step;
mod tests;
mod trace;
mod tree;
mod world;
