//! Tests of single scheduler behaviours, each run on the virtual clock.

mod garbage;
mod launches;
mod nodes;
mod placement;
mod rollouts;
mod shorthand;
mod slots;
